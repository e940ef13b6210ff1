#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/data_type.h"

namespace nnpass {

/// How a texel is stored. As a tensor, a texture is [height][width][`elements`] of `type`.
struct TextureFormat {
  enum class Encoding : uint8_t {
    real,        ///< Each element is a channel's value.
    unorm,       ///< Each element's whole range stands for 0 to 1.
    srgb,        ///< Likewise, with sRGB's curve on all but alpha.
    rgb10a2,     ///< Unsigned normalised fields of one word, red lowest.
    r11g11b10f,  ///< Small unsigned floats in one word, red lowest.
    depth24,     ///< The low 24 bits of a word, unsigned normalised.
    yuv420,      ///< Video: a plane of luma, and one of chroma pairs at half the size. No port has it.
  };

  std::string_view name;
  std::string_view channels;  ///< In the order that they are stored: "bgra". Depth is "d".
  DataType type;
  int elements;
  Encoding encoding;

  bool is_depth() const { return channels == "d"; }
  bool is_video() const { return encoding == Encoding::yuv420; }
};

/// Throws an Error that lists the names, if `name` is not one.
const TextureFormat& texture_format(std::string_view name);
std::string texture_format_names();

/// A video frame is two ports, whose names end in these.
inline constexpr std::string_view kLumaSuffix = ".y";
inline constexpr std::string_view kChromaSuffix = ".uv";
const TextureFormat& luma_format(const TextureFormat& video);
const TextureFormat& chroma_format(const TextureFormat& video);

}  // namespace nnpass
