// Seeded convolutions of awkward sizes, with the sources and epilogues that fusion produces.
#pragma once

#include <random>
#include <vector>

#include "ir/graph.h"

namespace nnpass::test {

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  int64_t among(std::initializer_list<int64_t> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  bool one_in(int64_t chances) { return between(1, chances) == 1; }

 private:
  std::mt19937 engine_;
};

struct ConvolutionShape {
  DataType type = DataType::f16;
  ir::Expr batch = 1;
  ir::Shape picture;
  /// The channels of each source.
  std::vector<int64_t> sources;
  bool upsamples_first_source = false;
  int64_t outputs = 8;
  int64_t groups = 1;
  std::vector<int64_t> taps;
  int64_t stride = 1;
  int64_t dilation = 1;
  bool pads = true;
  bool has_constant_weights = true;
  bool has_residual = false;
};

/// A convolution of new inputs, with a bias and a leaky activation.
ir::ValueId add_convolution(ir::Graph& graph, const ConvolutionShape& shape);
/// The same, of a value that the graph has.
ir::ValueId add_convolution(ir::Graph& graph, ConvolutionShape shape, ir::ValueId input);

ir::ValueId add_max_pool(ir::Graph& graph, ir::ValueId input);
ir::ValueId add_pixel_shuffle(ir::Graph& graph, ir::ValueId input);
ir::ValueId add_weights(ir::Graph& graph, DataType type, const ir::Shape& shape, double scale);

}  // namespace nnpass::test
