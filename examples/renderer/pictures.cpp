#include "renderer/pictures.h"

#include <png.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <vector>

namespace renderer {
namespace {

nnpass::CompileOptions in_float32(nnpass::CompileOptions options) {
  options.precision = nnpass::Precision::f32;
  return options;
}

}  // namespace

void write_png(const std::string& path, std::span<const uint8_t> picture, uint32_t width, uint32_t height) {
  png_image image = {.version = PNG_IMAGE_VERSION,
                     .width = width,
                     .height = height,
                     .format = PNG_FORMAT_RGBA,
                     .flags = PNG_IMAGE_FLAG_FAST};
  if (png_image_write_to_file(&image, path.c_str(), 0, picture.data(), 0, nullptr) == 0)
    throw std::runtime_error("cannot write " + path + ": " + image.message);
}

CpuCheck::CpuCheck(const nnpass::Graph& graph, nnpass::CompileOptions options)
    : cpu_(nnpass::Device::open("cpu")),
      program_(cpu_.compile(graph, in_float32(std::move(options)))),
      bindings_(program_) {}

int CpuCheck::difference(std::span<uint8_t> input, std::span<const uint8_t> output) const {
  std::vector<uint8_t> expected(output.size());
  bindings_.set("input", cpu_.wrap_host(program_.inputs()[0].desc, input.data(), input.size()));
  bindings_.set("output", cpu_.wrap_host(program_.outputs()[0].desc, expected.data(), expected.size()));
  bindings_.run().wait();
  int most = 0;
  for (size_t i = 0; i < output.size(); ++i) most = std::max(most, std::abs(output[i] - expected[i]));
  return most;
}

}  // namespace renderer
