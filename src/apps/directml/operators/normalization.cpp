// Scales, biases and statistics broadcast to the input.
#include "apps/directml/operators/table.h"

namespace nnpass::directml {
namespace {

Expr deviation_of(const Node& node, const Expr& variance) {
  return ops::sqrt(variance + ops::like(variance, node.real("Epsilon")));
}

/// As a factor and an offset, which the optimiser folds into a convolution before it.
void batch_norm(Node& node) {
  const Operand x = node.input();
  const Expr factor = node.spread("Scale", x.shape) / deviation_of(node, node.spread("Variance", x.shape));
  const Expr offset = node.spread("Bias", x.shape) - node.spread("Mean", x.shape) * factor;
  node.output(node.activated(ops::with_element(x, x.element * factor + offset)));
}

/// Over the dimensions in which the scale has a size of 1.
ops::Reduction over_batch(const Node& node, const Operand& x) {
  const Shape kept = node.input("Scale", ops::rank_of(x)).shape;
  Integers axes;
  for (int i = 0; i < ops::rank_of(x); ++i) {
    if (kept[i].is(1)) axes.push_back(i);
  }
  return {x.shape, axes};
}

void batch_norm_training(Node& node) {
  const Operand x = node.input();
  const ops::Reduction batch = over_batch(node, x);
  const Operand mean = batch.mean(node.graph, x);
  const Expr centred = x.element - ops::broadcast(mean, x.shape).element;
  const Operand variance = batch.mean(node.graph, ops::with_element(x, centred * centred));
  const Expr normal = centred / deviation_of(node, ops::broadcast(variance, x.shape).element);
  Expr y = normal * node.spread("Scale", x.shape) + node.spread("Bias", x.shape);
  if (node.has("FusedAdd")) y = y + node.spread("FusedAdd", x.shape);
  node.output(node.activated(ops::with_element(x, y)));
  node.output("OutputMean", mean);
  node.output("OutputVariance", variance);
}

/// In training the mean and the variance are the batch's own, so the gradient flows through them too.
template <bool is_training>
void batch_norm_gradient(Node& node) {
  const Operand x = node.input();
  const Operand gradient = node.shaped("InputGradient", x.shape);
  const ops::Reduction batch = over_batch(node, x);
  const Expr deviation = deviation_of(node, node.spread("Variance", x.shape));
  const Expr normal = (x.element - node.spread("Mean", x.shape)) / deviation;
  const Operand of_bias = batch.apply(node.graph, ir::Op::add, gradient);
  const Operand of_scale =
      batch.apply(node.graph, ir::Op::add, ops::with_element(x, gradient.element * normal));
  Expr own = gradient.element;
  if (is_training) {
    own = own -
          (ops::broadcast(of_bias, x.shape).element + normal * ops::broadcast(of_scale, x.shape).element) /
              batch.count(x.type);
  }
  node.output(ops::with_element(x, own * node.spread("Scale", x.shape) / deviation));
  node.output("OutputScaleGradient", of_scale);
  node.output("OutputBiasGradient", of_bias);
}

void mean_variance_norm(Node& node) {
  const Operand x = node.input();
  const int rank = ops::rank_of(x);
  require(node.has("Axes") || rank > 2, "InputTensor's DimensionCount must be 3 or more");
  const Integers axes =
      node.has("Axes") ? node.axes(rank) : ops::integers_between(node.flag("CrossChannel") ? 1 : 2, rank);
  const bool centres = !node.has("UseMean") || node.flag("UseMean");
  Expr y = x.element;
  if (node.flag(node.has("UseVariance") ? "UseVariance" : "NormalizeVariance")) {
    y = ops::standardize(node.graph, x, axes, node.real("Epsilon"), centres).values.element;
  } else if (centres) {
    y = y - ops::broadcast(ops::Reduction(x.shape, axes).mean(node.graph, x), x.shape).element;
  }
  if (node.has("Scale")) y = y * node.spread("Scale", x.shape);
  if (node.has("Bias")) y = y + node.spread("Bias", x.shape);
  node.output(node.activated(ops::with_element(x, y)));
}

/// Sums `terms` over the region around each element, or over those whose regions hold it. Within a channel
/// the region is a square.
ir::Reduce sum_of_neighbours(const Node& node, const Operand& terms, bool is_backward = false) {
  const int64_t size = node.positive("LocalSize");
  const Integers axes = node.flag("CrossChannel") ? Integers{1} : Integers{2, 3};
  const Shape region(axes.size(), size);
  Index at = ir::axes(terms.shape);
  for (size_t i = 0; i < axes.size(); ++i)
    at[axes[i]] = at[axes[i]] + ir::axes(region, 4)[i] - (is_backward ? size : size - 1) / 2;
  return ir::Reduce::sum(region, ir::guarded(ir::inside(at, terms.shape), terms.at(at)));
}

/// Alpha is divided by LocalSize even where the region has that number's square of elements.
Expr weight_of_squares(const Node& node) {
  return ir::number(DataType::f32, node.real("Alpha") / static_cast<double>(node.positive("LocalSize")));
}

/// Stores `finish` of what is raised to the power of Beta.
Operand from_local_response(const Node& node, const Operand& x,
                            const std::function<Expr(const Expr&)>& finish) {
  const Expr base = ops::like(x.element, node.real("Bias")) + weight_of_squares(node) * ir::result(0, x.type);
  return node.graph.compute(sum_of_neighbours(node, ops::with_element(x, x.element * x.element)),
                            ops::with_element(x, finish(base)));
}

void local_response_norm(Node& node) {
  const Operand x = node.input("Input", 4);
  const Expr beta = ops::like(x.element, node.real("Beta"));
  node.output(
      from_local_response(node, x, [&](const Expr& base) { return x.element / ops::power(base, beta); }));
}

void local_response_gradient(Node& node) {
  const Operand x = ops::widened(node.input("Input", 4));
  const Expr beta = ops::like(x.element, node.real("Beta"));
  const Expr base = from_local_response(node, x, std::identity()).element;
  const Expr direct = node.shaped("InputGradient", x.shape).element / ops::power(base, beta);
  const Operand shares = node.graph.store(ops::with_element(x, direct * x.element / base));
  const Expr through_bases = 2 * beta * weight_of_squares(node) * x.element * ir::result(0, x.type);
  node.output(node.graph.compute(sum_of_neighbours(node, shares, true),
                                 ops::with_element(x, direct - through_bases)));
}

/// Epsilon is added to the norm's square.
void lp_norm(Node& node) {
  const Operand x = node.input();
  const int64_t p = node.integer("P");
  require(p == 1 || p == 2, "P must be 1 or 2, not {}", p);
  const Operand terms = ops::with_element(x, p == 1 ? ops::abs(x.element) : x.element * x.element);
  const Operand norms = ops::Reduction(x.shape, {node.axis(ops::rank_of(x))})
                            .apply(node.graph, ir::Op::add, terms, DataType::f32, [&](const Expr& sum) {
                              if (p == 2) return deviation_of(node, sum);
                              // The square of a very large or small sum would leave float32's range.
                              const Expr is_plain = ir::lt(ops::like(sum, 0x1p60), sum) |
                                                    ir::boolean(node.real("Epsilon") == 0);
                              return ir::select(is_plain, sum, deviation_of(node, sum * sum));
                            });
  node.output(ops::with_element(x, x.element / ops::broadcast(norms, x.shape).element));
}

void scale_values(Node& node) {
  const Operand x = node.input("Input", 4);
  const int64_t count = node.integer("ChannelCount");
  require(count == 1 || x.shape[1].is(count), "ChannelCount must be 1 or InputTensor's channels, not {}",
          count);
  std::vector<Expr> biases;
  for (const double bias : node.reals("Bias", count)) biases.push_back(ir::number(DataType::f32, bias));
  const Operand bias = ops::broadcast(node.graph.list(DataType::f32, {count, 1, 1}, biases), x.shape);
  node.output(ops::with_element(x, x.element * ops::like(x.element, node.real("Scale")) + bias.element));
}

}  // namespace

Rules normalization_rules() {
  using enum Types;
  return {
      {DML_OPERATOR_BATCH_NORMALIZATION, floats, batch_norm},
      {DML_OPERATOR_BATCH_NORMALIZATION_GRAD, floats, batch_norm_gradient<false>},
      {DML_OPERATOR_BATCH_NORMALIZATION_TRAINING, floats, batch_norm_training},
      {DML_OPERATOR_BATCH_NORMALIZATION_TRAINING_GRAD, floats, batch_norm_gradient<true>},
      {DML_OPERATOR_MEAN_VARIANCE_NORMALIZATION, floats, mean_variance_norm},
      {DML_OPERATOR_MEAN_VARIANCE_NORMALIZATION1, floats, mean_variance_norm},
      {DML_OPERATOR_MEAN_VARIANCE_NORMALIZATION2, floats, mean_variance_norm},
      {DML_OPERATOR_LOCAL_RESPONSE_NORMALIZATION, floats, local_response_norm},
      {DML_OPERATOR_LOCAL_RESPONSE_NORMALIZATION_GRAD, floats, local_response_gradient},
      {DML_OPERATOR_LP_NORMALIZATION, floats, lp_norm},
      {DML_OPERATOR_VALUE_SCALE_2D, floats, scale_values},
  };
}

}  // namespace nnpass::directml
