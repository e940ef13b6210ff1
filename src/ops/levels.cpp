// Every device has fast kernels for float32, which holds a sum of up to 256 products of bytes exactly. So the
// depth is cut into runs that are no longer, and only their sums are added as integers.
#include "ops/levels.h"

#include "base/integers.h"
#include "ops/window.h"

namespace nnpass::ops {
namespace {

constexpr int64_t kLongestRun = 256;
/// Below this depth, the conversions cost more than the fast kernels save.
constexpr int64_t kShortestRun = 16;

/// A stack of matrices as float32, with the runs of the axis `depth` along a new axis before the last two.
Operand in_runs(const Operand& x, int depth, int64_t runs, int64_t length) {
  const int place = rank_of(x) - 2;
  return tabulate(
      DataType::f32, inserted(replaced(x.shape, depth, length), place, runs), [&](const Index& at) {
        Index source = erased(at, place);
        source[depth] = at[place] * length + source[depth];
        return ir::cast(DataType::f32, ir::guarded(ir::lt(source[depth], x.shape[depth]), x.at(source)));
      });
}

Operand multiply_bytes(Builder& graph, const Operand& a, const Operand& b, int64_t depth) {
  const int64_t runs = ceil_div(depth, kLongestRun);
  const int64_t length = ceil_div(depth, runs);
  const Operand sums = matmul(graph, graph.store(in_runs(a, rank_of(a) - 1, runs, length)),
                              in_runs(b, rank_of(b) - 2, runs, length), DataType::i32,
                              [](const Expr& sum, const Index&) { return ir::cast(DataType::i32, sum); });
  return Reduction(sums.shape, {rank_of(sums) - 3}, false).apply(graph, Op::add, sums);
}

}  // namespace

Levels::Levels(const Operand& x, const Expr& zero_point)
    : values{DataType::i32, x.shape,
             ir::cast(DataType::i32, x.element) - ir::cast(DataType::i32, zero_point)},
      is_byte(byte_size(x.type) == 1 && (zero_point.type() == x.type || zero_point.is(0))) {}

Operand multiply_levels(Builder& graph, const Levels& a, const Levels& b) {
  if (a.is_byte && b.is_byte && rank_of(a.values) >= 2 && rank_of(b.values) >= 2) {
    const Expr& depth = a.values.shape.back();
    if (depth == b.values.shape[rank_of(b.values) - 2] && depth.as_int() >= kShortestRun)
      return multiply_bytes(graph, a.values, b.values, depth.bounds().max);
  }
  return matmul(graph, a.values, b.values, DataType::i32);
}

Operand convolve_levels(const Call& call, const Levels& x, const Levels& weights) {
  const Integers sizes = weight_sizes(call, x.values, weights.values);
  const Shape patch = part_of(weights.values.shape, 1);
  const int64_t depth = ir::element_count(patch).bounds().max;
  if (!x.is_byte || !weights.is_byte || depth < kShortestRun || call.positive("group", 1) != 1 ||
      !x.values.shape[1].is(sizes[1])) {
    return convolve(call, x.values, weights.values, DataType::i32,
                    [](const Expr& sum, const Index&) { return sum; });
  }

  // As a matrix product of patches: a convolution may be given to Winograd's method, which is not exact.
  const Shape picture = part_of(x.values.shape, 2);
  const Window window = Window::over(call, picture, {sizes.begin() + 2, sizes.end()});
  const Shape pixels = inserted(window.output, 0, x.values.shape[0]);
  const Operand patches = tabulate(DataType::i32, joined(pixels, patch), [&](const Index& at) {
    const Index place = window.source(part_of(at, 1, pixels.size()), part_of(at, pixels.size() + 1));
    return ir::guarded(ir::inside(place, picture), x.values.at(joined({at[0], at[pixels.size()]}, place)));
  });
  const Operand sums = multiply_bytes(call.graph, reshaped(patches, {ir::element_count(pixels), depth}),
                                      transposed(reshaped(weights.values, {sizes[0], depth}), {1, 0}), depth);
  return with_axis_moved(reshaped(sums, joined(pixels, {sizes[0]})), static_cast<int>(pixels.size()), 1);
}

}  // namespace nnpass::ops
