#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "target/texture_format.h"

namespace nnpass::compile {

/// A texture that stands for some channels of an input or output of 1 x C x H x W floats. Several for one
/// port take its channels in turn.
struct TextureOption {
  std::string port;
  std::string name;  ///< What the application binds.
  const TextureFormat* format = nullptr;
  /// Letters of the format's channels, in the model's order. Empty for the usual ones.
  std::string channels;
  /// Applied on the way from texture to model, or from model to texture. One for all channels, or one each.
  std::vector<double> scale = {1};
  std::vector<double> bias = {0};
  /// An sRGB format's curve is left as it is, so the model works on encoded values.
  bool keeps_curve = false;
  /// An input gets zeros below and to the right, up to a multiple of this. Outputs are cropped to match.
  int64_t pad = 1;
  /// For an output, the input texture whose alpha it gets.
  std::string alpha;
};

}  // namespace nnpass::compile
