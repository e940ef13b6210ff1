#include <algorithm>
#include <utility>

#include "frontend/ops/functions.h"
#include "frontend/ops/operator.h"
#include "frontend/ops/window.h"

namespace nnpass::ops {
namespace {

/// Up to this many taps a pool is one expression, which its neighbours can take in.
constexpr int64_t kMostUnrolledTaps = 16;

struct Pool {
  explicit Pool(const Call& call) : Pool(call, call.input_of_rank_from(0, 3)) {}

  Pool(const Call& call, Operand input)
      : graph(call.graph), x(std::move(input)), picture(part_of(x.shape, 2)) {
    require(call.has("kernel_shape"), "the attribute kernel_shape is missing");
    window = Window::over(call, picture, window_attribute(call, "kernel_shape", picture.size(), 1));
    taps = ir::to_shape(window.taps);
    shape = joined(part_of(x.shape, 0, 2), window.output);
    at = ir::axes(shape);
  }

  Index source(const Index& tap) const { return window.source(part_of(at, 2), tap); }
  Index any_tap() const { return ir::axes(taps, rank_of(x)); }

  /// An element of `values` in the window, or `outside` in the padding.
  Expr element(const Operand& values, const Index& tap, const Expr& outside) const {
    const Index place = source(tap);
    return ir::guarded(ir::inside(place, picture), values.at(joined(part_of(at, 0, 2), place)), outside);
  }

  /// Combines each window of `values` by add or max.
  Operand apply(Op op, const Operand& values, const std::function<Expr(const Expr&)>& finish) const {
    const Expr outside = op == Op::max ? lowest(x.type) : ir::number(x.type, 0);
    const int64_t count = ir::element_count(taps).bounds().max;
    if (count > kMostUnrolledTaps) {
      return graph.compute(reduce_with(op, taps, element(values, any_tap(), outside)),
                           {x.type, shape, finish(ir::result(0, x.type))});
    }
    Expr so_far = element(values, ir::unravel(0, taps), outside);
    for (int64_t i = 1; i < count; ++i)
      so_far = ir::make(op, {so_far, element(values, ir::unravel(i, taps), outside)});
    return graph.store({x.type, shape, finish(so_far)});
  }

  /// The taps that lie in the picture, or in the picture and its pads.
  Expr covered(bool with_pads) const {
    const Index first = source(Index(taps.size(), 0));
    Expr count = 1;
    for (int i = 0; i < window.rank(); ++i) {
      const auto taps_before = [&](const Expr& end) {
        return ir::ceil_div(end - first[i], window.dilations[i]);
      };
      const Expr end = with_pads ? picture[i] + window.pads_after[i] : picture[i];
      count = count * (ir::min(taps_before(end), taps[i]) - (with_pads ? 0 : ir::max(taps_before(0), 0)));
    }
    return ir::max(count, 1);
  }

  Builder& graph;
  Operand x;
  Shape picture;
  Window window;
  Shape taps;
  Shape shape;
  Index at;
};

/// The position in the whole input of the first tap that holds each maximum.
Operand positions_of_maxima(const Pool& pool, const Operand& maxima, bool column_major) {
  const Expr none = highest(DataType::i32);
  const Index tap = pool.any_tap();
  const Expr value = pool.element(pool.x, tap, lowest(pool.x.type));
  const Expr is_it =
      ir::inside(pool.source(tap), pool.picture) & (ir::eq(value, maxima.element) | is_nan(value));
  const Expr number = ir::select(is_it, ir::cast(DataType::i32, ir::ravel(tap, pool.taps)), none);

  const Expr first =
      ir::clamp(ir::cast(DataType::index, ir::result(0, DataType::i32)), 0, ir::element_count(pool.taps) - 1);
  Index place = pool.source(ir::unravel(first, pool.taps));
  Shape picture = pool.picture;
  if (column_major) {
    std::ranges::reverse(place);
    std::ranges::reverse(picture);
  }
  const Expr position =
      ir::ravel(joined(part_of(pool.at, 0, 2), place), joined(part_of(pool.shape, 0, 2), picture));
  return pool.graph.compute(reduce_with(Op::min, pool.taps, number),
                            {DataType::i64, pool.shape, ir::cast(DataType::i64, position)});
}

void max_pool(Call& call) {
  const Pool pool(call);
  const Operand maxima = pool.apply(Op::max, pool.x, std::identity());
  call.output(maxima);
  if (call.wants(1)) call.output(1, positions_of_maxima(pool, maxima, call.flag("storage_order")));
}

void average_pool(Call& call) { call.output(average_pooled(call, call.input_of_rank_from(0, 3))); }

Operand powers_for_norm(const Call& call) {
  const Operand& x = call.input(0);
  return with_element(x, power(abs(x.element), like(x.element, static_cast<double>(call.positive("p", 2)))));
}

Expr root_for_norm(const Call& call, const Expr& sum) {
  return power(sum, like(sum, 1 / static_cast<double>(call.positive("p", 2))));
}

void lp_pool(Call& call) {
  call.output(Pool(call).apply(Op::add, powers_for_norm(call),
                               [&](const Expr& sum) { return root_for_norm(call, sum); }));
}

Reduction over_picture(const Call& call) {
  const Operand& x = call.input_of_rank_from(0, 2);
  return {x.shape, integers_between(2, rank_of(x))};
}

void global_average_pool(Call& call) {
  const Operand& x = call.input(0);
  const Reduction all = over_picture(call);
  call.output(
      all.apply(call.graph, Op::add, x, x.type, [&](const Expr& sum) { return sum / all.count(x.type); }));
}

void global_max_pool(Call& call) {
  call.output(over_picture(call).apply(call.graph, Op::max, call.input(0), call.input(0).type));
}

void global_lp_pool(Call& call) {
  call.output(over_picture(call).apply(call.graph, Op::add, powers_for_norm(call), call.input(0).type,
                                       [&](const Expr& sum) { return root_for_norm(call, sum); }));
}

}  // namespace

Operand average_pooled(const Call& call, const Operand& x) {
  const Pool pool(call, x);
  const Expr count = pool.covered(call.flag("count_include_pad"));
  return pool.apply(Op::add, pool.x, [&](const Expr& sum) { return sum / ir::cast(sum.type(), count); });
}

Operators pooling_operators() {
  using enum Types;
  return {
      {"MaxPool", 1, 1, numbers, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
       max_pool},
      {"AveragePool", 1, 1, floats,
       "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", average_pool},
      {"LpPool", 1, 1, floats, "auto_pad ceil_mode dilations kernel_shape p pads strides", lp_pool},
      {"GlobalMaxPool", 1, 1, floats, "", global_max_pool},
      {"GlobalAveragePool", 1, 1, floats, "", global_average_pool},
      {"GlobalLpPool", 1, 1, floats, "p", global_lp_pool},
  };
}

}  // namespace nnpass::ops
