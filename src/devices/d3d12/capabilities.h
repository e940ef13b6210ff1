// What a device reports of shader model 6, and the target that follows from that.
#pragma once

#include <string_view>

#include "devices/d3d12/platform.h"
#include "target/shader_model.h"
#include "target/target.h"

namespace nnpass::devices::d3d12 {

struct Capabilities {
  int shader_model = kModelOfFxc;
  bool has_16bit_types = false;
  /// The threads in a wave that a kernel can count on, or 1.
  int wave_size = 1;
  Target::MatrixTile matrix_tile;
  Target::MatrixTile byte_tile = {.type = DataType::i8};
};

Capabilities capabilities_of(ID3D12Device* device, const Adapter& adapter);

/// It uses all of them, in the lowest shader model that has them.
Target target_of(const Adapter& adapter, const Capabilities& capabilities = {});

/// "baseline", or that with a shader model, as in "baseline-6.6".
Target target_named(std::string_view name);

}  // namespace nnpass::devices::d3d12
