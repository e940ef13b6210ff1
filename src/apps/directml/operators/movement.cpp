// Operators that only move elements. In a graph, they mostly end in their neighbours' loads and stores.
#include "apps/directml/operators/table.h"

namespace nnpass::directml {
namespace {

void join(Node& node) {
  require(!node.inputs.empty(), "InputCount is 0");
  const Shape shape = node.shape();
  const int axis = node.axis(static_cast<int>(shape.size()));
  std::vector<Operand> parts;
  for (const std::optional<Operand>& part : node.inputs) {
    require(part->shape.size() == shape.size() && ops::replaced(part->shape, axis, shape[axis]) == shape,
            "InputTensors[{}] is {}, which is no part of {} along Axis {}", parts.size(),
            node.graph.text(part->shape), node.graph.text(shape), axis);
    parts.push_back(node.graph.store(*part));
  }
  node.output(node.graph.concat(parts, axis));
}

void split(Node& node) {
  const Operand x = node.input();
  const int axis = node.axis(ops::rank_of(x));
  int64_t start = 0;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const Integers& sizes = node.description.outputs[i].tensor->sizes;
    require(sizes.size() == x.shape.size(), "OutputTensors[{}] must have InputTensor's DimensionCount", i);
    if (start + sizes[axis] <= x.shape[axis].as_int())
      node.output_at(i, ops::sliced(x, axis, start, sizes[axis]));
    start += sizes[axis];
  }
  require(x.shape[axis].is(start), "the Sizes of OutputTensors add up to {} along Axis, and not to {}", start,
          node.graph.text(x.shape[axis]));
}

void slice(Node& node) {
  Operand x = node.input();
  const size_t rank = x.shape.size();
  for (int i = 0; i < ops::rank_of(x); ++i) {
    const int64_t start = node.integers("Offsets", rank, 0)[i];
    const int64_t count = node.integers("Sizes", rank, 1)[i];
    const int64_t step = node.integers("Strides", rank, 0)[i];
    require(start + (count - 1) * step < x.shape[i].as_int(),
            "Offsets, Sizes and Strides reach past InputTensor in dimension {}", i);
    x = ops::sliced(x, i, start, count, step);
  }
  node.output(x);
}

/// Where the elements of a slice lie along one dimension of the whole.
struct Progression {
  int64_t first = 0;
  int64_t step = 0;
};

/// Of two tensors, by their fields. The part may take less than the window holds.
std::vector<Progression> window_of(const Node& node, std::string_view whole, std::string_view part) {
  const Integers& sizes = node.tensor(whole).sizes;
  const Integers& counts = node.tensor(part).sizes;
  const size_t rank = sizes.size();
  require(counts.size() == rank, "{}Tensor must have {}Tensor's DimensionCount", part, whole);
  std::vector<Progression> window;
  for (size_t i = 0; i < rank; ++i) {
    const int64_t start = node.integers("InputWindowOffsets", rank, 0)[i];
    const int64_t size = node.integers("InputWindowSizes", rank, 1)[i];
    const int64_t step = node.integers("InputWindowStrides", rank, INT32_MIN)[i];
    require(step != 0, "InputWindowStrides cannot hold a 0");
    require(start + size <= sizes[i],
            "InputWindowOffsets and InputWindowSizes reach past {}Tensor in dimension {}", whole, i);
    require(counts[i] <= 1 + (size - 1) / std::abs(step),
            "{}Tensor is larger than the window in dimension {}", part, i);
    window.push_back({step > 0 ? start : start + size - 1, step});
  }
  return window;
}

void slice_window(Node& node) {
  Operand x = node.input();
  const std::vector<Progression> window = window_of(node, "Input", "Output");
  for (int i = 0; i < ops::rank_of(x); ++i)
    x = ops::sliced(x, i, window[i].first, node.shape()[i], window[i].step);
  node.output(x);
}

void slice_gradient(Node& node) {
  const Operand gradient = node.input("InputGradient");
  const std::vector<Progression> window = window_of(node, "OutputGradient", "InputGradient");
  node.output(ops::tabulate(gradient.type, node.shape(), [&](Index at) {
    Expr is_taken = ir::boolean(true);
    for (size_t i = 0; i < at.size(); ++i) {
      const auto [first, step] = window[i];
      const Expr distance = step > 0 ? at[i] - first : first - at[i];
      is_taken = is_taken & ir::eq(distance % std::abs(step), 0);
      at[i] = distance / std::abs(step);
    }
    return ir::guarded(is_taken & ir::inside(at, gradient.shape), gradient.at(at));
  }));
}

Expr padded_position(int64_t mode, const Expr& position, const Expr& size) {
  if (mode == DML_PADDING_MODE_CONSTANT) return position;
  if (mode == DML_PADDING_MODE_EDGE || size.is(1)) return ir::clamp(position, 0, size - 1);
  if (mode == DML_PADDING_MODE_WRAP) return position % size;
  const int repeats_edge = mode == DML_PADDING_MODE_SYMMETRIC ? 1 : 0;
  const Expr period = 2 * (size - 1 + repeats_edge);
  return ir::clamp(ir::min(position % period, period - repeats_edge - position % period), 0, size - 1);
}

void pad(Node& node) {
  const Operand x = node.input();
  const Integers before = node.padding("StartPadding", x.shape.size());
  const Integers after = node.padding("EndPadding", x.shape.size());
  const int64_t mode = node.integer("PaddingMode");
  Shape shape = x.shape;
  for (size_t i = 0; i < shape.size(); ++i) {
    shape[i] = shape[i] + before[i] + after[i];
    require(shape[i].as_int() > 0, "StartPadding and EndPadding leave nothing of dimension {}", i);
  }
  node.output(ops::tabulate(x.type, shape, [&](Index at) {
    for (size_t i = 0; i < at.size(); ++i) {
      if (before[i] != 0 || after[i] > 0) at[i] = padded_position(mode, at[i] - before[i], x.shape[i]);
    }
    if (mode != DML_PADDING_MODE_CONSTANT) return x.at(at);
    return ir::guarded(ir::inside(at, x.shape), x.at(at),
                       node.constant("PaddingValue", "PaddingValueDataType"));
  }));
}

void tile(Node& node) {
  const Operand x = node.input();
  Shape shape = x.shape;
  for (size_t i = 0; i < shape.size(); ++i)
    shape[i] = shape[i] * node.integers("Repeats", shape.size(), 1)[i];
  node.output(ops::tabulate(x.type, shape, [&](Index at) {
    for (size_t i = 0; i < at.size(); ++i) at[i] = at[i] % x.shape[i];
    return x.at(at);
  }));
}

bool has_channels_innermost(const Node& node) {
  return !node.has("Order") || node.integer("Order") == DML_DEPTH_SPACE_ORDER_DEPTH_COLUMN_ROW;
}

void depth_to_space(Node& node) {
  const Operand x = node.input("Input", 4);
  const int64_t block = node.positive("BlockSize");
  require((x.shape[1] % (block * block)).is(0), "the square of BlockSize must divide InputTensor's channels");
  node.output(node.onnx("DepthToSpace", {x},
                        {{"blocksize", block}, {"mode", has_channels_innermost(node) ? "DCR" : "CRD"}}));
}

void space_to_depth(Node& node) {
  const Operand x = node.input("Input", 4);
  const int64_t block = node.positive("BlockSize");
  require((x.shape[2] % block).is(0) && (x.shape[3] % block).is(0),
          "BlockSize must divide InputTensor's height and width");
  const Shape picture = {x.shape[2] / block, x.shape[3] / block};
  const Operand blocks = ops::reshaped(x, {x.shape[0], x.shape[1], picture[0], block, picture[1], block});
  const Integers order =
      has_channels_innermost(node) ? Integers{0, 3, 5, 1, 2, 4} : Integers{0, 1, 3, 5, 2, 4};
  node.output(ops::reshaped(ops::transposed(blocks, order),
                            ops::joined({x.shape[0], x.shape[1] * block * block}, picture)));
}

}  // namespace

Rules movement_rules() {
  using enum Types;
  return {
      {DML_OPERATOR_JOIN, any, join},
      {DML_OPERATOR_SPLIT, any, split},
      {DML_OPERATOR_SLICE, any, slice},
      {DML_OPERATOR_SLICE1, any, slice_window},
      {DML_OPERATOR_SLICE_GRAD, any, slice_gradient},
      {DML_OPERATOR_PADDING, any, pad},
      {DML_OPERATOR_PADDING1, any, pad},
      {DML_OPERATOR_TILE, any, tile},
      {DML_OPERATOR_DEPTH_TO_SPACE, any, depth_to_space},
      {DML_OPERATOR_DEPTH_TO_SPACE1, any, depth_to_space},
      {DML_OPERATOR_SPACE_TO_DEPTH, any, space_to_depth},
      {DML_OPERATOR_SPACE_TO_DEPTH1, any, space_to_depth},
  };
}

}  // namespace nnpass::directml
