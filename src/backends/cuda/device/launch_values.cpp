#include "backends/cuda/device/launch_values.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "ir/rewrite.h"

namespace nnpass::backends::cuda {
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

void check_tensor_map(const plan::TensorMap& map) {
  const size_t rank = map.sizes.size();
  within_limit("a tensor map's rank", static_cast<int64_t>(rank), 1, TensorMapValues::kMaxRank);
  NNPASS_ASSERT(map.box.size() == rank && map.byte_strides.size() == rank - 1);
  NNPASS_ASSERT(map.steps.empty() || (map.steps.size() == rank && map.steps[0] == 1));
  NNPASS_ASSERT(map.element_bytes > 0 && 8 % map.element_bytes == 0);
  for (const int extent : map.box) within_limit("a tensor map's box", extent, 1, 256);
  for (const int step : map.steps) within_limit("a tensor map's step", step, 1, 8);
  within_limit("the byte length of a box's row", int64_t{map.box[0]} * map.element_bytes, 16, 2048, 16);
}

TensorMapValues evaluate_tensor_map(const plan::TensorMap& map, uint64_t buffer,
                                    std::span<const int64_t> sizes) {
  TensorMapValues values;
  values.address = buffer + ir::evaluate(map.byte_offset, sizes);
  if (values.address % 16 != 0) fail(Fault::unsupported, "a tensor map's address is not a multiple of 16");
  values.rank = static_cast<int>(map.sizes.size());
  values.element_bytes = map.element_bytes;
  for (int i = 0; i < values.rank; ++i) {
    values.sizes[i] =
        within_limit("a tensor map's size", ir::evaluate(map.sizes[i], sizes), 1, int64_t{1} << 32);
    values.box[i] = map.box[i];
    if (!map.steps.empty()) values.steps[i] = map.steps[i];
    if (i == 0) continue;
    values.byte_strides[i - 1] = within_limit(
        "a tensor map's stride", ir::evaluate(map.byte_strides[i - 1], sizes), 0, (int64_t{1} << 40) - 1, 16);
  }
  return values;
}

}  // namespace

const plan::Dispatch& dispatch_of(const plan::Step& step) {
  NNPASS_ASSERT(std::holds_alternative<plan::Dispatch>(step.launch));
  return std::get<plan::Dispatch>(step.launch);
}

void check_dispatch(const plan::Dispatch& dispatch, const Target& target) {
  const bool has_clusters = target.compute_capability >= 90;
  within_limit("the block's size", volume(dispatch.workgroup), 1, target.max_workgroup_size);
  within_limit("the block's depth", dispatch.workgroup[2], 1, 64);
  within_limit("the shared memory in bytes", dispatch.dynamic_shared_bytes, 0, target.max_shared_bytes);
  within_limit("the cluster's size", volume(dispatch.cluster), 1, has_clusters ? 16 : 1);
  within_limit("the number of tensor maps", std::ssize(dispatch.tensor_maps), 0, has_clusters ? 31 : 0);
  if (dispatch.max_registers != 0) {
    // Each quarter of a multiprocessor has 16,384 registers for its warps, and deals them out in eights.
    const int64_t warps_in_quarter = ceil_div(volume(dispatch.workgroup), 128);
    const int64_t most = std::min<int64_t>(16384 / 32 / warps_in_quarter / 8 * 8, 255);
    within_limit("the register cap for a block of this size", dispatch.max_registers, 24, most);
  }
  for (const plan::TensorMap& map : dispatch.tensor_maps) check_tensor_map(map);
}

LaunchValues evaluate_launch(const plan::Step& step, const runtime::Arguments& arguments) {
  const plan::Dispatch& dispatch = dispatch_of(step);
  LaunchValues values;
  values.pointers.resize(step.buffers.size());
  values.tensor_maps.resize(dispatch.tensor_maps.size());
  values.scalars.resize(dispatch.scalars.size());

  std::array<int64_t, 3> grid = {};
  for (size_t i = 0; i < grid.size(); ++i) {
    grid[i] = ir::evaluate(dispatch.grid[i], arguments.sizes);
    if (grid[i] <= 0) return values;
  }
  for (size_t i = 0; i < grid.size(); ++i) {
    values.grid[i] = static_cast<uint32_t>(
        within_limit("the grid's extent", grid[i], 1, i == 0 ? INT32_MAX : UINT16_MAX, dispatch.cluster[i]));
  }
  for (size_t i = 0; i < values.pointers.size(); ++i) {
    const runtime::Region region = arguments.locate(step.buffers[i]);
    values.pointers[i] = region.handle + region.offset;
  }
  for (size_t i = 0; i < values.tensor_maps.size(); ++i) {
    const plan::TensorMap& map = dispatch.tensor_maps[i];
    values.tensor_maps[i] = evaluate_tensor_map(map, values.pointers.at(map.buffer), arguments.sizes);
  }
  for (size_t i = 0; i < values.scalars.size(); ++i) {
    // The kernel may take it as signed or unsigned.
    const int64_t scalar = ir::evaluate(dispatch.scalars[i], arguments.sizes);
    values.scalars[i] =
        static_cast<int32_t>(within_limit("a 32-bit parameter", scalar, INT32_MIN, UINT32_MAX));
  }
  return values;
}

}  // namespace nnpass::backends::cuda
