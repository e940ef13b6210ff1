// Operators that read at positions given by data. A position out of range fails the run, and reads zero.
#include "frontend/ops/algebra.h"
#include "frontend/ops/functions.h"
#include "frontend/ops/operator.h"

namespace nnpass::ops {
namespace {

void gather(Call& call) {
  const Operand& x = call.input(0);
  const Operand indices = call.graph.simplified_indices(call.indices(1));
  call.output_as(call.binding(0).element_type(), gathered(call.graph, x, call.axis(rank_of(x), 0), indices));
}

void gather_elements(Call& call) {
  const Operand& x = call.input(0);
  call.input(1, rank_of(x));
  const Operand& indices = call.indices(1);
  const int axis = call.axis(rank_of(x), 0);
  for (int i = 0; i < rank_of(x); ++i) {
    if (i == axis) continue;
    call.graph.expect(ir::le(indices.shape[i], x.shape[i]), [&] {
      return fmt::format("indices of {} do not fit data of {}", call.graph.text(indices.shape),
                         call.graph.text(x.shape));
    });
  }
  call.graph.expect_positions(indices, x.shape[axis]);
  const Expr position = position_in(x.shape[axis], indices.element);
  const Expr element = x.at(replaced(ir::axes(indices.shape), axis, position));
  call.output({x.type, indices.shape, ir::guarded(ir::inside(position, x.shape[axis]), element)});
}

void gather_nd(Call& call) {
  const Operand& x = call.input(0);
  call.input_of_rank_from(1, 1);
  const Operand& indices = call.indices(1);
  const int64_t batch = call.integer("batch_dims", 0);
  const int64_t depth = indices.shape.back().as_int().value_or(-1);
  const int outer = rank_of(indices) - 1;
  require(0 <= batch && batch <= outer && 0 <= depth && batch + depth <= rank_of(x),
          "indices of {} with batch_dims {} do not fit data of {}", call.graph.text(indices.shape), batch,
          call.graph.text(x.shape));
  for (int64_t i = 0; i < batch; ++i) call.graph.same(x.shape[i], indices.shape[i], "the batch sizes");
  for (int64_t i = 0; i < depth; ++i)
    call.graph.expect_positions(picked(indices, outer, i), x.shape[batch + i]);
  const Shape shape = joined(part_of(indices.shape, 0, outer), part_of(x.shape, batch + depth));
  call.output(tabulate(x.type, shape, [&](const Index& at) {
    Index source = part_of(at, 0, batch);
    Expr is_inside = ir::boolean(true);
    for (int64_t i = 0; i < depth; ++i) {
      source.push_back(position_in(x.shape[batch + i], indices.at(joined(part_of(at, 0, outer), {i}))));
      is_inside = is_inside & ir::inside(source.back(), x.shape[batch + i]);
    }
    return ir::guarded(is_inside, x.at(joined(source, part_of(at, outer))));
  }));
}

void one_hot(Call& call) {
  const Operand indices = converted(call.input(0), DataType::i64);
  call.scalar(1);
  const Expr depth =
      call.graph.as_size(call.graph.elements(converted(call.input(1), DataType::i64), "the depth")[0]);
  const Operand values = call.graph.shaped(call.input(2), {2}, "the values");
  const int axis = call.axis(rank_of(indices) + 1, -1);
  call.output(tabulate(values.type, inserted(indices.shape, axis, depth), [&](const Index& at) {
    const Expr index = indices.at(erased(at, axis));
    const Expr hot = call.opset < 11 ? ir::eq(index, ir::cast(DataType::i64, at[axis]))
                                     : ir::eq(position_in(depth, index), at[axis]);
    return ir::select(hot, values.at({1}), values.at({0}));
  }));
}

void reverse_sequence(Call& call) {
  const Operand& x = call.input_of_rank_from(0, 2);
  const Integers axes = checked_axes({call.integer("batch_axis", 1), call.integer("time_axis", 0)}, 2);
  const auto time = static_cast<int>(axes[1]);
  const Operand lengths = call.graph.shaped(call.indices(1), {x.shape[axes[0]]}, "sequence_lens");
  call.graph.expect_indices(lengths, 0, x.shape[time], "the length");
  call.output(tabulate(x.type, x.shape, [&](const Index& at) {
    const Expr length = ir::clamp(ir::cast(DataType::index, lengths.at({at[axes[0]]})), 0, x.shape[time]);
    return x.at(replaced(at, time, ir::select(ir::lt(at[time], length), length - 1 - at[time], at[time])));
  }));
}

}  // namespace

Operators gather_operators() {
  using enum Types;
  return {
      {"Gather", 2, 2, any, "axis", gather},
      {"GatherElements", 2, 2, any, "axis", gather_elements},
      {"GatherND", 2, 2, any, "batch_dims", gather_nd},
      {"OneHot", 3, 3, numbers, "axis", one_hot},
      {"ReverseSequence", 2, 2, any, "batch_axis time_axis", reverse_sequence},
  };
}

}  // namespace nnpass::ops
