// Networks for the tests of frames, with seeded weights.
#pragma once

#include <cmath>
#include <random>

#include "nnpass/nnpass_frames.hpp"

namespace nnpass::api_test {

inline std::vector<float> seeded_floats(int64_t count, float low = 0, float high = 1) {
  std::minstd_rand generator(static_cast<uint32_t>(count));
  std::vector<float> values(count);
  for (float& value : values) value = low + (high - low) * static_cast<float>(generator()) * 0x1p-31F;
  return values;
}

inline Value seeded_conv(const Value& x, Type type, int64_t inputs, int64_t outputs, int64_t taps = 3,
                         int64_t stride = 1) {
  const auto constant = [&](const Sizes& sizes, int64_t count, float bound) {
    return x.graph.node("Cast", {x.graph.constant(sizes, seeded_floats(count, -bound, bound))},
                        {{"to", type}});
  };
  const int64_t depth = inputs * taps * taps;
  return conv(
      x, constant({outputs, inputs, taps, taps}, outputs * depth, std::sqrt(6 / static_cast<float>(depth))),
      constant({outputs}, outputs, 0.1F), {.pads = Sizes(4, taps / 2), .strides = {stride, stride}});
}

/// From "x" to "y", twice as large. With 16 layers of 64 channels it has the shape of the benchmark's
/// upscaler.
inline Graph upscaler_graph(Type type, int layers, int64_t channels) {
  const Graph graph;
  const Value x = graph.input("x", type, {1, 3, free_size, free_size});
  const Value slopes = graph.node(
      "Cast", {graph.constant({channels, 1, 1}, seeded_floats(channels, 0.1F, 0.3F))}, {{"to", type}});
  Value y = x;
  for (int layer = 0; layer <= layers; ++layer)
    y = graph.node("PRelu", {seeded_conv(y, type, layer == 0 ? 3 : channels, channels), slopes});
  y = graph.node("DepthToSpace", {seeded_conv(y, type, channels, 12)}, {{"blocksize", 2}, {"mode", "CRD"}});
  graph.output("y",
               y + graph.node("Resize", {x, graph.none(), graph.constant({4}, {1, 1, 2, 2})},
                              {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}}));
  return graph;
}

/// y = x * gain + h, where h may be fed back.
inline Graph accumulator_graph(const Sizes& sizes) {
  const Graph graph;
  graph.output("y",
               graph.input("x", f32, sizes) * graph.input("gain", f32, {1}) + graph.input("h", f32, sizes));
  return graph;
}

}  // namespace nnpass::api_test
