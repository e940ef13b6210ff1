#include "devices/d3d12/compiler_choice.h"

#include "devices/common/dxc.h"
#include "devices/common/trials.h"

namespace nnpass::devices::d3d12 {

CompilerChoice choose_compiler(const Adapter& adapter, Capabilities reported,
                               const std::function<std::unique_ptr<runtime::Device>()>& open) {
  const auto with_fxc = [&](const Capabilities& loadable, std::string_view reason) {
    return CompilerChoice{target_of(adapter), target_of(adapter, loadable),
                          fmt::format("shader model 5.1; no model 6: {}", reason)};
  };
  if (reported.shader_model < kModelWithWaves) return with_fxc({}, "the device does not report it");
  Capabilities kept = {reported.shader_model, reported.has_16bit_types, reported.wave_size};
  if (const auto obstacle = obstacle_to(require_dxc)) return with_fxc(kept, *obstacle);

  std::unique_ptr<runtime::Device> device;
  const auto first_obstacle = obstacle_to([&] {
    device = open();
    try_integers(*device, target_of(adapter, kept));
  });
  if (first_obstacle) return with_fxc({}, *first_obstacle);

  std::string losses;
  const auto passes = [&](std::string_view feature, const std::function<void()>& trial) {
    const auto obstacle = obstacle_to(trial);
    if (obstacle) losses += fmt::format("; no {}: {}", feature, *obstacle);
    return !obstacle;
  };
  if (kept.wave_size > 1 && !passes("waves", [&] { try_subgroups(*device, target_of(adapter, kept)); }))
    kept.wave_size = 1;
  const bool rounds = kept.has_16bit_types && passes("native rounding to float16", [&] {
                        try_rounding(*device, target_of(adapter, kept));
                      });
  for (const auto member : {&Capabilities::matrix_tile, &Capabilities::byte_tile}) {
    const Target::MatrixTile& tile = reported.*member;
    if (tile.rows == 0 || kept.wave_size == 1) continue;
    Capabilities hoped = kept;
    hoped.*member = tile;
    if (passes(fmt::format("{} matrices", to_string(tile.type)),
               [&] { try_matrices(*device, target_of(adapter, hoped), tile); }))
      kept = hoped;
  }
  if (reported.matrix_tile.rows == 0) {
    losses += reported.shader_model < kModelWithMatrices
                  ? "; no tensor cores: the device does not report model 6.10"
                  : "; no float16 matrices: the device reports none with float32 sums";
  }
  Target target = target_of(adapter, kept);
  target.has_float16 = rounds;
  return {target, target, fmt::format("shader model {}{}", shader_model_name(target.shader_model), losses)};
}

}  // namespace nnpass::devices::d3d12
