// Operators that work along axes. A reduced dimension stays, with a size of 1.
#include <algorithm>
#include <array>

#include "apps/directml/operators/table.h"

namespace nnpass::directml {
namespace {

/// The position of the largest or smallest element, counted over all the axes together.
Operand position_along(const Node& node, const Operand& x, const Integers& axes, bool largest, bool last) {
  const ops::Reduction reduction(x.shape, axes);
  const int rank = ops::rank_of(x);
  const Operand rows = ops::tabulate(
      x.type, ops::joined(reduction.domain, {ir::element_count(reduction.over)}), [&](Index at) {
        const Index within = ir::unravel(at.back(), reduction.over);
        for (size_t i = 0; i < axes.size(); ++i) at[axes[i]] = within[i];
        return x.at(ops::part_of(at, 0, rank));
      });
  return ops::position_of_extreme(node.graph, rows, rank, false, largest, last);
}

void output_position(Node& node, bool largest, bool last) {
  require(accepts(Types::integers, node.type()), "OutputTensor's DataType must be an integer");
  const Operand x = node.input();
  node.output(position_along(node, x, node.axes(ops::rank_of(x)), largest, last));
}

template <bool largest>
void arg_extreme(Node& node) {
  output_position(node, largest, node.integer("AxisDirection") == DML_AXIS_DIRECTION_DECREASING);
}

void reduce(Node& node) {
  const int64_t function = node.integer("Function");
  if (function <= DML_REDUCE_FUNCTION_ARGMIN)
    return output_position(node, function == DML_REDUCE_FUNCTION_ARGMAX, false);
  constexpr std::array kFromAverage = {"ReduceMean",      "ReduceL1",       "ReduceL2",  "ReduceLogSum",
                                       "ReduceLogSumExp", "ReduceMax",      "ReduceMin", "ReduceProd",
                                       "ReduceSum",       "ReduceSumSquare"};
  const Operand x = node.input();
  require(node.type() == x.type, "OutputTensor's DataType must be that of InputTensor");
  const char* type = kFromAverage.at(function - DML_REDUCE_FUNCTION_AVERAGE);
  const Integers axes = node.axes(ops::rank_of(x));
  if (!axes.empty()) return node.output(node.onnx(type, {x}, {{"axes", axes}}));
  // Each element is reduced by itself, whereas for ONNX no axes are all of them.
  const Operand rows = ops::reshaped(x, {ir::element_count(x.shape), 1});
  node.output(ops::reshaped(node.onnx(type, {rows}, {{"axes", Integers{1}}}), x.shape));
}

/// The first versions have no Axes, and work on rows.
Integers activation_axes(const Node& node) {
  const int rank = ops::rank_of(node.input());
  return node.has("Axes") ? node.axes(rank) : Integers{rank - 1};
}

template <bool logarithm>
void softmax(Node& node) {
  const Integers axes = activation_axes(node);
  if (axes.size() == 1)
    return node.output(node.onnx(logarithm ? "LogSoftmax" : "Softmax", {node.input()}, {{"axis", axes[0]}}));
  node.output((logarithm ? ops::log_softmax : ops::softmax)(node.graph, node.input(), axes));
}

void hardmax(Node& node) {
  const Operand x = node.input();
  const Integers axes = activation_axes(node);
  const Operand first = ops::broadcast(position_along(node, x, axes, true, false), x.shape);
  Expr here = 0;
  for (const int64_t axis : axes) here = here * x.shape[axis] + ir::axes(x.shape)[axis];
  node.output(
      ops::with_element(x, ir::cast(DataType::f32, ir::eq(first.element, ir::cast(first.type, here)))));
}

void cumulate(Node& node) {
  const bool sums = node.has("HasExclusiveSum");
  const Operand x = node.input();
  const Attributes attributes = {
      {"exclusive", int64_t{node.flag(sums ? "HasExclusiveSum" : "HasExclusiveProduct")}},
      {"reverse", int64_t{node.integer("AxisDirection") == DML_AXIS_DIRECTION_DECREASING}}};
  node.output(node.onnx(sums ? "CumSum" : "CumProd",
                        {x, node.graph.list(DataType::i64, {}, {node.axis(ops::rank_of(x))})}, attributes));
}

}  // namespace

Rules reduction_rules() {
  using enum Types;
  return {
      {DML_OPERATOR_REDUCE, numbers, reduce, Agreement::mixed},
      {DML_OPERATOR_ARGMAX, numbers, arg_extreme<true>, Agreement::mixed},
      {DML_OPERATOR_ARGMIN, numbers, arg_extreme<false>, Agreement::mixed},
      {DML_OPERATOR_ACTIVATION_SOFTMAX, floats, softmax<false>},
      {DML_OPERATOR_ACTIVATION_SOFTMAX1, floats, softmax<false>},
      {DML_OPERATOR_ACTIVATION_LOG_SOFTMAX, floats, softmax<true>},
      {DML_OPERATOR_ACTIVATION_LOG_SOFTMAX1, floats, softmax<true>},
      {DML_OPERATOR_ACTIVATION_HARDMAX, floats, hardmax},
      {DML_OPERATOR_ACTIVATION_HARDMAX1, floats, hardmax},
      {DML_OPERATOR_CUMULATIVE_SUMMATION, numbers, cumulate},
      {DML_OPERATOR_CUMULATIVE_PRODUCT, numbers, cumulate},
  };
}

}  // namespace nnpass::directml
