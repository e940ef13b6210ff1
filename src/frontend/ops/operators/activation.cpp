// Functions of one tensor, element by element, and the gated units that multiply one by another.
#include <numbers>

#include "frontend/ops/functions.h"
#include "frontend/ops/operator.h"

namespace nnpass::ops {
namespace {

template <Op op>
void each(Call& call) {
  call.output(with_element(call.input(0), ir::make(op, {call.input(0).element})));
}

template <Expr (*function)(const Expr&)>
void each(Call& call) {
  call.output(with_element(call.input(0), function(call.input(0).element)));
}

template <Expr (*function)(const Call&, const Expr&)>
void each(Call& call) {
  call.output(with_element(call.input(0), function(call, call.input(0).element)));
}

template <Expr (*function)(const Call&, const Expr&)>
void gated(Call& call) {
  const Operand& gate = call.input(0);
  const Operand value = call.graph.shaped(call.input_like(1), gate.shape, "the second input");
  call.output(with_element(gate, function(call, gate.element) * value.element));
}

Expr with_sign_of(const Expr& x, const Expr& magnitude) {
  return ir::select(ir::lt(x, 0), -magnitude, magnitude);
}

Expr relu(const Expr& x) { return ir::max(x, 0); }
Expr reciprocal(const Expr& x) { return 1 / x; }
Expr sign(const Expr& x) { return ir::select(ir::lt(0, x), 1, ir::select(ir::lt(x, 0), -1, x)); }
Expr softsign(const Expr& x) { return x / (1 + abs(x)); }
Expr hard_swish(const Expr& x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }
/// x * tanh(softplus(x)), with one exponential. Beyond 20 the factor is 1, even in float64.
Expr mish(const Expr& x) {
  const Expr e = exp(ir::min(x, 20));
  const Expr n = e * (e + 2);
  return x * (n / (n + 2));
}

Expr tangent(const Expr& x) { return sin(x) / cos(x); }
Expr arcsine(const Expr& x) { return ir::make(Op::atan, {x / sqrt((1 - x) * (1 + x))}); }
Expr arccosine(const Expr& x) { return 2 * ir::make(Op::atan, {sqrt((1 - x) / (1 + x))}); }

/// exp(x) / 2, which is finite a little further than exp(x).
Expr half_exp(const Expr& x) {
  const Expr root = exp(x * like(x, 0.5));
  return root * like(x, 0.5) * root;
}

Expr hyperbolic_cosine(const Expr& x) { return half_exp(x) + half_exp(-x); }
Expr hyperbolic_sine(const Expr& x) { return tanh(x) * hyperbolic_cosine(x); }

/// Past this, x * x + 1 is x * x, and may overflow.
Expr for_large(const Expr& x, const Expr& otherwise) {
  return ir::select(ir::lt(like(x, 1e9), x), log(x) + like(x, std::numbers::ln2), otherwise);
}

Expr area_sine(const Expr& x) {
  const Expr a = abs(x);
  return with_sign_of(x, for_large(a, log1p(a + a * a / (1 + sqrt(1 + a * a)))));
}

Expr area_cosine(const Expr& x) { return for_large(x, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))); }
Expr area_tangent(const Expr& x) { return with_sign_of(x, like(x, 0.5) * log1p(2 * abs(x) / (1 - abs(x)))); }

Expr leaky_relu_of(const Call& call, const Expr& x) {
  return leaky_relu(x, like(x, call.real("alpha", 0.01F)));
}
Expr elu_of(const Call& call, const Expr& x) { return elu(x, call.real("alpha", 1)); }
Expr swish_of(const Call& call, const Expr& x) { return x * sigmoid(like(x, call.real("alpha", 1)) * x); }
Expr gelu_of(const Call& call, const Expr& x) {
  return gelu(x, call.choice("approximate", {"none", "tanh"}) == "tanh");
}

Expr selu_of(const Call& call, const Expr& x) {
  return like(x, call.real("gamma", 1.05070102F)) * elu(x, call.real("alpha", 1.67326319F));
}

Expr celu_of(const Call& call, const Expr& x) {
  const Expr alpha = like(x, call.real("alpha", 1));
  return ir::max(x, 0) + ir::min(alpha * expm1(x / alpha), 0);
}

Expr hard_sigmoid_of(const Call& call, const Expr& x) {
  return hard_sigmoid(x, call.real("alpha", 0.2F), call.real("beta", 0.5));
}

Expr thresholded_relu_of(const Call& call, const Expr& x) {
  return ir::select(ir::lt(like(x, call.real("alpha", 1)), x), x, 0);
}

/// For the few that ONNX also allows on integers.
Expr as_float(const Expr& x) { return is_float(x.type()) ? x : ir::cast(DataType::f32, x); }
Expr error_function(const Expr& x) { return ir::cast(x.type(), ir::make(Op::erf, {as_float(x)})); }

Expr shrink_of(const Call& call, const Expr& element) {
  const Expr x = as_float(element);
  const Expr bias = like(x, call.real("bias", 0));
  const Expr lambda = like(x, call.real("lambd", 0.5));
  return ir::cast(element.type(),
                  ir::select(ir::lt(x, -lambda), x + bias, ir::select(ir::lt(lambda, x), x - bias, 0)));
}

Expr affine_of(const Call& call, const Expr& x) {
  return x * like(x, call.real("alpha", 1)) + like(x, call.real("beta", 0));
}

void image_scaler(Call& call) {
  const Operand& x = call.input(0, 4);
  std::vector<Expr> biases;
  for (const double bias : call.reals("bias")) biases.push_back(like(x.element, bias));
  Expr y = x.element * like(x.element, call.real("scale", 1));
  if (!biases.empty()) {
    const Operand list = call.graph.list(compute_type(x.type), {biases.size()}, biases);
    y = y + call.graph.shaped(list, {x.shape[1]}, "bias").at({ir::axis(1, x.shape[1])});
  }
  call.output(with_element(x, y));
}

void dropout(Call& call) {
  const bool trains = call.has_input(2) && call.reals(2) != std::vector{0.0};
  if (trains && (!call.has_input(1) || call.reals(1) != std::vector{0.0})) {
    fail(Fault::unsupported, "training mode is not supported; export the model for inference");
  }
  const Operand& x = call.input(0);
  const DataType mask = call.opset < 10 ? x.type : DataType::boolean;
  call.output(x);
  call.output(1, {mask, x.shape, ir::number(mask, 1)});
}

}  // namespace

Operators activation_operators() {
  using enum Types;
  return {
      {"Abs", 1, 1, numbers, "", each<Op::abs>},
      {"Neg", 1, 1, numbers, "", each<Op::neg>},
      {"Sign", 1, 1, numbers, "", each<sign>},
      {"Floor", 1, 1, floats, "", each<Op::floor>},
      {"Ceil", 1, 1, floats, "", each<Op::ceil>},
      {"Round", 1, 1, floats, "", each<Op::round_even>},
      {"Reciprocal", 1, 1, floats, "", each<reciprocal>},
      {"Sqrt", 1, 1, floats, "", each<Op::sqrt>},
      {"Exp", 1, 1, floats, "", each<Op::exp>},
      {"Expm1", 1, 1, floats, "", each<expm1>},
      {"Log", 1, 1, floats, "", each<Op::log>},
      {"Log1p", 1, 1, floats, "", each<log1p>},
      {"Erf", 1, 1, numbers, "", each<error_function>},
      {"Sin", 1, 1, floats, "", each<Op::sin>},
      {"Cos", 1, 1, floats, "", each<Op::cos>},
      {"Tan", 1, 1, floats, "", each<tangent>},
      {"Asin", 1, 1, floats, "", each<arcsine>},
      {"Acos", 1, 1, floats, "", each<arccosine>},
      {"Atan", 1, 1, floats, "", each<Op::atan>},
      {"Sinh", 1, 1, floats, "", each<hyperbolic_sine>},
      {"Cosh", 1, 1, floats, "", each<hyperbolic_cosine>},
      {"Tanh", 1, 1, floats, "", each<Op::tanh>},
      {"Asinh", 1, 1, floats, "", each<area_sine>},
      {"Acosh", 1, 1, floats, "", each<area_cosine>},
      {"Atanh", 1, 1, floats, "", each<area_tangent>},
      {"Relu", 1, 1, numbers, "", each<relu>},
      {"LeakyRelu", 1, 1, floats, "alpha", each<leaky_relu_of>},
      {"ThresholdedRelu", 1, 1, floats, "alpha", each<thresholded_relu_of>},
      {"Elu", 1, 1, floats, "alpha", each<elu_of>},
      {"Selu", 1, 1, floats, "alpha gamma", each<selu_of>},
      {"Celu", 1, 1, floats, "alpha", each<celu_of>},
      {"Gelu", 1, 1, floats, "approximate", each<gelu_of>},
      {"Sigmoid", 1, 1, floats, "", each<sigmoid>},
      {"HardSigmoid", 1, 1, floats, "alpha beta", each<hard_sigmoid_of>},
      {"Swish", 1, 1, floats, "alpha", each<swish_of>},
      {"HardSwish", 1, 1, floats, "", each<hard_swish>},
      {"Mish", 1, 1, floats, "", each<mish>},
      {"Softplus", 1, 1, floats, "", each<softplus>},
      {"Softsign", 1, 1, floats, "", each<softsign>},
      {"Shrink", 1, 1, numbers, "bias lambd", each<shrink_of>},
      {"Affine", 1, 1, floats, "alpha beta", each<affine_of>},
      {"ImageScaler", 1, 1, floats, "bias scale", image_scaler},
      {"GeGLU", 2, 2, floats, "approximate", gated<gelu_of>},
      {"SwiGLU", 2, 2, floats, "alpha", gated<swish_of>},
      {"Dropout", 1, 3, floats, "ratio seed", dropout, "Inference only."},
  };
}

}  // namespace nnpass::ops
