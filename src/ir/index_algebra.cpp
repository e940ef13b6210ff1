#include "ir/index_algebra.h"

#include <algorithm>
#include <numeric>

#include "base/integers.h"
#include "ir/polynomial.h"

namespace nnpass::ir {
namespace {

Expr plain(Op op, const Expr& a, const Expr& b) {
  const Expr node = Expr::from_node({.op = op, .args = {a, b}});
  return node.bounds().min == node.bounds().max ? Expr(node.bounds().min) : node;
}

std::optional<int64_t> constant_divisor(const Expr& expr, Op op) {
  if (expr.op() != op || expr.arg(1).bounds().min <= 0) return std::nullopt;
  return expr.arg(1).as_int();
}

// Proofs

/// The largest value of an atom that is never negative, in terms of sizes where its extent is.
Expr largest(const Expr& atom);

/// Replaces each coordinate by the end of its range that makes the sum smallest (side -1) or largest (1).
Expr extreme(const Expr& expr, int side) {
  const Polynomial polynomial(expr);
  Polynomial sum;
  for (const Term& term : polynomial.terms()) {
    const bool monotonic = std::ranges::all_of(term.atoms, [](const Expr& a) { return a.bounds().min >= 0; });
    const bool grows = (term.coefficient > 0) == (side > 0);
    Polynomial product(Term{term.coefficient});
    for (const Expr& atom : term.atoms) {
      const bool varies = atom.uses(Variable::axis) || atom.uses(Variable::local) || atom.has_load();
      const Expr end = !monotonic || !varies ? atom : grows ? largest(atom) : Expr(atom.bounds().min);
      product = product * Polynomial(end);
    }
    sum.add(product);
  }
  return sum.to_expr();
}

Expr largest(const Expr& atom) {
  if (atom.op() == Op::variable && !atom.args().empty()) return atom.arg(0) - 1;
  if (atom.op() == Op::mod && atom.arg(1).bounds().min > 0) return extreme(atom.arg(1) - 1, 1);
  if (constant_divisor(atom, Op::div)) return extreme(atom.arg(0), 1) / atom.arg(1);
  if (atom.op() == Op::min) {
    const bool first_is_limit = !atom.arg(0).uses(Variable::axis) && !atom.arg(0).has_load();
    return extreme(atom.arg(first_is_limit ? 0 : 1), 1);
  }
  return atom;
}

/// Tries n * (x / n) <= x <= n * (x / n) + n - 1 on each quotient in turn.
bool nonnegative_without_quotients(const Expr& expr, int budget) {
  if (expr.bounds().min >= 0) return true;
  if (budget == 0 || expr.bounds().max < 0) return false;
  const Polynomial polynomial(expr);
  for (const Term& term : polynomial.terms()) {
    const auto n = term.atoms.size() == 1 ? constant_divisor(term.atoms[0], Op::div) : std::nullopt;
    if (!n) continue;
    Polynomial scaled;
    scaled.add(polynomial, *n);
    scaled.add(Polynomial(term), -*n);
    scaled.add(Polynomial(term.atoms[0].arg(0) - (term.coefficient > 0 ? *n - 1 : 0)), term.coefficient);
    // n * expr is a multiple of n, so it is enough that it stays above -n.
    scaled.add(Term{*n - 1});
    return nonnegative_without_quotients(scaled.to_expr(), budget - 1);
  }
  return false;
}

bool provably_inside(const Expr& position, const Expr& extent) {
  return provably_nonnegative(position) && provably_nonnegative(extent - 1 - position);
}

// Sums

/// Finds n * (x / n) + x % n, times anything, and puts x in its place. True if it did.
bool join_digits(Polynomial& sum) {
  for (const Term& term : sum.terms()) {
    for (size_t i = 0; i < term.atoms.size(); ++i) {
      const Expr& low = term.atoms[i];
      if (low.op() != Op::mod || low.arg(1).bounds().min <= 0) continue;
      const Polynomial scale(term.without(i));
      const Polynomial high = scale * Polynomial(low.arg(1)) * Polynomial(low.arg(0) / low.arg(1));
      const auto present = [&](const Term& wanted) {
        return wanted.atoms.empty() || std::ranges::any_of(sum.terms(), [&](const Term& t) {
                 return t.atoms == wanted.atoms && t.coefficient == wanted.coefficient;
               });
      };
      if (high.terms().empty() || high.terms()[0].atoms.empty() ||
          !std::ranges::all_of(high.terms(), present))
        continue;
      Polynomial change = scale * Polynomial(low.arg(0));
      change.add(Polynomial(term), -1);
      change.add(high, -1);
      sum.add(change);
      return true;
    }
  }
  return false;
}

Expr sum_of(const Expr& a, const Expr& b, int64_t sign) {
  if (b.is(0)) return a;
  Polynomial sum(a);
  sum.add(Polynomial(b), sign);
  while (sum.terms().size() > 1 && join_digits(sum)) {
  }
  return sum.to_expr();
}

// Division

/// A number as `quotient * divisor + rest`, where the rest can still be of any size.
struct Split {
  Expr quotient;
  Expr rest;
};

Split split_by_constant(const Expr& expr, int64_t divisor) {
  const Polynomial polynomial(expr);
  Polynomial quotient;
  Polynomial rest;
  for (const Term& term : polynomial.terms()) {
    if (term.atoms.empty() || term.coefficient % divisor == 0) {
      quotient.add(Term{floor_div(term.coefficient, divisor), term.atoms});
      rest.add(Term{floor_mod(term.coefficient, divisor), term.atoms});
    } else {
      rest.add(term);
    }
  }
  return {quotient.to_expr(), rest.to_expr()};
}

/// Long division by a size.
Split split_by_size(const Expr& expr, const Expr& divisor) {
  const Polynomial by(divisor);
  Polynomial quotient;
  Polynomial rest(expr);
  for (size_t i = 0; i < rest.terms().size();) {
    if (const auto part = rest.terms()[i].over(by.terms()[0])) {
      quotient.add(*part);
      rest.add(Polynomial(*part) * by, -1);
    } else {
      ++i;
    }
  }
  return {quotient.to_expr(), rest.to_expr()};
}

/// A proper factor f of the divisor, and expr as f * quotient + rest with the rest in [0, f).
std::optional<std::pair<int64_t, Split>> common_factor(const Expr& expr, int64_t divisor) {
  const Polynomial polynomial(expr);
  for (const Term& term : polynomial.terms()) {
    const int64_t factor = std::gcd(term.coefficient % divisor, divisor);
    if (factor == 1 || term.atoms.empty()) continue;
    const Split split = split_by_constant(expr, factor);
    if (split.rest.bounds().within(0, factor - 1)) return std::pair(factor, split);
  }
  return std::nullopt;
}

/// A number n > 1, and expr as f * quotient + rest with the rest in [0, f), where the divisor is n * f. So a
/// group norm's reshape finds a channel's group, whatever the picture's size.
std::optional<std::pair<int64_t, Split>> common_size_factor(const Expr& expr, const Expr& divisor) {
  const Polynomial by(divisor);
  if (by.terms().size() != 1) return std::nullopt;
  const Term& size = by.terms()[0];
  const Polynomial polynomial(expr);
  for (const Term& term : polynomial.terms()) {
    const int64_t coefficient = std::gcd(term.coefficient, size.coefficient);
    const Term factor = {coefficient, size.atoms};
    if (coefficient == size.coefficient || !term.over(factor)) continue;
    const Expr part = Polynomial(factor).to_expr();
    const Split split = split_by_size(expr, part);
    if (provably_inside(split.rest, part)) return std::pair(size.coefficient / coefficient, split);
  }
  return std::nullopt;
}

Expr quotient_by_constant(const Expr& a, int64_t n) {
  const auto [whole, rest] = split_by_constant(a, n);
  const Interval range = rest.bounds();
  if (floor_div(range.min, n) == floor_div(range.max, n)) return whole + floor_div(range.min, n);
  if (const auto common = common_factor(rest, n))
    return whole + common->second.quotient / (n / common->first);
  if (const auto m = constant_divisor(rest, Op::mod); m && *m % n == 0)
    return whole + rest.arg(0) / n % (*m / n);

  // (x / m + c) / n is (x + c * m) / (m * n).
  const bool has_constant = rest.op() == Op::add && rest.arg(1).op() == Op::constant;
  const Expr& inner = has_constant ? rest.arg(0) : rest;
  if (const auto m = constant_divisor(inner, Op::div); m && saturating_mul(*m, n) < INT32_MAX) {
    return whole + (inner.arg(0) + (rest - inner) * *m) / (*m * n);
  }
  return whole + plain(Op::div, rest, n);
}

Expr remainder_by_constant(const Expr& a, int64_t n) {
  const Expr rest = split_by_constant(a, n).rest;
  const Interval range = rest.bounds();
  if (floor_div(range.min, n) == floor_div(range.max, n)) return rest - floor_div(range.min, n) * n;
  if (const auto common = common_factor(rest, n)) {
    const auto& [factor, split] = *common;
    return split.quotient % (n / factor) * factor + split.rest;
  }
  if (const auto m = constant_divisor(rest, Op::mod); m && *m % n == 0) return rest.arg(0) % n;
  return plain(Op::mod, rest, n);
}

Expr divide(Op op, const Expr& a, const Expr& b) {
  if (b.bounds().min <= 0) return plain(op, a, b);
  if (const auto n = b.as_int())
    return op == Op::div ? quotient_by_constant(a, *n) : remainder_by_constant(a, *n);
  if (provably_inside(a, b)) return op == Op::div ? Expr(0) : a;
  // Cutting a picture into windows recovers their size so. The remainder is below n, and so below x / n.
  if (const auto n = constant_divisor(b, Op::div); n && b.arg(0) == a && b.bounds().min >= *n)
    return op == Op::div ? Expr(*n) : a % *n;
  const auto [whole, rest] = split_by_size(a, b);
  if (!whole.is(0) && provably_nonnegative(rest)) return divide(op, rest, b) + (op == Op::div ? whole : 0);
  if (const auto common = common_size_factor(a, b)) {
    const auto& [times, split] = *common;
    return op == Op::div ? split.quotient / times : split.quotient % times * (b / times) + split.rest;
  }
  return plain(op, a, b);
}

// Comparisons

/// a <= b - gap, if that is the same for all values.
std::optional<bool> ordered(const Expr& a, const Expr& b, int gap) {
  if (saturating_add(a.bounds().max, gap) <= b.bounds().min && a.bounds().max < INT64_MAX) return true;
  if (saturating_add(a.bounds().min, gap) > b.bounds().max) return false;
  if (provably_nonnegative(b - a - gap)) return true;
  if (provably_nonnegative(a - b + (gap - 1))) return false;
  return std::nullopt;
}

std::optional<Expr> known(std::optional<bool> answer) {
  return answer ? std::optional(boolean(*answer)) : std::nullopt;
}

std::optional<Expr> pick(Op op, const Expr& a, const Expr& b) {
  if (ordered(a, b, 0) == true) return op == Op::min ? a : b;
  if (ordered(b, a, 0) == true) return op == Op::min ? b : a;
  return a.digest() < b.digest() ? plain(op, a, b) : plain(op, b, a);
}

}  // namespace

std::optional<Expr> simplify_index(Op op, const Expr& a, const Expr& b) {
  switch (op) {
    case Op::add: return a.is(0) ? b : sum_of(a, b, 1);
    case Op::sub: return sum_of(a, b, -1);
    case Op::neg: return sum_of(0, a, -1);
    case Op::abs: return max(a, -a);
    case Op::mul: return b.is(1) ? a : (Polynomial(a) * Polynomial(b)).to_expr();
    case Op::div:
    case Op::mod: return divide(op, a, b);
    case Op::min:
    case Op::max: return pick(op, a, b);
    case Op::lt: return known(ordered(a, b, 1));
    case Op::le: return known(ordered(a, b, 0));
    case Op::eq:
      if (a == b) return boolean(true);
      if (ordered(a, b, 1) == true || ordered(b, a, 1) == true) return boolean(false);
      return std::nullopt;
    default: return std::nullopt;
  }
}

bool provably_nonnegative(const Expr& expr) {
  if (expr.bounds().min >= 0) return true;
  if (expr.bounds().max < 0) return false;
  constexpr int kQuotientsTried = 3;
  return nonnegative_without_quotients(extreme(expr, -1), kQuotientsTried);
}

bool provably_multiple(const Expr& expr, int64_t factor) {
  const Polynomial polynomial(expr);
  return std::ranges::all_of(polynomial.terms(),
                             [&](const Term& term) { return term.coefficient % factor == 0; });
}

}  // namespace nnpass::ir
