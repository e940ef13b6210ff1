#include "devices/cuda/launch_values.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "ir/rewrite.h"
#include "plan/prefetch.h"

namespace nnpass::devices::cuda {
namespace {

/// Gives `value` back.
int64_t within_limit(const char* what, int64_t value, int64_t least, int64_t most, int64_t multiple = 1) {
  if (value < least || value > most) {
    fail(Fault::unsupported, "{} is {}, and CUDA takes {} to {}", what, value, least, most);
  }
  if (value % multiple != 0)
    fail(Fault::unsupported, "{} is {}, not a multiple of {}", what, value, multiple);
  return value;
}

}  // namespace

void check_dispatch(const plan::Dispatch& dispatch, const Target& target) {
  const bool has_clusters = target.compute_capability >= 90;
  within_limit("the block's size", volume(dispatch.workgroup), 1, target.max_workgroup_size);
  within_limit("the block's depth", dispatch.workgroup[2], 1, 64);
  within_limit("the shared memory in bytes", dispatch.dynamic_shared_bytes, 0, target.max_shared_bytes);
  within_limit("the cluster's size", volume(dispatch.cluster), 1, has_clusters ? 16 : 1);
  if (dispatch.max_registers != 0) {
    // Each quarter of a multiprocessor has 16,384 registers for its warps, and deals them out in eights.
    const int64_t warps_in_quarter = ceil_div(volume(dispatch.workgroup), 128);
    const int64_t most = std::min<int64_t>(16384 / 32 / warps_in_quarter / 8 * 8, 255);
    within_limit("the register cap for a block of this size", dispatch.max_registers, 24, most);
  }
}

LaunchValues evaluate_launch(const plan::Step& step, const runtime::Arguments& arguments) {
  LaunchValues values;
  evaluate_launch(step, arguments, values);
  return values;
}

void evaluate_launch(const plan::Step& step, const runtime::Arguments& arguments, LaunchValues& values) {
  const plan::Dispatch& dispatch = dispatch_of(step);
  values.grid = {};
  values.pointers.assign(step.buffers.size(), 0);
  values.scalars.assign(dispatch.scalars.size(), 0);

  std::array<int64_t, 3> grid = {};
  for (size_t i = 0; i < grid.size(); ++i) {
    grid[i] = ir::evaluate(dispatch.grid[i], arguments.sizes);
    if (grid[i] <= 0) return;
  }
  for (size_t i = 0; i < grid.size(); ++i) {
    values.grid[i] = static_cast<uint32_t>(
        within_limit("the grid's extent", grid[i], 1, i == 0 ? INT32_MAX : UINT16_MAX, dispatch.cluster[i]));
  }
  for (size_t i = 0; i < values.pointers.size(); ++i) {
    const runtime::Region region = arguments.locate(step.buffers[i]);
    values.pointers[i] = region.handle + region.offset;
  }
  for (size_t i = 0; i < values.scalars.size(); ++i) {
    // The kernel may take it as signed or unsigned.
    const int64_t scalar = plan::streams_with(step, i) ? arguments.locate(step.buffers.back()).bytes
                                                       : ir::evaluate(dispatch.scalars[i], arguments.sizes);
    values.scalars[i] =
        static_cast<int32_t>(within_limit("a 32-bit parameter", scalar, INT32_MIN, UINT32_MAX));
  }
}

}  // namespace nnpass::devices::cuda
