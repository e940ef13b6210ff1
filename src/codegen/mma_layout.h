// Where the elements of a 16x16 fragment lie in a subgroup of 32 threads, on a target that has the layout of
// PTX's mma.m16n8k16. Four neighbouring lanes, a quad, share each row.
//
// A line is a row of the left factor, or a column of the right one.
#pragma once

#include "ir/expr.h"

namespace nnpass::codegen::mma {

inline constexpr int kSide = 16;
inline constexpr int kLanes = 32;
inline constexpr int kQuad = 4;
/// What a lane holds of an accumulator, and of a factor.
inline constexpr int kSums = 8;
inline constexpr int kWords = 4;

/// `word` counts a lane's words of a factor, or its pairs of sums. So an accumulator's sums, packed in their
/// order, are the left factor of a next product. `Index` is int or ir::Expr.
template <class Index>
Index line_of(const Index& lane, const Index& word) {
  return lane / kQuad + word % 2 * 8;
}

/// The K of a word's low half, or the column of a pair's first sum.
template <class Index>
Index place_of(const Index& lane, const Index& word) {
  return word / 2 * 8 + lane % kQuad * 2;
}

inline ir::Expr row_of_sum(const ir::Expr& lane, int sum) { return line_of<ir::Expr>(lane, sum / 2); }
inline ir::Expr column_of_sum(const ir::Expr& lane, int sum) {
  return place_of<ir::Expr>(lane, sum / 2) + sum % 2;
}

/// The output channel to pack into a column, so that a lane's sums of one row come in runs of that many
/// consecutive channels: 2, 4 or 8. The columns must be a multiple of four runs.
inline ir::Expr channel_of_column(const ir::Expr& column, int run) {
  const int span = kQuad * run;
  return column / span * span + column % 8 / 2 * run + column % span / 8 * 2 + column % 2;
}

}  // namespace nnpass::codegen::mma
