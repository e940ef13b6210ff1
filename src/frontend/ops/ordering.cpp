#include "frontend/ops/ordering.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "frontend/ops/functions.h"
#include "frontend/ops/limits.h"

namespace nnpass::ops {
namespace {

void check_length(const Expr& extent) {
  constexpr int64_t kLongest = int64_t{1} << 30;
  if (extent.bounds().max > kLongest)
    fail(Fault::unsupported, "it cannot order or search more than {} elements", kLongest);
}

/// In a type of 32 or 64 bits that holds all its values.
Operand in_whole_words(const Operand& x) {
  return is_float(x.type) || byte_size(x.type) >= 4 ? widened(x) : converted(x, DataType::i32);
}

Operand run(Builder& graph, ir::Algorithm algorithm, std::vector<Operand> inputs, DataType type,
            const Shape& shape) {
  return graph.compute(ir::Routine{std::move(algorithm), std::move(inputs)},
                       {type, shape, ir::result(0, type)});
}

}  // namespace

Operand scan(Builder& graph, const Operand& x, int axis, const Combine& combine) {
  // As a Map, a short one is fused with its neighbours, and can give sizes.
  constexpr int64_t kLongestInMap = 8;
  const int64_t longest = x.shape[axis].bounds().max;
  if (longest <= kLongestInMap) {
    return tabulate(compute_type(x.type), x.shape, [&](const Index& at) {
      Expr so_far = x.at(replaced(at, axis, 0));
      for (int64_t i = 1; i < longest; ++i)
        so_far = ir::select(ir::le(i, at[axis]),
                            combine(so_far, x.at(replaced(at, axis, ir::min(i, at[axis])))), so_far);
      return so_far;
    });
  }
  const Operand wide = in_whole_words(x);
  const ir::Scan algorithm = {axis, combine(ir::local(0, wide.type), ir::local(1, wide.type))};
  return converted(run(graph, algorithm, {wide}, wide.type, x.shape), compute_type(x.type));
}

Expr count_leading(const Expr& extent, const std::function<Expr(const Expr&)>& holds) {
  check_length(extent);
  const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(extent.bounds().max)));
  const Expr count = ir::fold(bits, ir::number(DataType::i32, 0), [&](const Expr& i, const Expr& so_far) {
    const Expr more = so_far + ir::make(Op::shift_left, {1, ir::cast(DataType::i32, bits - 1 - i)});
    return ir::select(ir::le(more, ir::cast(DataType::i32, extent)) & holds(as_position(more - 1, extent)),
                      more, so_far);
  });
  return as_position(count, extent + 1);
}

Operand sort_order(Builder& graph, const Operand& keys, const Expr& count, bool descending) {
  check_length(keys.shape.back());
  return run(graph, ir::Sort{descending}, {in_whole_words(keys)}, DataType::i32,
             replaced(keys.shape, rank_of(keys) - 1, count));
}

Operand scatter(Builder& graph, const Operand& data, const Operand& targets, const Operand& updates,
                std::optional<Op> op) {
  check_length(targets.shape.back());
  if (!op) return run(graph, ir::Scatter(), {data, targets, updates}, data.type, data.shape);
  const Operand wide = in_whole_words(data);
  const ir::Scatter algorithm = {ir::make(*op, {ir::local(0, wide.type), ir::local(1, wide.type)})};
  return converted(run(graph, algorithm, {wide, targets, in_whole_words(updates)}, wide.type, data.shape),
                   data.type);
}

Operand unsorted(Builder& graph, const Operand& values, const Operand& order) {
  return run(graph, ir::Scatter{.has_unique_targets = true},
             {with_element(values, ir::number(values.type, 0)), order, values}, values.type, values.shape);
}

Expr sorts_before(const Expr& a, const Expr& b) {
  if (a.type() == DataType::boolean) return ~a & b;
  return is_float(a.type()) ? ir::lt(a, b) | (is_nan(b) & ~is_nan(a)) : ir::lt(a, b);
}

Expr as_position(const Expr& integer, const Expr& extent) {
  return ir::clamp(ir::cast(DataType::index, integer), 0, extent - 1);
}

Operand positions_of_true(Builder& graph, const Operand& mask) {
  const Expr extent = mask.shape[0];
  if (extent.is(0)) return {DataType::i32, {0}, ir::number(DataType::i32, 0)};
  check_length(extent);
  // It is held, so that a stage which gives the count keeps the positions.
  const Binding all = graph.bind(run(graph, ir::Compaction(), {mask}, DataType::i32, {extent + 1}));
  return sliced(all.tensor, 0, 1, graph.count(picked(all.tensor, 0, 0), extent));
}

Operand stacked(Builder& graph, std::vector<Operand> steps) {
  // A few at a time, since a kernel can be given only so many buffers.
  constexpr ptrdiff_t kMostParts = 8;
  for (Operand& step : steps) step = reshaped(step, inserted(step.shape, 0, 1));
  while (steps.size() > 1) {
    std::vector<Operand> groups;
    for (ptrdiff_t first = 0; first < std::ssize(steps); first += kMostParts) {
      groups.push_back(graph.concat(
          {steps.begin() + first, steps.begin() + std::min(first + kMostParts, std::ssize(steps))}, 0));
    }
    steps = std::move(groups);
  }
  return steps.at(0);
}

void check_steps(const Builder& graph, const Expr& extent) {
  if (extent.bounds().max > kMaxSteps) {
    fail(Fault::unsupported, "a sequence of {} is above the limit of {} steps", graph.text(extent),
         kMaxSteps);
  }
}

int64_t unrolled_steps(const Builder& graph, const Expr& extent) {
  check_steps(graph, extent);
  return extent.bounds().max;
}

}  // namespace nnpass::ops
