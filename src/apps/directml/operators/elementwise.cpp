// Operators whose inputs all have the output's sizes: a caller broadcasts with strides of 0.
#include <cmath>
#include <numbers>

#include "apps/directml/operators/float64.h"
#include "apps/directml/operators/table.h"

namespace nnpass::directml {
namespace {

using ir::Op;
using ops::like;
using Elements = const std::vector<Expr>&;

void element_by_element(Node& node) {
  const Shape shape = node.shape();
  Operands inputs;
  for (const Slot& slot : node.description.inputs)
    inputs.emplace_back(node.shaped(slot.field.substr(0, slot.field.rfind("Tensor")), shape));
  if (node.has("ScaleBias")) {
    require(!node.tensor("Input").is_float64, "with FLOAT64, ScaleBias must be NULL");
    const std::vector<double>& pair = node.reals("ScaleBias", 2);
    const Expr x = ir::cast(DataType::f32, inputs[0]->element);
    inputs[0]->element = ir::cast(compute_type(inputs[0]->type), x * like(x, pair[0]) + like(x, pair[1]));
  }

  const Rule& rule = rule_for(node.description);
  Operand y = {node.type(), shape};
  if (rule.formula != nullptr) {
    std::vector<Expr> elements;
    for (const std::optional<Operand>& input : inputs) elements.push_back(input->element);
    y.element = ir::cast(compute_type(y.type), rule.formula(node, elements));
  } else {
    Attributes attributes;
    for (const auto& [field, name] : {std::pair("Alpha", "alpha"),
                                      {"Beta", "beta"},
                                      {"Gamma", "gamma"},
                                      {"SigmoidInputScale", "alpha"},
                                      {"Threshold", "lambd"},
                                      {"Bias", "bias"}}) {
      if (node.has(field)) attributes[name] = static_cast<float>(node.real(field));
    }
    y = node.onnx(rule.onnx, inputs, attributes);
  }
  node.output(node.activated(y));
}

/// For an operator whose result is true or false, or a small count.
void predicate(Node& node) {
  require(node.type() == DataType::u8 || node.type() == DataType::u32,
          "OutputTensor's DataType must be UINT8 or UINT32");
  require(!node.has("B") || node.type("B") == node.type("A"), "BTensor's DataType must be that of ATensor");
  element_by_element(node);
}

Expr clipped(const Node& node, Elements x) {
  return ir::max(ir::min(x[0], node.constant("Max", "MinMaxDataType")),
                 node.constant("Min", "MinMaxDataType"));
}

/// At either limit itself, the gradient is zero.
Expr clip_gradient(const Node& node, Elements x) {
  const Expr passes = ir::lt(node.constant("Min", "MinMaxDataType"), x[0]) &
                      ir::lt(x[0], node.constant("Max", "MinMaxDataType"));
  return ir::select(passes, x[1], 0);
}

Expr rounded(const Node& node, Elements x) {
  const int64_t mode = node.integer("RoundingMode");
  if (mode == DML_ROUNDING_MODE_HALVES_TO_NEAREST_EVEN) return ops::round_even(x[0]);
  const Expr size = ops::abs(x[0]);
  Expr whole = ops::floor(size);
  if (mode == DML_ROUNDING_MODE_TOWARD_INFINITY)
    whole = ir::select(ir::le(like(size, 0.5), size - whole), whole + 1, whole);
  return ir::select(ir::lt(x[0], 0), -whole, whole);
}

Expr is_infinite(const Node& node, Elements x) {
  const int64_t mode = node.integer("InfinityMode");
  return ir::eq(mode == DML_IS_INFINITY_MODE_EITHER ? ops::abs(x[0]) : x[0],
                like(x[0], mode == DML_IS_INFINITY_MODE_NEGATIVE ? -INFINITY : INFINITY));
}

Expr sign_of(const Node& /*node*/, Elements x) {
  return ir::select(ir::lt(0, x[0]), like(x[0], 1),
                    ir::select(ir::lt(x[0], 0), like(x[0], -1), like(x[0], 0)));
}

Expr angle_of(const Node& /*node*/, Elements point) {
  const Expr& y = point[0];
  const Expr& x = point[1];
  const auto is_negative = [](const Expr& z) { return ir::lt(ir::bitcast(DataType::i32, z), 0); };
  // Zeros and infinities have no quotient.
  const Expr slope =
      ir::select(ir::eq(ops::abs(y), ops::abs(x)), ir::cast(x.type(), ir::ne(x, 0)), ops::abs(y / x));
  const Expr acute = ir::make(Op::atan, {slope});
  const Expr upper = ir::select(is_negative(x), like(x, std::numbers::pi) - acute, acute);
  return ir::select(is_negative(y), -upper, upper);
}

template <Op op>
Expr on_bits(const Node& node, Elements x) {
  std::vector<Expr> bits;
  for (const Expr& element : x) bits.push_back(bits_of(element, node.type()));
  return from_bits(ir::make(op, bits), node.type());
}

Expr count_of_bits(const Node& node, Elements x) {
  const Expr bits = bits_of(x[0], node.type("Input"));
  const auto down = [](const Expr& word, int by) { return ir::make(Op::shift_right, {word, by}); };
  const auto in_word = [&](const Expr& wide) {
    const Expr word = ir::cast(DataType::u32, wide);
    const Expr pairs = word - (down(word, 1) & 0x55555555);
    const Expr nibbles = (pairs & 0x33333333) + (down(pairs, 2) & 0x33333333);
    return down(((nibbles + down(nibbles, 4)) & 0x0f0f0f0f) * 0x01010101, 24);
  };
  return byte_size(bits.type()) == 8 ? in_word(bits) + in_word(down(bits, 32)) : in_word(bits);
}

template <Op op>
Expr logical(const Node& /*node*/, Elements x) {
  std::vector<Expr> truths;
  for (const Expr& element : x) truths.push_back(ir::ne(element, 0));
  return ir::make(op, truths);
}

template <Op op>
Expr operation(const Node& /*node*/, Elements x) {
  return ir::make(op, x);
}

Expr linear(const Node& node, Elements x) {
  return x[0] * like(x[0], node.real("Alpha")) + like(x[0], node.real("Beta"));
}

Expr scaled_tanh(const Node& node, Elements x) {
  return like(x[0], node.real("Alpha")) * ops::tanh(x[0] * like(x[0], node.real("Beta")));
}

Expr steep_softplus(const Node& node, Elements x) {
  const Expr steepness = like(x[0], node.real("Steepness"));
  return ops::softplus(x[0] * steepness) / steepness;
}

Expr parametric_softplus(const Node& node, Elements x) {
  return like(x[0], node.real("Alpha")) * ops::softplus(x[0] * like(x[0], node.real("Beta")));
}

Expr hard_swish(const Node& node, Elements x) {
  return x[0] * ops::hard_sigmoid(x[0], node.real("Alpha"), node.real("Beta"));
}

Expr constant_power(const Node& node, Elements x) {
  return ops::power(x[0], ir::number(DataType::f32, node.real("Exponent")));
}

Expr unchanged(const Node& /*node*/, Elements x) { return x[0]; }
Expr mean_of_two(const Node& /*node*/, Elements x) { return (x[0] + x[1]) * like(x[0], 0.5); }
Expr squared_difference(const Node& /*node*/, Elements x) { return (x[0] - x[1]) * (x[0] - x[1]); }
Expr either(const Node& /*node*/, Elements x) { return ir::select(ir::ne(x[0], 0), x[1], x[2]); }
Expr relu_gradient(const Node& /*node*/, Elements x) { return ir::select(ir::lt(0, x[0]), x[1], 0); }
Expr at_least(const Node& node, Elements x) { return ir::max(x[0], like(x[0], node.real("Min"))); }

Expr cast_element(const Node& node, Elements x) {
  const bool widens = node.tensor("Output").is_float64;
  if (widens == node.tensor("Input").is_float64) return x[0];
  return widens ? to_float64(x[0]) : from_float64(x[0], node.type());
}

void power_of(Node& node) {
  require(node.type() == node.type("Input"), "OutputTensor's DataType must be that of InputTensor");
  element_by_element(node);
}

using Formula = decltype(Rule::formula);

Rule each(DML_OPERATOR_TYPE type, Types types, std::string_view onnx) {
  return {type, types, element_by_element, Agreement::one_type, onnx};
}
Rule each(DML_OPERATOR_TYPE type, Types types, Formula formula) {
  return {type, types, element_by_element, Agreement::one_type, {}, formula};
}
Rule test(DML_OPERATOR_TYPE type, Types types, std::string_view onnx, Formula formula = nullptr) {
  return {type, types, predicate, Agreement::mixed, onnx, formula};
}

}  // namespace

Rules elementwise_rules() {
  using enum Types;
  return {
      each(DML_OPERATOR_ELEMENT_WISE_IDENTITY, any, unchanged),
      each(DML_OPERATOR_ELEMENT_WISE_ABS, numbers, "Abs"),
      each(DML_OPERATOR_ELEMENT_WISE_NEGATE, numbers, "Neg"),
      each(DML_OPERATOR_ELEMENT_WISE_SIGN, numbers, sign_of),
      each(DML_OPERATOR_ELEMENT_WISE_CEIL, floats, "Ceil"),
      each(DML_OPERATOR_ELEMENT_WISE_FLOOR, floats, "Floor"),
      each(DML_OPERATOR_ELEMENT_WISE_ROUND, floats, rounded),
      each(DML_OPERATOR_ELEMENT_WISE_CLIP, numbers, clipped),
      each(DML_OPERATOR_ELEMENT_WISE_CLIP1, numbers, clipped),
      each(DML_OPERATOR_ELEMENT_WISE_CLIP_GRAD, numbers, clip_gradient),
      each(DML_OPERATOR_ELEMENT_WISE_CLIP_GRAD1, numbers, clip_gradient),
      each(DML_OPERATOR_ELEMENT_WISE_THRESHOLD, numbers, at_least),
      each(DML_OPERATOR_ELEMENT_WISE_RECIP, floats, "Reciprocal"),
      each(DML_OPERATOR_ELEMENT_WISE_SQRT, floats, "Sqrt"),
      each(DML_OPERATOR_ELEMENT_WISE_EXP, floats, "Exp"),
      each(DML_OPERATOR_ELEMENT_WISE_LOG, floats, "Log"),
      each(DML_OPERATOR_ELEMENT_WISE_ERF, floats, "Erf"),
      each(DML_OPERATOR_ELEMENT_WISE_SIN, floats, "Sin"),
      each(DML_OPERATOR_ELEMENT_WISE_COS, floats, "Cos"),
      each(DML_OPERATOR_ELEMENT_WISE_TAN, floats, "Tan"),
      each(DML_OPERATOR_ELEMENT_WISE_ASIN, floats, "Asin"),
      each(DML_OPERATOR_ELEMENT_WISE_ACOS, floats, "Acos"),
      each(DML_OPERATOR_ELEMENT_WISE_ATAN, floats, "Atan"),
      each(DML_OPERATOR_ELEMENT_WISE_SINH, floats, "Sinh"),
      each(DML_OPERATOR_ELEMENT_WISE_COSH, floats, "Cosh"),
      each(DML_OPERATOR_ELEMENT_WISE_TANH, floats, "Tanh"),
      each(DML_OPERATOR_ELEMENT_WISE_ASINH, floats, "Asinh"),
      each(DML_OPERATOR_ELEMENT_WISE_ACOSH, floats, "Acosh"),
      each(DML_OPERATOR_ELEMENT_WISE_ATANH, floats, "Atanh"),
      each(DML_OPERATOR_ELEMENT_WISE_CONSTANT_POW, numbers, constant_power),
      each(DML_OPERATOR_ELEMENT_WISE_ADD, numbers, "Add"),
      each(DML_OPERATOR_ELEMENT_WISE_ADD1, numbers, "Add"),
      each(DML_OPERATOR_ELEMENT_WISE_SUBTRACT, numbers, "Sub"),
      each(DML_OPERATOR_ELEMENT_WISE_MULTIPLY, numbers, "Mul"),
      each(DML_OPERATOR_ELEMENT_WISE_DIVIDE, numbers, "Div"),
      each(DML_OPERATOR_ELEMENT_WISE_MODULUS_FLOOR, numbers, "Mod"),
      each(DML_OPERATOR_ELEMENT_WISE_MODULUS_TRUNCATE, numbers, operation<Op::mod>),
      each(DML_OPERATOR_ELEMENT_WISE_MAX, numbers, "Max"),
      each(DML_OPERATOR_ELEMENT_WISE_MIN, numbers, "Min"),
      each(DML_OPERATOR_ELEMENT_WISE_MEAN, floats, mean_of_two),
      each(DML_OPERATOR_ELEMENT_WISE_DIFFERENCE_SQUARE, numbers, squared_difference),
      each(DML_OPERATOR_ELEMENT_WISE_ATAN_YX, floats, angle_of),
      each(DML_OPERATOR_ELEMENT_WISE_IF, any, either),
      each(DML_OPERATOR_ELEMENT_WISE_BIT_AND, any, on_bits<Op::bit_and>),
      each(DML_OPERATOR_ELEMENT_WISE_BIT_OR, any, on_bits<Op::bit_or>),
      each(DML_OPERATOR_ELEMENT_WISE_BIT_XOR, any, on_bits<Op::bit_xor>),
      each(DML_OPERATOR_ELEMENT_WISE_BIT_NOT, any, on_bits<Op::bit_not>),
      each(DML_OPERATOR_ELEMENT_WISE_BIT_SHIFT_LEFT, integers, operation<Op::shift_left>),
      each(DML_OPERATOR_ELEMENT_WISE_BIT_SHIFT_RIGHT, integers, operation<Op::shift_right>),
      {DML_OPERATOR_ELEMENT_WISE_POW, numbers, power_of, Agreement::mixed, "Pow"},
      {DML_OPERATOR_ELEMENT_WISE_BIT_COUNT, any, predicate, Agreement::mixed, {}, count_of_bits},
      {DML_OPERATOR_CAST, any, element_by_element, Agreement::mixed, {}, cast_element},

      test(DML_OPERATOR_ELEMENT_WISE_LOGICAL_AND, integers, {}, logical<Op::bit_and>),
      test(DML_OPERATOR_ELEMENT_WISE_LOGICAL_OR, integers, {}, logical<Op::bit_or>),
      test(DML_OPERATOR_ELEMENT_WISE_LOGICAL_XOR, integers, {}, logical<Op::bit_xor>),
      test(DML_OPERATOR_ELEMENT_WISE_LOGICAL_NOT, integers, {}, logical<Op::bit_not>),
      test(DML_OPERATOR_ELEMENT_WISE_LOGICAL_EQUALS, any, "Equal"),
      test(DML_OPERATOR_ELEMENT_WISE_LOGICAL_GREATER_THAN, any, "Greater"),
      test(DML_OPERATOR_ELEMENT_WISE_LOGICAL_GREATER_THAN_OR_EQUAL, any, "GreaterOrEqual"),
      test(DML_OPERATOR_ELEMENT_WISE_LOGICAL_LESS_THAN, any, "Less"),
      test(DML_OPERATOR_ELEMENT_WISE_LOGICAL_LESS_THAN_OR_EQUAL, any, "LessOrEqual"),
      test(DML_OPERATOR_ELEMENT_WISE_IS_NAN, floats, "IsNaN"),
      test(DML_OPERATOR_ELEMENT_WISE_IS_INFINITY, floats, {}, is_infinite),

      each(DML_OPERATOR_ACTIVATION_IDENTITY, any, unchanged),
      each(DML_OPERATOR_ACTIVATION_LINEAR, floats, linear),
      each(DML_OPERATOR_ACTIVATION_RELU, numbers, "Relu"),
      each(DML_OPERATOR_ACTIVATION_RELU_GRAD, numbers, relu_gradient),
      each(DML_OPERATOR_ACTIVATION_LEAKY_RELU, floats, "LeakyRelu"),
      each(DML_OPERATOR_ACTIVATION_PARAMETERIZED_RELU, numbers, "PRelu"),
      each(DML_OPERATOR_ACTIVATION_THRESHOLDED_RELU, floats, "ThresholdedRelu"),
      each(DML_OPERATOR_ACTIVATION_ELU, floats, "Elu"),
      each(DML_OPERATOR_ACTIVATION_SCALED_ELU, floats, "Selu"),
      each(DML_OPERATOR_ACTIVATION_CELU, floats, "Celu"),
      each(DML_OPERATOR_ACTIVATION_GELU, floats, "Gelu"),
      each(DML_OPERATOR_ACTIVATION_SIGMOID, floats, "Sigmoid"),
      each(DML_OPERATOR_ACTIVATION_HARD_SIGMOID, floats, "HardSigmoid"),
      each(DML_OPERATOR_ACTIVATION_SWISH, floats, "Swish"),
      each(DML_OPERATOR_ACTIVATION_HARD_SWISH, floats, hard_swish),
      each(DML_OPERATOR_ACTIVATION_TANH, floats, "Tanh"),
      each(DML_OPERATOR_ACTIVATION_SCALED_TANH, floats, scaled_tanh),
      each(DML_OPERATOR_ACTIVATION_SOFTPLUS, floats, steep_softplus),
      each(DML_OPERATOR_ACTIVATION_PARAMETRIC_SOFTPLUS, floats, parametric_softplus),
      each(DML_OPERATOR_ACTIVATION_SOFTSIGN, floats, "Softsign"),
      each(DML_OPERATOR_ACTIVATION_SHRINK, numbers, "Shrink"),
  };
}

}  // namespace nnpass::directml
