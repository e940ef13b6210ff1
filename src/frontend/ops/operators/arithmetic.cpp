// Operators of several tensors, element by element, with broadcasting.
#include <cmath>

#include "frontend/ops/functions.h"
#include "frontend/ops/operator.h"
#include "frontend/ops/small_floats.h"

namespace nnpass::ops {
namespace {

/// Combines the inputs from left to right. They have one type, which the result keeps unless it is bool.
Operand combined(Call& call, const std::function<Expr(const Expr&, const Expr&)>& combine) {
  constexpr int kMostInOneNode = 16;
  Operand so_far = call.input(0);
  for (int i = 1; i < call.input_count(); ++i) {
    if (i % kMostInOneNode == 0) so_far = call.graph.store(widened(so_far));
    const Operand& next = call.input_like(i);
    const Shape shape = call.graph.common_shape(so_far.shape, next.shape);
    const Expr element = combine(stretched(so_far, shape).element, stretched(next, shape).element);
    so_far = {element.type() == DataType::boolean ? DataType::boolean : next.type, shape, element};
  }
  return so_far;
}

void pairwise(Call& call, Expr (*combine)(const Expr&, const Expr&)) { call.output(combined(call, combine)); }

template <Op op>
void pairwise(Call& call) {
  pairwise(call, [](const Expr& a, const Expr& b) { return ir::make(op, {a, b}); });
}

void mean_of_inputs(Call& call) {
  const Operand sum = combined(call, std::plus<>());
  call.output(with_element(sum, sum.element / call.input_count()));
}

void modulo(Call& call) {
  call.output(combined(call, [&](const Expr& a, const Expr& b) {
    Expr rest = a % b;
    if (call.flag("fmod") || is_unsigned_integer(a.type())) return rest;
    const Expr floored = ir::select(ir::ne(rest, 0) & (ir::lt(rest, 0) ^ ir::lt(b, 0)), rest + b, rest);
    return is_float(a.type())
               ? ir::select(ir::eq(rest, 0), ir::select(ir::lt(b, 0), like(a, -0.0), 0), floored)
               : floored;
  }));
}

void bit_shift(Call& call) {
  require(call.has("direction"), "the attribute direction is missing");
  const Op op = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Op::shift_left : Op::shift_right;
  call.output(combined(call, [&](const Expr& a, const Expr& b) { return ir::make(op, {a, b}); }));
}

void raise(Call& call) {
  require(call.input(1).type != DataType::boolean, "the exponent must be a number");
  const Shape shape = call.graph.common_shape(call.input(0).shape, call.input(1).shape);
  const Operand base = stretched(call.input(0), shape);
  call.output(with_element(base, power(base.element, stretched(call.input(1), shape).element)));
}

void where(Call& call) {
  const Shape choices = call.graph.common_shape(call.input(1).shape, call.input_like(2, 1).shape);
  const Shape shape = call.graph.common_shape(call.input(0).shape, choices);
  const auto element = [&](int i) {
    return call.graph.broadcast_to(call.input(i), shape, "an input").element;
  };
  call.output({call.input(1).type, shape, ir::select(element(0), element(1), element(2))});
}

void clip(Call& call) {
  const Operand& x = call.input(0);
  Expr y = x.element;
  const auto limit = [&](Op op, int input, const std::string& attribute) {
    if (call.has(attribute)) y = ir::make(op, {y, like(y, call.real(attribute))});
    if (!call.has_input(input)) return;
    call.input_like(input);
    y = ir::make(op, {y, call.scalar(input)});
  };
  limit(Op::max, 1, "min");
  limit(Op::min, 2, "max");
  call.output(with_element(x, y));
}

void prelu(Call& call) {
  const Operand& x = call.input(0);
  call.output(with_element(
      x, leaky_relu(x.element, call.graph.broadcast_to(call.input_like(1), x.shape, "the slope").element)));
}

void invert(Call& call) { call.output(with_element(call.input(0), ~call.input(0).element)); }

void test_infinite(Call& call) {
  const Expr& x = call.input(0).element;
  const Expr positive = ir::boolean(call.flag("detect_positive", true)) & ir::eq(x, like(x, INFINITY));
  const Expr negative = ir::boolean(call.flag("detect_negative", true)) & ir::eq(x, like(x, -INFINITY));
  call.output({DataType::boolean, call.input(0).shape, positive | negative});
}

void test_nan(Call& call) {
  call.output({DataType::boolean, call.input(0).shape, is_nan(call.input(0).element)});
}

void cast_to(Call& call, ElementType to) {
  const Operand x = decoded(call.input(0), call.binding(0).small_float);
  if (to.small_float != SmallFloat::none) {
    const Expr bits =
        encoded(ir::cast(DataType::f32, x.element), to.small_float, call.flag("saturate", true));
    return call.output_as(to, {to.type, x.shape, bits});
  }
  if (!to.four_bit) return call.output(converted(x, to.type));
  const Expr low_bits = ir::cast(DataType::i32, x.element) & 15;
  const Expr value = to.type == DataType::i8 ? (low_bits ^ 8) - 8 : low_bits;
  call.output(0, {to.type, x.shape, ir::cast(to.type, value)}, true);
}

void reinterpret(Call& call) {
  const Operand& x = call.input(0);
  const ElementType to = call.type("to");
  require(byte_size(to.type) == byte_size(x.type) && to.four_bit == call.binding(0).four_bit,
          "{} and {} differ in size", to_string(x.type), to_string(to.type));
  if (to.type == x.type) return call.output(0, x, to.four_bit);
  if (to.four_bit) return cast_to(call, to);
  if (x.type == DataType::boolean || to.type == DataType::boolean) return call.output(converted(x, to.type));
  if (x.type != compute_type(x.type) || to.type != compute_type(to.type)) {
    fail(Fault::unsupported, "the bits of 16-bit floats cannot be reinterpreted");
  }
  call.output({to.type, x.shape, ir::bitcast(to.type, x.element)});
}

}  // namespace

Operators arithmetic_operators() {
  using enum Types;
  return {
      {"Add", 2, 2, numbers, "", pairwise<Op::add>},
      {"Sub", 2, 2, numbers, "", pairwise<Op::sub>},
      {"Mul", 2, 2, numbers, "", pairwise<Op::mul>},
      {"Div", 2, 2, numbers, "", pairwise<Op::div>, "An integer divided by zero gives zero."},
      {"Mod", 2, 2, numbers, "fmod", modulo},
      {"Pow", 2, 2, numbers, "", raise},
      {"Sum", 1, kMany, numbers, "", pairwise<Op::add>},
      {"Mean", 1, kMany, floats, "", mean_of_inputs},
      {"Min", 1, kMany, numbers, "", pairwise<Op::min>},
      {"Max", 1, kMany, numbers, "", pairwise<Op::max>},
      {"Clip", 1, 3, numbers, "max min", clip},
      {"PRelu", 2, 2, numbers, "", prelu},
      {"Equal", 2, 2, any, "", pairwise<Op::eq>},
      {"Less", 2, 2, numbers, "", pairwise<Op::lt>},
      {"LessOrEqual", 2, 2, numbers, "", pairwise<Op::le>},
      {"Greater", 2, 2, numbers, "", [](Call& call) { pairwise(call, ir::gt); }},
      {"GreaterOrEqual", 2, 2, numbers, "", [](Call& call) { pairwise(call, ir::ge); }},
      {"IsInf", 1, 1, floats, "detect_negative detect_positive", test_infinite},
      {"IsNaN", 1, 1, floats, "", test_nan},
      {"Where", 3, 3, booleans, "", where},
      {"And", 2, 2, booleans, "", pairwise<Op::bit_and>},
      {"Or", 2, 2, booleans, "", pairwise<Op::bit_or>},
      {"Xor", 2, 2, booleans, "", pairwise<Op::bit_xor>},
      {"Not", 1, 1, booleans, "", invert},
      {"BitwiseAnd", 2, 2, integers, "", pairwise<Op::bit_and>},
      {"BitwiseOr", 2, 2, integers, "", pairwise<Op::bit_or>},
      {"BitwiseXor", 2, 2, integers, "", pairwise<Op::bit_xor>},
      {"BitwiseNot", 1, 1, integers, "", invert},
      {"BitShift", 2, 2, integers, "direction", bit_shift},
      {"Cast", 1, 1, any, "round_mode saturate to", [](Call& call) { cast_to(call, call.type("to")); }},
      {"CastLike", 2, 2, any, "round_mode saturate",
       [](Call& call) { cast_to(call, call.binding(1).element_type()); }},
      {"BitCast", 1, 1, any, "to", reinterpret, "Not to or from 16-bit floats."},
  };
}

}  // namespace nnpass::ops
