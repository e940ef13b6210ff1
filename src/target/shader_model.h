// The values of Target::shader_model at which HLSL gains something that nnpass uses.
#pragma once

#include <fmt/format.h>

#include <string>

namespace nnpass {

/// The last that FXC compiles. All later ones need DXC.
inline constexpr int kModelOfFxc = 501;
inline constexpr int kModelWithWaves = 600;
inline constexpr int kModelWith16Bits = 602;
inline constexpr int kModelWithDotProducts = 604;
inline constexpr int kModelWithWaveSizes = 606;
inline constexpr int kModelWithMatrices = 610;

/// "6.10"
inline std::string shader_model_name(int model, char separator = '.') {
  return fmt::format("{}{}{}", model / 100, separator, model % 100);
}

}  // namespace nnpass
