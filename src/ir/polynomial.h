#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/expr.h"

namespace nnpass::ir {

/// A number times some atoms: `index` expressions that are neither sums, products nor constants.
struct Term {
  int64_t coefficient = 1;
  std::vector<Expr> atoms;  ///< Sorted by digest.

  /// This term over `divisor`, if that leaves nothing.
  std::optional<Term> over(const Term& divisor) const;
  Term without(size_t atom) const;
};

/// The canonical form of an `index` expression: a sum of terms with distinct atoms, in a fixed order.
/// As an Expr it is a chain of `add` over chains of `mul`; `sub` and `neg` do not occur.
class Polynomial {
 public:
  Polynomial() = default;
  explicit Polynomial(const Expr& expr);
  explicit Polynomial(const Term& term) { add(term); }

  /// Those with the most atoms first, so a constant comes last.
  const std::vector<Term>& terms() const { return terms_; }
  Expr to_expr() const;

  void add(const Term& term);
  void add(const Polynomial& other, int64_t times = 1);
  Polynomial operator*(const Polynomial& other) const;

 private:
  std::vector<Term> terms_;
};

}  // namespace nnpass::ir
