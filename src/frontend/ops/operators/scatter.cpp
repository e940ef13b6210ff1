// Writing at positions that data gives. An update that is out of range fails the run, and is dropped.
#include <optional>

#include "frontend/ops/functions.h"
#include "frontend/ops/limits.h"
#include "frontend/ops/operator.h"
#include "frontend/ops/ordering.h"
#include "frontend/ops/size_math.h"
#include "frontend/ops/window.h"
#include "ir/inverse.h"

namespace nnpass::ops {
namespace {

Expr with_update(std::optional<Op> op, const Expr& element, const Expr& update) {
  if (!op) return update;
  if (element.type() != DataType::boolean) return ir::make(*op, {element, update});
  return *op == Op::max ? element | update : element & update;
}

/// As `scatter` has it. With few updates, each element looks for its own, which makes a Map.
Operand apply_updates(Builder& graph, const Operand& data, const Operand& targets, const Operand& updates,
                      std::optional<Op> op = {}) {
  constexpr int64_t kMostTried = 4;
  const int axis = rank_of(targets) - 1;
  const Expr count = targets.shape.back();
  if (data.shape[axis].bounds().max >= INT32_MAX)
    fail(Fault::unsupported, "it cannot scatter to 2^31 or more positions");
  if (count.bounds().max > kMostTried) return scatter(graph, data, targets, updates, op);
  return tabulate(data.type, data.shape, [&](const Index& at) {
    return ir::fold(count, data.element, [&](const Expr& i, const Expr& so_far) {
      const Expr target = targets.at(joined(part_of(at, 0, axis), {i}));
      return ir::select(ir::eq(target, ir::cast(DataType::i32, at[axis])),
                        with_update(op, so_far, updates.at(replaced(at, axis, i))), so_far);
    });
  });
}

Operand scattered_mean(Builder& graph, const Operand& data, const Operand& targets, const Operand& updates) {
  require(data.type != DataType::boolean, "bool has no mean");
  DataType wide = byte_size(data.type) < 4 ? DataType::i32 : DataType::i64;
  if (is_float(data.type) || data.type == DataType::u64) wide = compute_type(data.type);
  const auto sum = [&](const Operand& first, const Operand& others) {
    return graph.store(apply_updates(graph, first, targets, others, Op::add)).element;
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
std::optional<Op> scatter_op(const Call& call) {
  const std::string name = scatter_reduction(call);
  if (name == "none") return std::nullopt;
  const Op op = name == "add" ? Op::add : name == "mul" ? Op::mul : name == "max" ? Op::max : Op::min;
  if (call.input(0).type != DataType::boolean) return op;
  return op == Op::add || op == Op::max ? Op::max : Op::min;
}

Operand scattered(const Call& call, const Operand& data, const Operand& targets, const Operand& updates) {
  if (scatter_reduction(call) == "mean") return scattered_mean(call.graph, data, targets, updates);
  return apply_updates(call.graph, data, targets, updates, scatter_op(call));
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
  if (const auto op = scatter_op(call))
    return with_element(data, ir::select(is_assigned, with_update(op, data.element, update), data.element));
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
  const Operand targets = {DataType::i32, list, ir::cast(DataType::i32, ir::clamp(target, -1, size))};
  const Operand zeros = {x.type, {size}, ir::number(x.type, 0)};
  call.output(reshaped(apply_updates(call.graph, zeros, targets, reshaped(x, list)), shape));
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
