#include "frontend/ops/algebra.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "frontend/ops/functions.h"

namespace nnpass::ops {

Reduction::Reduction(const Shape& input, const Integers& axes, bool keep_dimensions) {
  const auto rank = static_cast<int>(input.size() - (keep_dimensions ? 0 : axes.size()));
  for (int64_t i = 0; i < std::ssize(input); ++i) {
    const bool is_reduced = std::ranges::count(axes, i) != 0;
    Shape& side = is_reduced ? over : domain;
    index.push_back(ir::axis(static_cast<int>(side.size()) + (is_reduced ? rank : 0), input[i]));
    side.push_back(input[i]);
    if (is_reduced && keep_dimensions) domain.emplace_back(1);
  }
}

Expr Reduction::count(DataType type) const { return ir::cast(compute_type(type), ir::element_count(over)); }

Operand Reduction::apply(Builder& graph, Op op, const Operand& x, DataType type,
                         const std::function<Expr(const Expr&)>& finish) const {
  const auto stored = [&](const Expr& outcome) {
    return Operand{type, domain, finish ? finish(outcome) : outcome};
  };
  if (ir::element_count(over).is(1)) return graph.store(stored(x.at(index)));
  return graph.compute(reduce_with(op, over, x.at(index)), stored(ir::result(0, x.type)));
}

Operand Reduction::mean(Builder& graph, const Operand& x) const {
  return apply(graph, Op::add, x, compute_type(x.type), [&](const Expr& sum) { return sum / count(x.type); });
}

ir::Reduce reduce_with(Op op, const Shape& over, const Expr& element) {
  const DataType type = element.type();
  const Expr identity = op == Op::min   ? highest(type)
                        : op == Op::max ? lowest(type)
                                        : like(element, op == Op::mul ? 1 : 0);
  if (type == DataType::boolean) op = op == Op::min ? Op::bit_and : Op::bit_or;
  return {over, {element}, {identity}, {ir::make(op, {ir::local(0, type), ir::local(1, type)})}};
}

Operand position_of_extreme(Builder& graph, const Operand& x, int axis, bool keep, bool largest, bool last) {
  graph.expect(ir::lt(0, x.shape[axis]), [&] { return fmt::format("axis {} is empty", axis); });
  const Reduction reduction(x.shape, {axis}, keep);
  const DataType counter = x.shape[axis].bounds().max < INT32_MAX ? DataType::i32 : DataType::i64;
  const Expr a = ir::local(0, x.type);
  const Expr b = ir::local(2, x.type);
  const Expr a_at = ir::local(1, counter);
  const Expr b_at = ir::local(3, counter);
  const auto beats = [&](const Expr& p, const Expr& q) {
    const Expr is_better = largest ? ir::lt(q, p) : ir::lt(p, q);
    return is_float(x.type) ? is_better | (is_nan(p) & ~is_nan(q)) : is_better;
  };
  const Expr a_wins = beats(a, b) | (~beats(b, a) & (last ? ir::lt(b_at, a_at) : ir::lt(a_at, b_at)));
  const ir::Reduce core = {
      reduction.over,
      {x.at(reduction.index), ir::cast(counter, reduction.index[axis])},
      {largest ? lowest(x.type) : highest(x.type), last ? lowest(counter) : highest(counter)},
      {ir::select(a_wins, a, b), ir::select(a_wins, a_at, b_at)}};
  const Expr position = ir::cast(DataType::i64, ir::result(1, counter));
  return graph.store_positions(graph.compute(core, {DataType::i64, reduction.domain, position}),
                               x.shape[axis]);
}

Operand gathered(Builder& graph, const Operand& x, int axis, const Operand& indices) {
  graph.expect_positions(indices, x.shape[axis]);
  return gathered_unchecked(x, axis, indices);
}

Operand gathered_unchecked(const Operand& x, int axis, const Operand& indices) {
  const int end = axis + rank_of(indices);
  const Shape shape = joined(joined(part_of(x.shape, 0, axis), indices.shape), part_of(x.shape, axis + 1));
  return tabulate(x.type, shape, [&](const Index& at) {
    const Expr position = position_in(x.shape[axis], indices.at(part_of(at, axis, end)));
    const Index source = inserted(joined(part_of(at, 0, axis), part_of(at, end)), axis, position);
    return ir::guarded(ir::inside(position, x.shape[axis]), x.at(source));
  });
}

Operand exponent_shift(Builder& graph, const Operand& x, const Reduction& reduction) {
  return reduction.apply(graph, Op::max, x, compute_type(x.type), [](const Expr& largest) {
    return ir::select(ir::lt(abs(largest), like(largest, INFINITY)), largest, 0);
  });
}

Operand softmax(Builder& graph, const Operand& x, const Integers& axes) {
  const Reduction reduction(x.shape, axes);
  const Operand weights =
      with_element(x, exp(x.element - broadcast(reduction.apply(graph, Op::max, x), x.shape).element));
  const Operand total = reduction.apply(graph, Op::add, weights);
  return with_element(x, weights.element / broadcast(total, x.shape).element);
}

Operand log_softmax(Builder& graph, const Operand& x, const Integers& axes) {
  const Reduction reduction(x.shape, axes);
  const Expr shifted = x.element - broadcast(reduction.apply(graph, Op::max, x), x.shape).element;
  // The ones that the largest elements give are summed apart, where they do not swamp the other terms.
  const DataType type = shifted.type();
  const Expr is_largest = ir::eq(shifted, 0);
  const Shape terms = {ir::select(is_largest, 0, exp(shifted)), ir::cast(type, is_largest)};
  const ir::Reduce sums = {
      reduction.over,
      ir::substitute(terms, ir::Variable::axis, reduction.index),
      {like(shifted, 0), like(shifted, 0)},
      {ir::local(0, type) + ir::local(2, type), ir::local(1, type) + ir::local(3, type)}};
  const Operand total =
      graph.compute(sums, {type, reduction.domain, log1p(ir::result(0, type) + (ir::result(1, type) - 1))});
  return with_element(x, shifted - broadcast(total, x.shape).element);
}

Standardized standardize(Builder& graph, const Operand& x, const Integers& axes, double epsilon,
                         bool centres) {
  const Reduction reduction(x.shape, axes);
  const DataType type = compute_type(x.type);
  const Operand mean =
      centres ? reduction.mean(graph, x) : Operand{type, reduction.domain, ir::number(type, 0)};
  const Expr centred = x.element - broadcast(mean, x.shape).element;
  const Operand inverse = reduction.apply(
      graph, Op::add, with_element(x, centred * centred), type,
      [&](const Expr& sum) { return 1 / sqrt(sum / reduction.count(type) + like(sum, epsilon)); });
  return {with_element(x, centred * broadcast(inverse, x.shape).element), mean, inverse};
}

Operand standardize_groups(Builder& graph, const Operand& x, int64_t groups, double epsilon) {
  graph.expect(ir::eq(x.shape[1] % groups, 0), [&] {
    return fmt::format("{} channels do not divide into {} groups", graph.text(x.shape[1]), groups);
  });
  const Operand grouped = reshaped(x, joined({x.shape[0], groups, x.shape[1] / groups}, part_of(x.shape, 2)));
  return reshaped(standardize(graph, grouped, integers_between(2, rank_of(grouped)), epsilon).values,
                  x.shape);
}

Operand matmul(Builder& graph, Operand a, Operand b, DataType type, const Epilogue& epilogue) {
  const auto mismatch = [&, a_shape = a.shape, b_shape = b.shape] {
    return fmt::format("cannot multiply {} by {}", graph.text(a_shape), graph.text(b_shape));
  };
  graph.expect(ir::boolean(rank_of(a) > 0 && rank_of(b) > 0), mismatch);
  const bool a_is_vector = rank_of(a) == 1;
  const bool b_is_vector = rank_of(b) == 1;
  if (a_is_vector) a = reshaped(a, {1, a.shape[0]});
  if (b_is_vector) b = reshaped(b, {b.shape[0], 1});
  const Expr rows = a.shape[rank_of(a) - 2];
  const Expr columns = b.shape.back();
  graph.expect(ir::eq(a.shape.back(), b.shape[rank_of(b) - 2]), mismatch);
  const Expr depth = graph.same(a.shape.back(), b.shape[rank_of(b) - 2], "the depths");
  const Shape batch =
      graph.common_shape(part_of(a.shape, 0, rank_of(a) - 2), part_of(b.shape, 0, rank_of(b) - 2));

  const Expr sum = depth.is(0) ? ir::number(a.type, 0) : ir::result(0, a.type);
  const Operand stored = tabulate(type, joined(batch, {rows, columns}),
                                  [&](const Index& at) { return epilogue ? epilogue(sum, at) : sum; });
  const ir::MatMul core = {
      stretched(broadcast(a, replaced(a.shape, rank_of(a) - 1, depth)), joined(batch, {rows, depth})),
      stretched(broadcast(b, replaced(b.shape, rank_of(b) - 2, depth)), joined(batch, {depth, columns}))};
  Operand product = depth.is(0) ? graph.store(stored) : graph.compute(core, stored);
  if (a_is_vector) product = picked(product, rank_of(product) - 2, 0);
  return b_is_vector ? picked(product, rank_of(product) - 1, 0) : product;
}

}  // namespace nnpass::ops
