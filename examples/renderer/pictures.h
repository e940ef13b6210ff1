// What becomes of a finished frame. Pictures are dense rows of RGBA8.
#pragma once

#include <cstdint>
#include <nnpass/nnpass.hpp>
#include <span>
#include <string>

namespace renderer {

void write_png(const std::string& path, std::span<const uint8_t> picture, uint32_t width, uint32_t height);

/// The same network, with the same textures, on the CPU and in float32.
class CpuCheck {
 public:
  CpuCheck(const nnpass::Graph& graph, nnpass::CompileOptions options);

  /// The most levels that any channel of `output` is off by.
  int difference(std::span<uint8_t> input, std::span<const uint8_t> output) const;

 private:
  nnpass::Device cpu_;
  nnpass::Program program_;
  nnpass::Bindings bindings_;
};

}  // namespace renderer
