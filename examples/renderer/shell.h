// What the Vulkan renderer and its Direct3D twin have in common.
#pragma once

#include <optional>
#include <string>

#include "renderer/pictures.h"

namespace renderer {

inline constexpr int kFramesInFlight = 3;

struct Size {
  uint32_t width = 0;
  uint32_t height = 0;
};

struct Arguments {
  std::string model;
  std::string folder;  ///< Empty for a check.
  int frames = 100;
  Size size = {480, 270};
};

inline nnpass::CompileOptions options_for(Size size) {
  return {.precision = nnpass::Precision::f16,
          .shapes = {"1x3x" + std::to_string(size.height) + "x" + std::to_string(size.width)},
          .textures = {"input=rgba8", "output=rgba8"}};
}

/// Writes each finished frame to a file, or checks it.
class Results {
 public:
  Results(const nnpass::Graph& graph, const Arguments& arguments);
  void take(int number, std::span<uint8_t> input, std::span<const uint8_t> output, Size output_size) const;
  void report(const nnpass::Device& device) const;

 private:
  const Arguments& arguments_;
  std::optional<CpuCheck> cpu_;
};

/// All of `main`.
int run(int count, char** words, void (*render)(const Arguments&));

}  // namespace renderer
