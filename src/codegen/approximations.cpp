#include "codegen/approximations.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <unordered_map>
#include <unordered_set>

#include "ir/rewrite.h"

namespace nnpass::codegen {
namespace {

using ir::Expr;
using ir::Op;

Expr float32(double value) { return ir::number(DataType::f32, value); }

/// The x of `1 + function(x)`.
std::optional<Expr> argument_of_one_plus(Op function, const Expr& expr) {
  for (size_t i = 0; expr.op() == Op::add && expr.type() == DataType::f32 && i < 2; ++i) {
    if (expr.arg(i).op() == function && expr.arg(1 - i).as_real() == 1) return expr.arg(i).arg(0);
  }
  return std::nullopt;
}

Expr quick_one_plus_erf(const Expr& x) {
  // A minimax fit to log2(erfc(x)) / x, highest power first. erfc is then within 7e-7, and within 7e-5 of
  // itself for as long as float16 can hold GELU's tail.
  constexpr std::array kFit = {-9.06688799e-06, 0.000341774449, -0.00452473138, 0.0323253721,
                               -0.150729513,    -0.917862647,   -1.62795174};
  const Expr size = make(Op::abs, {x});
  Expr exponent;
  for (const double coefficient : kFit)
    exponent = (exponent.defined() ? exponent + float32(coefficient) : float32(coefficient)) * size;
  const Expr tail = make(Op::quick_exp2, {exponent});
  return select(lt(x, 0), tail, 2 - tail);
}

Expr quick_tanh(const Expr& x) {
  const Expr far =
      1 - make(Op::quick_div, {float32(2), 1 + make(Op::quick_exp2, {x * float32(2 * std::numbers::log2e)})});
  // That would lose the digits of a small result.
  const Expr square = x * x;
  const Expr near = x + x * square * (square * float32(2.0 / 15) + float32(-1.0 / 3));
  return select(lt(square, float32(1.0 / 64)), near, far);
}

bool is_irrational_function(Op op) { return Op::sqrt <= op && op <= Op::atan; }

/// Whether a small error in an operand can change the result by a whole step, or make it NaN.
bool is_discontinuous(const Expr& expr) {
  const auto is_zero = [](const Expr& arg) { return arg.as_real() == 0; };
  if (expr.op() == Op::lt || expr.op() == Op::le || expr.op() == Op::eq)
    return !std::ranges::any_of(expr.args(), is_zero);
  return expr.type() != DataType::f32 || expr.op() == Op::load || expr.op() == Op::floor ||
         expr.op() == Op::ceil || expr.op() == Op::round_even || expr.op() == Op::mod ||
         expr.op() == Op::sqrt || expr.op() == Op::log || expr.op() == Op::pow;
}

class Approximator {
 public:
  Approximator(const Expr& value, const std::function<bool(const Expr&)>& is_inexact) {
    visit(value, [&](const Expr& part) {
      if (part.op() == Op::constant || part.op() == Op::variable) return;
      const auto is_known_inexact = [&](const Expr& arg) { return inexact_.contains(arg); };
      if (part.op() == Op::load
              ? is_inexact && is_inexact(part)
              : is_irrational_function(part.op()) || std::ranges::any_of(part.args(), is_known_inexact)) {
        inexact_.insert(part);
      }
      if (is_discontinuous(part)) keep_exact(part);
    });
  }

  /// `may_cancel` says that a sum or a comparison follows, with no function in between.
  Expr operator()(const Expr& expr, bool may_cancel) {
    if (expr.op() == Op::constant || expr.op() == Op::variable || exact_.contains(expr)) return expr;
    auto& done = done_.at(may_cancel ? 1 : 0);
    if (const auto found = done.find(expr); found != done.end()) return found->second;
    const Expr result = rewritten(expr, may_cancel);
    return done[expr] = result;
  }

 private:
  void keep_exact(const Expr& expr) {
    if (expr.op() == Op::variable || !exact_.insert(expr).second) return;
    for (const Expr& arg : expr.args()) keep_exact(arg);
  }

  Expr rewritten(const Expr& expr, bool may_cancel) {
    if (const auto x = argument_of_one_plus(Op::erf, expr)) return quick_one_plus_erf((*this)(*x, false));
    if (const auto x = argument_of_one_plus(Op::exp, expr))
      return 1 + make(Op::quick_exp2, {(*this)(*x, false) * float32(std::numbers::log2e)});

    const bool adds = expr.op() == Op::add || expr.op() == Op::sub;
    const bool is_flat = expr.op() == Op::tanh || expr.op() == Op::erf || expr.op() == Op::exp;
    std::vector<Expr> args;
    for (const Expr& arg : expr.args()) args.push_back((*this)(arg, adds || (may_cancel && !is_flat)));
    if (expr.op() == Op::tanh) return quick_tanh(args[0]);
    if (expr.op() != Op::div || (may_cancel && !inexact_.contains(expr))) return with_args(expr, args);
    const double size = std::abs(args[1].as_real().value_or(0));
    return 0x1p-100 < size && size < 0x1p100 ? args[0] * (1 / args[1]) : make(Op::quick_div, args);
  }

  std::unordered_set<Expr> exact_;
  std::unordered_set<Expr> inexact_;
  std::array<std::unordered_map<Expr, Expr>, 2> done_;
};

}  // namespace

Expr approximated(const Expr& value, const std::function<bool(const Expr&)>& is_inexact) {
  if (value.has_fold() || value.op() == Op::load) return value;
  return Approximator(value, is_inexact)(value, false);
}

Expr with_approximate_gelu(const Expr& value) {
  if (value.has_fold()) return value;
  return replace(value, [](const Expr& part) {
    return argument_of_one_plus(Op::erf, part) ? std::optional(approximated(part)) : std::nullopt;
  });
}

}  // namespace nnpass::codegen
