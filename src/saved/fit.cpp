#include "saved/fit.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "saved/plan_codec.h"
#include "target/apis.h"
#include "target/profile.h"
#include "target/shader_model.h"

namespace nnpass::saved {
namespace {

int64_t largest_buffer(const plan::Program& program) {
  int64_t largest = 0;
  for (const plan::Program& part : program.parts) largest = std::max(largest, largest_buffer(part));
  for (const plan::Step& step : program.steps) {
    for (const plan::BufferUse& use : step.buffers) largest = std::max(largest, use.bytes);
  }
  return largest;
}

/// The device, less what the plan does without. HLSL runs on any device that has all that it uses.
Target limited_to(Target device, const Target& planned) {
  // From that model on a kernel names the size of its waves. Before, it counts on there being only one.
  const bool has_same_waves =
      (device.shader_model >= kModelWithWaveSizes) == (planned.shader_model >= kModelWithWaveSizes);
  if (planned.subgroup_size == 1 || !has_same_waves) device.subgroup_size = 1;
  device.shader_model = std::min(device.shader_model, planned.shader_model);
  for (const auto feature : {&Target::has_byte_dot_product, &Target::has_float16, &Target::has_16bit_storage})
    device.*feature = device.*feature && planned.*feature;
  for (const auto tile : {&Target::matrix_tile, &Target::byte_tile}) {
    if ((planned.*tile).rows == 0) device.*tile = planned.*tile;
  }
  return device;
}

/// All that is not known to be harmless must be equal.
bool can_run(Target device, const plan::Program& program) {
  const Target& planned = program.target;
  // These guide the choice of tiles, and no kernel relies on them.
  device.profile = planned.profile;
  device.processors = planned.processors;
  device.max_shared_bytes = std::min(device.max_shared_bytes, planned.max_shared_bytes);
  // A compute capability implies its matrix tiles, whether or not the plan's target lists them.
  if (planned.compute_capability != 0) {
    device.matrix_tile = planned.matrix_tile;
    device.byte_tile = planned.byte_tile;
  }
  for (const auto feature :
       {&Target::has_float16_arithmetic, &Target::has_mma_layout, &Target::has_bfloat16_matrices})
    device.*feature = device.*feature && planned.*feature;
  if (planned.shader_model != 0) device = limited_to(device, planned);
  const std::string_view universal = traits_of(planned.api).universal_architecture;
  if (!universal.empty() && planned.architecture.starts_with(universal))
    device.architecture = planned.architecture;
  if (largest_buffer(program) <= std::min(device.max_binding_bytes, planned.max_binding_bytes))
    device.max_binding_bytes = planned.max_binding_bytes;
  return encode(device) == encode(planned);
}

}  // namespace

const plan::Program* best_for(const Target& device, std::span<const plan::Program> programs) {
  const auto distance = [&](const plan::Program& program) {
    return std::tuple(-program.target.shader_model, program.target.architecture != device.architecture,
                      std::abs(int64_t{program.target.processors} - device.processors),
                      profile_of(program.target).label != profile_of(device).label);
  };
  const plan::Program* best = nullptr;
  for (const plan::Program& program : programs) {
    if (can_run(device, program) && (best == nullptr || distance(program) < distance(*best))) best = &program;
  }
  return best;
}

}  // namespace nnpass::saved
