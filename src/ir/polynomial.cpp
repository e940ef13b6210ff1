#include "ir/polynomial.h"

#include <algorithm>
#include <iterator>

#include "base/integers.h"

namespace nnpass::ir {
namespace {

bool atom_before(const Expr& a, const Expr& b) { return a.digest() < b.digest(); }

bool term_before(const Term& a, const Term& b) {
  if (a.atoms.size() != b.atoms.size()) return a.atoms.size() > b.atoms.size();
  return std::ranges::lexicographical_compare(a.atoms, b.atoms, atom_before);
}

void collect_factors(const Expr& expr, Term& term) {
  if (expr.op() == Op::mul) {
    for (const Expr& factor : expr.args()) collect_factors(factor, term);
  } else if (const auto value = expr.as_int()) {
    term.coefficient = saturating_mul(term.coefficient, *value);
  } else {
    term.atoms.push_back(expr);
  }
}

void chain(Op op, Expr& so_far, const Expr& next) {
  so_far = so_far.defined() ? Expr::from_node({.op = op, .args = {so_far, next}}) : next;
}

}  // namespace

std::optional<Term> Term::over(const Term& divisor) const {
  if (floor_mod(coefficient, divisor.coefficient) != 0) return std::nullopt;
  if (!std::ranges::includes(atoms, divisor.atoms, atom_before)) return std::nullopt;
  Term quotient = {floor_div(coefficient, divisor.coefficient)};
  std::ranges::set_difference(atoms, divisor.atoms, std::back_inserter(quotient.atoms), atom_before);
  return quotient;
}

Term Term::without(size_t atom) const {
  Term rest = *this;
  rest.atoms.erase(rest.atoms.begin() + static_cast<ptrdiff_t>(atom));
  return rest;
}

Polynomial::Polynomial(const Expr& expr) {
  for (const Expr* rest = &expr; rest != nullptr;) {
    const bool is_sum = rest->op() == Op::add;
    Term term;
    collect_factors(is_sum ? rest->arg(1) : *rest, term);
    add(term);
    rest = is_sum ? &rest->arg(0) : nullptr;
  }
}

Expr Polynomial::to_expr() const {
  Expr sum;
  for (const Term& term : terms_) {
    Expr product;
    for (const Expr& atom : term.atoms) chain(Op::mul, product, atom);
    if (term.coefficient != 1 || term.atoms.empty()) chain(Op::mul, product, term.coefficient);
    chain(Op::add, sum, product);
  }
  return sum.defined() ? sum : Expr(0);
}

void Polynomial::add(const Term& term) {
  if (term.coefficient == 0) return;
  const auto place = std::ranges::lower_bound(terms_, term, term_before);
  if (place == terms_.end() || place->atoms != term.atoms) {
    terms_.insert(place, term);
    return;
  }
  place->coefficient = saturating_add(place->coefficient, term.coefficient);
  if (place->coefficient == 0) terms_.erase(place);
}

void Polynomial::add(const Polynomial& other, int64_t times) {
  for (const Term& term : other.terms_) add(Term{saturating_mul(term.coefficient, times), term.atoms});
}

Polynomial Polynomial::operator*(const Polynomial& other) const {
  Polynomial product;
  for (const Term& a : terms_) {
    for (const Term& b : other.terms_) {
      Term term = {saturating_mul(a.coefficient, b.coefficient)};
      std::ranges::merge(a.atoms, b.atoms, std::back_inserter(term.atoms), atom_before);
      product.add(term);
    }
  }
  return product;
}

}  // namespace nnpass::ir
