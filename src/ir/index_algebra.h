// Reasoning about `index` expressions. A "provably" that says false means only that no proof was found.
#pragma once

#include <optional>

#include "ir/expr.h"

namespace nnpass::ir {

/// The canonical form of `a op b`, or nothing if the plain node is that form. `make` calls this.
std::optional<Expr> simplify_index(Op op, const Expr& a, const Expr& b);

bool provably_nonnegative(const Expr& expr);
bool provably_multiple(const Expr& expr, int64_t factor);

}  // namespace nnpass::ir
