// Running totals, sorting, and results whose size depends on data.
#include <array>
#include <cmath>

#include "frontend/ops/algebra.h"
#include "frontend/ops/functions.h"
#include "frontend/ops/operator.h"
#include "frontend/ops/ordering.h"

namespace nnpass::ops {
namespace {

Operand flattened(const Operand& x) { return reshaped(x, {ir::element_count(x.shape)}); }
Operand reversed(const Operand& x, int axis) { return sliced(x, axis, x.shape[axis] - 1, x.shape[axis], -1); }

/// The parts of `x` along an axis at the positions in a vector.
Operand taken(const Operand& x, int axis, const Operand& positions) {
  return tabulate(x.type, replaced(x.shape, axis, positions.shape[0]), [&](const Index& at) {
    return x.at(replaced(at, axis, as_position(positions.at({at[axis]}), x.shape[axis])));
  });
}

template <Op op>
void running(Call& call) {
  Operand x = call.input(0);
  call.scalar(1);
  const int axis = checked_axis(call.integers(1)[0], rank_of(x));
  if (call.flag("reverse")) x = reversed(x, axis);
  if (call.flag("exclusive")) {
    x = tabulate(x.type, x.shape, [&](const Index& at) {
      return ir::guarded(ir::lt(0, at[axis]), x.at(replaced(at, axis, at[axis] - 1)), op == Op::mul ? 1 : 0);
    });
  }
  x.element = scan(call.graph, x, axis, [](const Expr& a, const Expr& b) {
                return ir::make(op, {a, b});
              }).element;
  call.output(call.flag("reverse") ? reversed(x, axis) : x);
}

void running_log_sum_exp(Call& call) {
  const Operand& x = call.input(0);
  const auto log_add_exp = [](const Expr& a, const Expr& b) {
    return ir::max(a, b) + log1p(exp(ir::select(ir::eq(a, b), 0, -abs(a - b))));
  };
  call.output(with_element(x, scan(call.graph, x, call.axis(rank_of(x), 0), log_add_exp).element));
}

void top_k(Call& call) {
  const int axis = call.axis(rank_of(call.input(0)), -1);
  const int last = rank_of(call.input(0)) - 1;
  const Operand x = with_axis_moved(call.input(0), axis, last);
  const Expr extent = x.shape[last];
  const Expr k = call.has_input(1) ? call.size(1) : call.integer("k");
  call.graph.expect(ir::inside(k, extent + 1), [&] {
    return fmt::format("cannot take {} of {} elements", call.graph.text(k), call.graph.text(extent));
  });
  const bool largest = call.flag("largest", true);
  const Operand order = k.is(1) ? position_of_extreme(call.graph, x, last, true, largest, false)
                                : sort_order(call.graph, x, k, largest);
  const Expr value = x.at(replaced(ir::axes(order.shape), last, as_position(order.element, extent)));
  call.output(with_axis_moved({x.type, order.shape, value}, last, axis));
  if (call.wants(1))
    call.output(
        1, call.graph.store_positions(with_axis_moved(converted(order, DataType::i64), last, axis), extent));
}

/// The coordinates of the true elements, as (dimension, element).
Operand coordinates_of_true(Builder& graph, const Operand& mask) {
  const Operand positions = positions_of_true(graph, flattened(mask));
  return tabulate(DataType::i64, {rank_of(mask), positions.shape[0]}, [&](const Index& at) {
    const Index place =
        ir::unravel(as_position(positions.at({at[1]}), ir::element_count(mask.shape)), mask.shape);
    Expr coordinate = 0;
    for (size_t i = 0; i < place.size(); ++i) coordinate = ir::select(ir::eq(at[0], i), place[i], coordinate);
    return ir::cast(DataType::i64, coordinate);
  });
}

void non_zero(Call& call) {
  call.output(coordinates_of_true(call.graph, converted(call.input(0), DataType::boolean)));
}

void compress(Call& call) {
  const Operand x = call.has("axis") ? call.input(0) : flattened(call.input(0));
  const int axis = call.axis(rank_of(x), 0);
  const Operand mask = converted(call.input(1, 1), DataType::boolean);
  call.output(taken(
      x, axis, positions_of_true(call.graph, sliced(mask, 0, 0, ir::min(mask.shape[0], x.shape[axis])))));
}

/// A vector in ascending order, as runs of equal elements.
struct Runs {
  Runs(Builder& graph, const Operand& keys) : order(sort_order(graph, keys, keys.shape[0])) {
    const Operand sorted = taken(keys, 0, order);
    begins = graph.store(tabulate(DataType::boolean, keys.shape, [&](const Index& at) {
      return ir::eq(at[0], 0) | sorts_before(sorted.at({ir::max(at[0] - 1, 0)}), sorted.element);
    }));
    const Operand so_far = scan(graph, converted(begins, DataType::i32), 0, std::plus<>());
    ranks = unsorted(graph, with_element(so_far, so_far.element - 1), order);
  }

  Operand order;
  Operand begins;  ///< For each place of the order.
  Operand ranks;   ///< For each element, the number of its run.
};

/// One key for each row of a matrix, in the order of words. Each round joins the ranks of two neighbours.
Operand keys_of_rows(Builder& graph, Operand rows) {
  const auto entry = [&](const Expr& row, const Expr& column) {
    return ir::guarded(ir::lt(column, rows.shape[1]), rows.at({row, column}), ir::number(rows.type, 0));
  };
  while (rows.shape[1].bounds().max > 1) {
    rows = converted(reshaped(Runs(graph, flattened(rows)).ranks, rows.shape), DataType::i64);
    rows = graph.store(
        tabulate(rows.type, {rows.shape[0], ir::ceil_div(rows.shape[1], 2)}, [&](const Index& at) {
          return ir::make(Op::shift_left, {entry(at[0], 2 * at[1]), 32}) | entry(at[0], 2 * at[1] + 1);
        }));
  }
  return tabulate(rows.type, {rows.shape[0]}, [&](const Index& at) { return entry(at[0], 0); });
}

void unique(Call& call) {
  Builder& graph = call.graph;
  const Operand x = call.has("axis") ? call.input(0) : flattened(call.input(0));
  const int axis = call.axis(rank_of(x), 0);
  const Expr extent = x.shape[axis];
  const Operand rows =
      reshaped(with_axis_moved(x, axis, 0), {extent, ir::element_count(erased(x.shape, axis))});
  const Runs runs(graph, keys_of_rows(graph, rows));
  // A stage that gives the count keeps this.
  const Binding order = graph.bind(runs.order);
  const Operand starts = positions_of_true(graph, runs.begins);
  Operand firsts = graph.store(taken(order.tensor, 0, starts));
  Operand counts = tabulate(DataType::i32, starts.shape, [&](const Index& at) {
    return ir::guarded(ir::lt(at[0] + 1, starts.shape[0]), starts.at({at[0] + 1}),
                       ir::cast(DataType::i32, extent)) -
           starts.at(at);
  });
  Operand inverse = runs.ranks;
  if (!call.flag("sorted", true)) {
    const Operand as_met = sort_order(graph, firsts, firsts.shape[0]);
    const Operand places = with_element(as_met, ir::cast(DataType::i32, ir::axis(0, as_met.shape[0])));
    firsts = taken(firsts, 0, as_met);
    counts = taken(counts, 0, as_met);
    inverse = taken(unsorted(graph, places, as_met), 0, inverse);
  }
  call.output(taken(x, axis, firsts));
  call.output(1, converted(firsts, DataType::i64));
  call.output(2, converted(inverse, DataType::i64));
  call.output(3, converted(counts, DataType::i64));
}

/// As ir::Suppression takes them.
Operand low_and_high_ends(const Operand& boxes, bool are_centred) {
  return tabulate(DataType::f32, boxes.shape, [&](const Index& at) {
    const Expr p = boxes.at({at[0], at[1], at[2] % 2});
    const Expr q = boxes.at({at[0], at[1], at[2] % 2 + 2});
    const Expr is_low = ir::lt(at[2], 2);
    return are_centred ? ir::select(is_low, p - q / 2, p + q / 2)
                       : ir::select(is_low, ir::min(p, q), ir::max(p, q));
  });
}

void non_max_suppression(Call& call) {
  Builder& graph = call.graph;
  call.input_like(1);
  const Operand scores = converted(call.input(1, 3), DataType::f32);
  const Operand boxes = graph.shaped(call.input(0), {scores.shape[0], scores.shape[2], 4}, "the boxes");
  const auto is_given = [&](int i) {
    return call.has_input(i) && !ir::element_count(call.input(i).shape).is(0);
  };
  const auto setting = [&](int i, DataType type) {
    return is_given(i) ? ir::cast(type, call.scalar(i)) : ir::number(type, 0);
  };
  const Expr& score = scores.element;
  const Expr candidate = is_given(4)
                             ? ir::select(ir::lt(setting(4, DataType::f32), score), score, like(score, NAN))
                             : ir::select(is_nan(score), lowest(DataType::f32), score);
  const Operand limit = {
      DataType::i32, {}, ir::cast(DataType::i32, ir::clamp(setting(2, DataType::i64), 0, INT32_MAX))};
  const std::optional<Bytes> known_limit = graph.content(limit);
  const Shape shape = replaced(
      scores.shape, 2, ir::min(scores.shape[2], known_limit ? known_limit->as<int32_t>()[0] : INT32_MAX));
  const ir::Routine core = {
      ir::Suppression(),
      {low_and_high_ends(converted(boxes, DataType::f32), call.flag("center_point_box")),
       with_element(scores, candidate),
       {DataType::f32, {}, setting(3, DataType::f32)},
       limit}};
  // A stage that gives the count keeps this.
  const Binding held = graph.bind(graph.compute(core, {DataType::i32, shape, ir::result(0, DataType::i32)}));
  const Operand kept = flattened(held.tensor);
  const Operand places = positions_of_true(graph, {DataType::boolean, kept.shape, ir::le(0, kept.element)});
  call.output(tabulate(DataType::i64, {places.shape[0], 3}, [&](const Index& at) {
    const Expr place = as_position(places.at({at[0]}), kept.shape[0]);
    const Index source = ir::unravel(place, shape);
    return ir::select(ir::eq(at[1], 2), ir::cast(DataType::i64, kept.at({place})),
                      ir::cast(DataType::i64, ir::select(ir::eq(at[1], 0), source[0], source[1])));
  }));
}

}  // namespace

Operators sorting_operators() {
  using enum Types;
  constexpr std::string_view kCounted = "The size of its result depends on data.";
  return {
      {"CumSum", 2, 2, numbers, "exclusive reverse", running<Op::add>},
      {"CumProd", 2, 2, numbers, "exclusive reverse", running<Op::mul>},
      {"LogCumSumExp", 1, 1, floats, "axis", running_log_sum_exp},
      {"TopK", 1, 2, numbers, "axis k largest sorted", top_k},
      {"NonZero", 1, 1, any, "", non_zero, kCounted},
      {"Compress", 2, 2, any, "axis", compress, kCounted},
      {"Unique", 1, 1, any, "axis sorted", unique, kCounted},
      {"NonMaxSuppression", 2, 5, floats, "center_point_box", non_max_suppression, kCounted},
  };
}

}  // namespace nnpass::ops
