#include "apps/directml/operators/pools.h"

#include <cfloat>
#include <cmath>

#include "apps/directml/operators/table.h"
#include "apps/directml/operators/windows.h"

namespace nnpass::directml {
namespace {

const Integers& pool_taps(const Node& node) {
  return node.integers("WindowSize", node.positive("DimensionCount"), 1);
}

/// By the fields of the tensors that have the sizes of the pool's input and output.
Window pool_window(const Node& node, std::string_view input = "Input", std::string_view output = "Output") {
  return {node, picture_sizes(node, input), pool_taps(node), picture_sizes(node, output)};
}

Attributes pool_attributes(const Node& node, const Window& window) {
  Attributes attributes = window.attributes();
  attributes["kernel_shape"] = pool_taps(node);
  return attributes;
}

void average(Node& node) { node.output(average_pool(node, picture_in(node))); }

void average_gradient(Node& node) {
  const Operand gradient = picture_in(node, "InputGradient");
  const Window window = pool_window(node, "OutputGradient", "InputGradient");
  const auto share = [&](const Index& at, const Index& /*tap*/) {
    const Expr count = node.flag("IncludePadding") ? ir::element_count(ir::to_shape(pool_taps(node)))
                                                   : window.taps_inside(ops::part_of(at, 2));
    return gradient.at(at) / ir::cast(DataType::f32, count);
  };
  node.output(window.summed_back(ops::part_of(gradient.shape, 0, 2), share));
}

void max_pool(Node& node) {
  const Operand x = picture_in(node);
  const Window window = pool_window(node);
  const bool has_indices = node.has("OutputIndices");
  const std::vector<Operand> y =
      node.onnx_outputs("MaxPool", {x}, pool_attributes(node, window), {true, has_indices});
  const double lowest = x.type == DataType::f16 ? -65504 : -FLT_MAX;
  node.output(window.where_empty(window.cut(y[0]), lowest));
  if (has_indices) node.output("OutputIndices", window.where_empty(window.cut(y[1]), 0));
}

/// Of equal maxima, the first gets it all.
void max_gradient(Node& node) {
  const Operand x = picture_in(node);
  const Window window = pool_window(node, "Input", "InputGradient");
  const Operand chosen =
      window.cut(node.onnx_outputs("MaxPool", {x}, pool_attributes(node, window), {true, true})[1]);
  const Operand gradient = node.shaped("InputGradient", chosen.shape);
  const auto share = [&](const Index& at, const Index& tap) {
    const Index pixel = ops::joined(ops::part_of(at, 0, 2), window.source(ops::part_of(at, 2), tap));
    return ir::select(ir::eq(chosen.at(at), ir::cast(chosen.type, ir::ravel(pixel, x.shape))),
                      gradient.at(at), 0);
  };
  node.output(window.summed_back(ops::part_of(x.shape, 0, 2), share));
}

void lp_pool(Node& node) {
  const Operand x = picture_in(node);
  const Window window = pool_window(node);
  Attributes attributes = pool_attributes(node, window);
  attributes["p"] = node.positive("P");
  node.output(window.cut(node.onnx("LpPool", {x}, attributes)));
}

}  // namespace

Operand average_pool(const Node& node, const Operand& x) {
  const Window window = pool_window(node);
  // Reductions do that faster.
  if (window.is_whole_picture()) return node.onnx("GlobalAveragePool", {x});
  Attributes attributes = pool_attributes(node, window);
  attributes["count_include_pad"] = int64_t{node.flag("IncludePadding")};
  const Operand y = window.cut(node.onnx("AveragePool", {x}, attributes));
  return node.flag("IncludePadding") ? y : window.where_empty(y, NAN);
}

Rules pool_rules() {
  using enum Types;
  return {
      {DML_OPERATOR_AVERAGE_POOLING, floats, average},
      {DML_OPERATOR_AVERAGE_POOLING1, floats, average},
      {DML_OPERATOR_AVERAGE_POOLING_GRAD, floats, average_gradient},
      {DML_OPERATOR_MAX_POOLING, numbers, max_pool},
      {DML_OPERATOR_MAX_POOLING1, numbers, max_pool},
      {DML_OPERATOR_MAX_POOLING2, numbers, max_pool},
      {DML_OPERATOR_MAX_POOLING_GRAD, floats, max_gradient},
      {DML_OPERATOR_LP_POOLING, floats, lp_pool},
      {DML_OPERATOR_LP_POOLING1, floats, lp_pool},
  };
}

}  // namespace nnpass::directml
