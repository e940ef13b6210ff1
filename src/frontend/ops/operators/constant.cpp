// Tensors that are made from attributes and sizes.
#include <algorithm>

#include "frontend/ops/functions.h"
#include "frontend/ops/operator.h"

namespace nnpass::ops {
namespace {

Operand float_list(Call& call, const Shape& shape, const std::vector<double>& values) {
  std::vector<Expr> elements;
  for (const double value : values) elements.push_back(ir::number(DataType::f32, value));
  return call.graph.list(DataType::f32, shape, elements);
}

ElementType type_of(const Tensor& tensor) { return {tensor.type, tensor.four_bit, tensor.small_float}; }

void constant(Call& call) {
  if (call.has("value_int"))
    return call.output(call.graph.list(DataType::i64, {}, {call.integer("value_int")}));
  if (call.has("value_float")) return call.output(float_list(call, {}, {call.real("value_float")}));
  if (call.has("value_ints")) {
    const Integers values = call.integers("value_ints");
    return call.output(call.graph.list(DataType::i64, {values.size()}, ir::to_shape(values)));
  }
  if (call.has("value_floats")) {
    const std::vector<double> values = call.reals("value_floats");
    return call.output(float_list(call, {values.size()}, values));
  }
  call.output_as(type_of(call.tensor("value")), call.graph.constant(call.tensor("value")));
}

void constant_of_shape(Call& call) {
  if (!call.has("value")) return call.output({DataType::f32, call.sizes(0), ir::number(DataType::f32, 0)});
  const Operand value = call.graph.constant(call.tensor("value"));
  require(ir::element_count(value.shape).is(1), "value must have one element");
  call.output_as(type_of(call.tensor("value")), {value.type, call.sizes(0), value.element});
}

void shape_of(Call& call) {
  const Shape& shape = call.input(0).shape;
  const int64_t rank = std::ssize(shape);
  const auto place = [&](int64_t i) { return std::clamp<int64_t>(i < 0 ? i + rank : i, 0, rank); };
  const int64_t start = place(call.integer("start", 0));
  const Shape part = part_of(shape, start, std::max(start, place(call.integer("end", rank))));
  call.output(call.graph.list(DataType::i64, {part.size()}, part));
}

void size_of(Call& call) {
  call.output(call.graph.list(DataType::i64, {}, {ir::element_count(call.input(0).shape)}));
}

void range(Call& call) {
  const DataType type = call.input(0).type;
  const auto known = [&](int i, std::string_view what) {
    call.input_like(i);
    call.scalar(i);
    return is_float(type) || i == 2 ? call.graph.elements(call.input(i), what)[0]
                                    : call.graph.size(call.input(i), what);
  };
  const Expr start = known(0, "the start");
  const Expr limit = known(1, "the limit");
  const Expr delta = known(2, "the step");
  call.graph.expect(ir::ne(delta, 0), [] { return "the step is zero"; });
  if (is_float(type)) {
    const Expr count = ir::max(call.graph.as_size(ir::cast(DataType::i64, ceil((limit - start) / delta))), 0);
    return call.output({type, {count}, start + ir::cast(start.type(), ir::axis(0, count)) * delta});
  }
  const Expr first = call.graph.as_size(start);
  const Expr step = call.graph.as_size(delta);
  const Expr distance = call.graph.as_size(limit) - first;
  const Expr count = ir::max(ir::ceil_div(ir::select(ir::lt(step, 0), -distance, distance), abs(step)), 0);
  call.output({type, {count}, ir::cast(type, first + ir::axis(0, count) * step)});
}

void eye_like(Call& call) {
  const Operand& x = call.input(0, 2);
  const DataType type = call.type("dtype", x.type).type;
  call.output(tabulate(type, x.shape, [&](const Index& at) {
    return ir::cast(compute_type(type), ir::eq(at[1] - at[0], call.integer("k", 0)));
  }));
}

}  // namespace

Operators constant_operators() {
  using enum Types;
  return {
      {"Constant", 0, 0, any, "value value_float value_floats value_int value_ints", constant},
      {"ConstantOfShape", 1, 1, integers, "value", constant_of_shape},
      {"Shape", 1, 1, any, "end start", shape_of},
      {"Size", 1, 1, any, "", size_of},
      {"Range", 3, 3, numbers, "stash_type", range},
      {"EyeLike", 1, 1, any, "dtype k", eye_like},
  };
}

}  // namespace nnpass::ops
