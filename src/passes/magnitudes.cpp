#include "passes/magnitudes.h"

#include <algorithm>
#include <cmath>

#include "ir/shape.h"

namespace nnpass::passes {
namespace {

/// A layer that seems to amplify by less is taken to keep the magnitude. Estimates for a trained layer are
/// off by a small factor, which would add up over a deep network.
constexpr double kOrdinaryGain = 16;

double root_mean_square(const ir::Value& value, const Bytes& content) {
  constexpr int64_t kMostSampled = 4099;
  const int64_t count = std::ssize(content.span()) / byte_size(value.type);
  const int64_t step = (count / kMostSampled) | 1;
  double sum = 0;
  double taken = 0;
  for (int64_t i = 0; i < count; i += step, ++taken) {
    const ir::Scalar scalar = ir::read_element(value.type, content.data(), i);
    const double x = is_float(value.type) ? scalar.real : static_cast<double>(scalar.integer);
    if (std::isfinite(x)) sum += x * x;
  }
  return std::sqrt(sum / std::max(taken, 1.0));
}

double largest_count(const ir::Shape& shape) {
  return static_cast<double>(element_count(shape).bounds().max);
}

}  // namespace

double Magnitudes::of(ir::ValueId value) {
  const std::optional<Bytes>& constant = graph_.values[value].constant;
  std::optional<double>& known = of_value_[value];
  if (known) return *known;
  // Samples of 16 bits fill their range.
  const double of_input = is_16_bit_integer(graph_.values[value].type) ? INT16_MAX : 1;
  known = constant ? root_mean_square(graph_.values[value], *constant) : of_input;
  return *known;
}

double Magnitudes::of(const ir::Expr& expr) {
  if (const auto found = of_expr_.find(expr); found != of_expr_.end()) return found->second;
  const double magnitude = afresh(expr);
  return of_expr_[expr] = magnitude;
}

double Magnitudes::afresh(const ir::Expr& expr) {
  using ir::Op;
  if (expr.type() == DataType::boolean) return 1;
  if (expr.type() == DataType::index)
    return expr.bounds().max == INT64_MAX ? 1 : std::abs(static_cast<double>(expr.bounds().max));
  // The weight of an interpolation, however far into the picture it lies.
  if (expr.op() == Op::sub && expr.arg(1).op() == Op::floor && expr.arg(1).arg(0) == expr.arg(0)) return 1;
  switch (expr.op()) {
    case Op::constant: {
      const double x = expr.as_real().value_or(static_cast<double>(expr.as_int().value_or(0)));
      return std::isfinite(x) ? std::abs(x) : 0;
    }
    case Op::variable: return expr.is_variable(ir::Variable::result) ? of_result_ : 0;
    case Op::load: return of(expr.id());
    case Op::fold: return of(expr.arg(3));
    case Op::select: return std::max(of(expr.arg(1)), of(expr.arg(2)));
    case Op::mul: return of(expr.arg(0)) * of(expr.arg(1));
    case Op::div: return of(expr.arg(1)) > 0 ? of(expr.arg(0)) / of(expr.arg(1)) : of(expr.arg(0));
    case Op::min:
    case Op::bit_and:
    case Op::mod: return of(expr.arg(1)) > 0 ? std::min(of(expr.arg(0)), of(expr.arg(1))) : of(expr.arg(0));
    case Op::sqrt: return std::sqrt(of(expr.arg(0)));
    case Op::pow: return std::pow(of(expr.arg(0)), expr.arg(1).as_real().value_or(1));
    case Op::bitcast:
    case Op::exp:
    case Op::log:
    case Op::tanh:
    case Op::erf:
    case Op::sin:
    case Op::cos:
    case Op::atan: return 1;
    default: return std::max(of(expr.args().front()), of(expr.args().back()));
  }
}

double Magnitudes::estimate(const ir::Node& node) {
  of_expr_.clear();
  double factor = 0;
  const auto sum_of_products = [&](const ir::Operand& a, const ir::Operand& b, const ir::Shape& depth) {
    factor = std::max(of(a.element), of(b.element));
    of_result_ = of(a.element) * of(b.element) * std::sqrt(largest_count(depth));
  };
  if (const auto* conv = node.as<ir::Conv>()) {
    sum_of_products(conv->input(), conv->weights,
                    {conv->weights.shape.begin() + 1, conv->weights.shape.end()});
  } else if (const auto* product = node.as<ir::MatMul>()) {
    sum_of_products(product->a, product->b, {product->a.shape.back()});
  } else if (const auto* reduce = node.as<ir::Reduce>()) {
    const bool adds = reduce->combine[0].op() == ir::Op::add;
    of_result_ = of(reduce->elements[0]) * (adds ? largest_count(reduce->over) : 1);
  } else if (const auto* concat = node.as<ir::Concat>()) {
    of_result_ = 0;
    for (const ir::Operand& part : concat->parts) of_result_ = std::max(of_result_, of(part.element));
  } else if (const auto* routine = node.as<ir::Routine>()) {
    of_result_ = 1;
    for (const ir::Operand& input : routine->inputs) {
      if (is_float(input.type)) of_result_ = std::max(of_result_, of(input.element));
    }
  }

  double before = 1;
  for (const ir::ValueId input : inputs_of(node)) {
    if (!graph_.values[input].constant) before = std::max(before, of(input));
  }
  const bool is_layer = node.as<ir::Conv>() != nullptr || node.as<ir::MatMul>() != nullptr;
  for (const ir::Store& store : node.stores) {
    const double after = of(store.element);
    const bool is_ordinary = is_layer && after <= before * kOrdinaryGain;
    of_value_[store.value] = is_ordinary ? std::clamp(after, 1.0, before) : after;
  }
  return factor;
}

}  // namespace nnpass::passes
