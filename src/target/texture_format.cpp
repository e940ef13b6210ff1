#include "target/texture_format.h"

#include <array>

#include "base/error.h"

namespace nnpass {
namespace {

using Encoding = TextureFormat::Encoding;

constexpr auto kTextureFormats = std::to_array<TextureFormat>({
    {"r8", "r", DataType::u8, 1, Encoding::unorm},
    {"rg8", "rg", DataType::u8, 2, Encoding::unorm},
    {"rgba8", "rgba", DataType::u8, 4, Encoding::unorm},
    {"rgba8-srgb", "rgba", DataType::u8, 4, Encoding::srgb},
    {"bgra8", "bgra", DataType::u8, 4, Encoding::unorm},
    {"bgra8-srgb", "bgra", DataType::u8, 4, Encoding::srgb},
    {"rgb10a2", "rgba", DataType::u32, 1, Encoding::rgb10a2},
    {"r11g11b10f", "rgb", DataType::u32, 1, Encoding::r11g11b10f},
    {"r16", "r", DataType::u16, 1, Encoding::unorm},
    {"rg16", "rg", DataType::u16, 2, Encoding::unorm},
    {"rgba16", "rgba", DataType::u16, 4, Encoding::unorm},
    {"r16f", "r", DataType::f16, 1, Encoding::real},
    {"rg16f", "rg", DataType::f16, 2, Encoding::real},
    {"rgba16f", "rgba", DataType::f16, 4, Encoding::real},
    {"r32f", "r", DataType::f32, 1, Encoding::real},
    {"rg32f", "rg", DataType::f32, 2, Encoding::real},
    {"rgba32f", "rgba", DataType::f32, 4, Encoding::real},
    {"d16", "d", DataType::u16, 1, Encoding::unorm},
    {"d24", "d", DataType::u32, 1, Encoding::depth24},
    {"d32f", "d", DataType::f32, 1, Encoding::real},
    {"nv12", "rgb", DataType::u8, 1, Encoding::yuv420},
    {"p010", "rgb", DataType::u16, 1, Encoding::yuv420},
});

}  // namespace

const TextureFormat& texture_format(std::string_view name) {
  for (const TextureFormat& format : kTextureFormats) {
    if (format.name == name) return format;
  }
  fail(Fault::invalid, "texture format {} is not one of {}", quote(name), texture_format_names());
}

const TextureFormat& luma_format(const TextureFormat& video) {
  return texture_format(video.type == DataType::u8 ? "r8" : "r16");
}

const TextureFormat& chroma_format(const TextureFormat& video) {
  return texture_format(video.type == DataType::u8 ? "rg8" : "rg16");
}

std::string texture_format_names() {
  std::string names;
  for (const TextureFormat& format : kTextureFormats)
    names.append(names.empty() ? "" : ", ").append(format.name);
  return names;
}

}  // namespace nnpass
