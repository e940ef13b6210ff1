// Each element of the result looks for the updates that are aimed at it, so nothing writes at a position
// that depends on data. An update that is out of range fails the run, and is dropped.
#include <algorithm>
#include <numeric>

#include "frontend/ops/functions.h"
#include "frontend/ops/limits.h"
#include "frontend/ops/operator.h"
#include "frontend/ops/ordering.h"
#include "frontend/ops/size_math.h"
#include "frontend/ops/window.h"
#include "ir/inverse.h"

namespace nnpass::ops {
namespace {

/// `data` is (rows..., position, rest...), `targets` is (rows..., update) in int32, and `updates` is
/// (rows..., update, rest...). With no `combine`, the last update replaces the element.
struct Scatter {
  Operand data;
  Operand targets;
  Operand updates;
  Combine combine;

  int axis() const { return rank_of(targets) - 1; }
  Expr count() const { return targets.shape.back(); }

  Operand by_trying_each() const {
    return tabulate(data.type, data.shape, [&](const Index& at) {
      return ir::fold(count(), data.element, [&](const Expr& i, const Expr& so_far) {
        const Expr update = updates.at(replaced(at, axis(), i));
        const Expr is_here =
            ir::eq(targets.at(joined(part_of(at, 0, axis()), {i})), ir::cast(DataType::i32, at[axis()]));
        return ir::select(is_here, combine ? combine(so_far, update) : update, so_far);
      });
    });
  }

  Expr in_row(const Operand& x, const Index& at, const Expr& i) const {
    return x.at(joined(part_of(at, 0, axis()), {i}));
  }

  /// Both are int32.
  struct Order {
    Operand updates;  ///< (rows..., update): by their targets.
    Operand last;     ///< (rows..., position): the place in that order of its last update, or -1.
  };

  /// Folding the device's merge sort would take a hundred times as long.
  std::optional<Order> order_of_constants(Builder& graph) const {
    const auto sizes = ir::fixed_sizes(part_of(data.shape, 0, axis() + 1));
    const int64_t positions = sizes ? ir::element_count(ir::to_shape(*sizes)).bounds().max : 0;
    const auto content =
        0 < positions && positions <= kMaxFoldedElements ? graph.content(targets) : std::nullopt;
    if (!sizes || !content) return std::nullopt;
    const Bytes order = Bytes::allocate(content->size());
    const Bytes last = Bytes::allocate(positions * sizeof(int32_t));
    std::ranges::fill(last.as<int32_t>(), -1);
    const int64_t length = count().bounds().max;
    const int64_t extent = sizes->back();
    for (int64_t row = 0; row < positions / extent; ++row) {
      const auto aims = content->as<const int32_t>().subspan(row * length, length);
      const auto sorted = order.as<int32_t>().subspan(row * length, length);
      std::iota(sorted.begin(), sorted.end(), 0);
      std::ranges::stable_sort(sorted, {}, [&](int32_t update) { return aims[update]; });
      for (int32_t place = 0; place < length; ++place) {
        const int32_t target = aims[sorted[place]];
        if (0 <= target && target < extent) last.as<int32_t>()[row * extent + target] = place;
      }
    }
    return Order{graph.constant({DataType::i32, ir::largest_sizes(targets.shape), order}),
                 graph.constant({DataType::i32, *sizes, last})};
  }

  Operand by_sorting(Builder& graph) const {
    const Shape rows = part_of(targets.shape, 0, axis());
    const std::optional<Order> known = order_of_constants(graph);
    const Operand order =
        known
            ? known->updates
            : sort_order(graph, rows, count(), count(), [&](const Index& row, const Expr& a, const Expr& b) {
                return ir::lt(in_row(targets, row, a), in_row(targets, row, b));
              });
    const auto in_order = [&](const Operand& x) {
      return tabulate(x.type, x.shape, [&](const Index& at) {
        return x.at(replaced(at, axis(), as_position(in_row(order, at, at[axis()]), count())));
      });
    };
    const Operand sorted = graph.store(in_order(targets));
    Operand totals = in_order(updates);
    if (combine) {
      totals = scan(graph, graph.store(totals), axis(), combine, [&](const Index& at, const Expr& earlier) {
        return ir::eq(in_row(sorted, at, earlier), in_row(sorted, at, at[axis()]));
      });
    }
    const Operand last =
        known ? known->last
              : graph.store(tabulate(DataType::i32, part_of(data.shape, 0, axis() + 1), [&](const Index& at) {
                  const Expr here = ir::cast(DataType::i32, at[axis()]);
                  const Expr found =
                      count_leading(count(),
                                    [&](const Expr& i) { return ir::le(in_row(sorted, at, i), here); }) -
                      1;
                  return ir::select(ir::eq(in_row(sorted, at, ir::max(found, 0)), here),
                                    ir::cast(DataType::i32, found), -1);
                }));
    return tabulate(data.type, data.shape, [&](const Index& at) {
      const Expr found = in_row(last, at, at[axis()]);
      const Expr total = totals.at(replaced(at, axis(), as_position(found, count())));
      return ir::select(ir::le(0, found), combine ? combine(data.element, total) : total, data.element);
    });
  }

  Operand lower(Builder& graph) {
    constexpr int64_t kMostTried = 32;
    if (data.shape[axis()].bounds().max >= INT32_MAX)
      fail(Fault::unsupported, "it cannot scatter to 2^31 or more positions");
    if (count().bounds().max <= kMostTried) return by_trying_each();
    if (count().bounds().min == 0) add_idle_update();
    targets = graph.store(targets);
    return by_sorting(graph);
  }

  /// A search needs something to look at.
  void add_idle_update() {
    const Expr given = count();
    for (Operand* x : {&targets, &updates}) {
      *x = tabulate(x->type, replaced(x->shape, axis(), given + 1),
                    [&](const Index& at) { return ir::guarded(ir::lt(at[axis()], given), x->at(at), -1); });
    }
  }
};

Operand scattered_mean(Builder& graph, const Operand& data, const Operand& targets, const Operand& updates) {
  require(data.type != DataType::boolean, "bool has no mean");
  DataType wide = byte_size(data.type) < 4 ? DataType::i32 : DataType::i64;
  if (is_float(data.type) || data.type == DataType::u64) wide = compute_type(data.type);
  const auto sum = [&](const Operand& first, const Operand& others) {
    return graph.store(Scatter{first, targets, others, std::plus<>()}.lower(graph)).element;
  };
  const Expr one = ir::number(wide, 1);
  const Expr total = sum(converted(data, wide), converted(updates, wide));
  const Expr count = sum({wide, data.shape, one}, {wide, updates.shape, one});
  Expr mean = total / count;
  if (is_signed_integer(wide)) mean = ir::select(ir::lt(total % count, 0), mean - 1, mean);
  return with_element(data, ir::cast(compute_type(data.type), mean));
}

std::string scatter_reduction(const Call& call) {
  return call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
}

/// For any reduction but the mean.
Combine scatter_combiner(const Call& call) {
  const std::string name = scatter_reduction(call);
  if (name == "none") return {};
  Op op = name == "add" ? Op::add : name == "mul" ? Op::mul : name == "max" ? Op::max : Op::min;
  if (call.input(0).type == DataType::boolean) op = op == Op::add || op == Op::max ? Op::bit_or : Op::bit_and;
  return [op](const Expr& a, const Expr& b) { return ir::make(op, {a, b}); };
}

Operand scattered(const Call& call, const Operand& data, const Operand& targets, const Operand& updates) {
  if (scatter_reduction(call) == "mean") return scattered_mean(call.graph, data, targets, updates);
  return Scatter{data, targets, updates, scatter_combiner(call)}.lower(call.graph);
}

/// The same as `position_in`, but with no clamp to hide the form of an index that cannot be negative.
Expr slice_position(const Expr& extent, const Expr& integer) {
  const Expr index = integer.has_load() ? Expr(-1) : as_index(integer);
  return index.bounds().min >= 0 ? index : position_in(extent, integer);
}

/// An assignment to a slice, if `target`, which is where each update goes, can be inverted.
std::optional<Operand> assigned(const Call& call, const Operand& data, const Index& target,
                                const Operand& updates) {
  if (scatter_reduction(call) == "mean") return std::nullopt;
  const auto inverse = ir::invert(target, updates.shape, data.shape, ir::axes(data.shape));
  if (!inverse) return std::nullopt;
  const Expr is_assigned = inverse->exists & ir::inside(inverse->point, updates.shape);
  const Expr update = ir::guarded(is_assigned, updates.at(inverse->point));
  const Combine combine = scatter_combiner(call);
  if (combine)
    return with_element(data, ir::select(is_assigned, combine(data.element, update), data.element));
  return with_element(data, ir::guarded(is_assigned, updates.at(inverse->point), data.element));
}

void scatter_elements(Call& call) {
  const int rank = rank_of(call.input(0));
  const int axis = call.axis(rank, 0);
  const int last = rank - 1;
  call.input(1, rank);
  const Operand data = with_axis_moved(call.input(0), axis, last);
  const Operand given = call.graph.simplified_indices(call.indices(1));
  const Operand indices = with_axis_moved(given, axis, last);
  const Operand updates =
      with_axis_moved(call.graph.shaped(call.input_like(2), given.shape, "the updates"), axis, last);
  for (int i = 0; i < last; ++i) {
    call.graph.expect(ir::le(indices.shape[i], data.shape[i]),
                      [] { return "the indices have more rows than the data"; });
  }
  call.graph.expect_positions(given, data.shape[last]);
  const Index target =
      replaced(ir::axes(indices.shape), last, slice_position(data.shape[last], indices.element));
  if (const auto y = assigned(call, data, target, updates))
    return call.output(with_axis_moved(*y, last, axis));
  const auto in_every_row = [&](const Operand& x, const Expr& filler) {
    return tabulate(x.type, replaced(data.shape, last, x.shape[last]),
                    [&](const Index& at) { return ir::guarded(ir::inside(at, x.shape), x.at(at), filler); });
  };
  const Operand targets = {DataType::i32, indices.shape,
                           ir::cast(DataType::i32, position_in(data.shape[last], indices.element))};
  call.output(with_axis_moved(scattered(call, data, in_every_row(targets, -1), in_every_row(updates, 0)),
                              last, axis));
}

void scatter_nd(Call& call) {
  const Operand& data = call.input(0);
  call.input_of_rank_from(1, 1);
  const Operand& indices = call.indices(1);
  const int64_t depth = indices.shape.back().as_int().value_or(-1);
  require(0 <= depth && depth <= rank_of(data), "indices of {} do not fit data of {}",
          call.graph.text(indices.shape), call.graph.text(data.shape));
  const Shape places = part_of(data.shape, 0, depth);
  const Shape rest = part_of(data.shape, depth);
  const Shape list = erased(indices.shape, rank_of(indices) - 1);
  const Operand updates = call.graph.shaped(call.input_like(2), joined(list, rest), "the updates");
  Index place;
  for (int64_t i = 0; i < depth; ++i) {
    const Operand coordinate = call.graph.simplified_indices(picked(indices, rank_of(indices) - 1, i));
    call.graph.expect_positions(coordinate, places[i]);
    place.push_back(slice_position(places[i], coordinate.element));
  }
  if (const auto y = assigned(call, data, joined(place, ir::axes(rest, rank_of(indices) - 1)), updates))
    return call.output(*y);
  const Operand targets = {
      DataType::i32, list,
      ir::cast(DataType::i32, ir::select(ir::inside(place, places), ir::ravel(place, places), -1))};
  const Expr count = ir::element_count(list);
  const Operand y = scattered(call, reshaped(data, inserted(rest, 0, ir::element_count(places))),
                              reshaped(targets, {count}), reshaped(updates, inserted(rest, 0, count)));
  call.output(reshaped(y, data.shape));
}

void max_unpool(Call& call) {
  const Operand& x = call.input_of_rank_from(0, 3);
  const Window window =
      Window::from_attributes(call, window_attribute(call, "kernel_shape", x.shape.size() - 2, 1));
  Shape shape = x.shape;
  for (int i = 0; i < window.rank(); ++i) {
    shape[i + 2] = (shape[i + 2] - 1) * window.strides[i] + window.taps[i] - window.pads_before[i] -
                   window.pads_after[i];
  }
  if (call.has_input(2)) shape = call.sizes(2);
  require(shape.size() == x.shape.size(), "output_shape must have {} entries", x.shape.size());
  call.graph.check_shape(shape);
  const Expr size = ir::element_count(shape);
  call.graph.expect_indices(call.indices(1), 0, size - 1);
  const Shape list = {ir::element_count(x.shape)};
  const Expr target = ir::cast(
      DataType::index, reshaped(call.graph.shaped(call.indices(1), x.shape, "the indices"), list).element);
  Scatter scatter = {{x.type, {size}, ir::number(x.type, 0)},
                     {DataType::i32, list, ir::cast(DataType::i32, ir::clamp(target, -1, size))},
                     reshaped(x, list)};
  call.output(reshaped(scatter.lower(call.graph), shape));
}

void tensor_scatter(Call& call) {
  const Operand& cache = call.input(0);
  const int axis = call.axis(rank_of(cache), -2);
  require(axis > 0, "axis 0 is the batch");
  const Expr count = call.input(1, rank_of(cache)).shape[axis];
  const Expr extent = cache.shape[axis];
  const Operand update =
      call.graph.shaped(call.input_like(1), replaced(cache.shape, axis, count), "the update");
  const bool wraps = call.choice("mode", {"linear", "circular"}) == "circular";
  if (call.has_input(2))
    call.graph.expect_indices(call.indices(2), 0, wraps ? Expr(kMaxElements) : extent - count,
                              "the write index");
  call.output(tabulate(cache.type, cache.shape, [&](const Index& at) {
    Expr start = 0;
    if (call.has_input(2))
      start = ir::cast(DataType::index,
                       call.graph.shaped(call.indices(2), {cache.shape[0]}, "write_indices").at({at[0]}));
    const Expr step =
        wraps ? (at[axis] - start % extent) % extent : at[axis] - ir::clamp(start, -count, extent);
    return ir::guarded(ir::inside(step, count), update.at(replaced(at, axis, step)), cache.element);
  }));
}

}  // namespace

Operators scatter_operators() {
  using enum Types;
  return {
      {"Scatter", 3, 3, any, "axis", scatter_elements},
      {"ScatterElements", 3, 3, any, "axis reduction", scatter_elements},
      {"ScatterND", 3, 3, any, "reduction", scatter_nd},
      {"MaxUnpool", 2, 3, floats, "kernel_shape pads strides", max_unpool},
      {"TensorScatter", 2, 3, any, "axis mode", tensor_scatter},
  };
}

}  // namespace nnpass::ops
