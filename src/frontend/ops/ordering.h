// Scans, searches, sorts and scatters. Positions along the axis concerned are int32.
#pragma once

#include <functional>
#include <optional>

#include "frontend/ops/builder.h"

namespace nnpass::ops {

using Combine = std::function<Expr(const Expr& earlier, const Expr& later)>;

/// Each element combined with all before it along the axis, in the compute type.
Operand scan(Builder& graph, const Operand& x, int axis, const Combine& combine);

/// A binary search: at how many of the positions below `extent`, which is not 0, `holds` is true.
/// It must be true up to some position and false from there on.
Expr count_leading(const Expr& extent, const std::function<Expr(const Expr& position)>& holds);

/// For each row of `keys`, the positions of its first `count` elements in order. See ir::Sort.
Operand sort_order(Builder& graph, const Operand& keys, const Expr& count, bool descending = false);

/// See ir::Scatter. `op` is add, mul, min or max; without it, the last update wins.
Operand scatter(Builder& graph, const Operand& data, const Operand& targets, const Operand& updates,
                std::optional<Op> op = {});
/// The vector that has `values[i]` at `order[i]`, where `order` is a permutation.
Operand unsorted(Builder& graph, const Operand& values, const Operand& order);

/// Ascending order with NaN last.
Expr sorts_before(const Expr& a, const Expr& b);

/// An int32 element as a position below `extent`.
Expr as_position(const Expr& integer, const Expr& extent);

/// The positions at which a vector of bool is true. Their number is a size that depends on its content.
Operand positions_of_true(Builder& graph, const Operand& mask);

/// `steps` of one shape along a new first axis.
Operand stacked(Builder& graph, std::vector<Operand> steps);
/// Refuses a recurrence over `extent` if that is above the limit.
void check_steps(const Builder& graph, const Expr& extent);
/// How often to repeat the body of a recurrence over `extent`: its largest value, within the limit.
int64_t unrolled_steps(const Builder& graph, const Expr& extent);

}  // namespace nnpass::ops
