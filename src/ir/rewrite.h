// Walking, rebuilding and evaluating expressions. A shared part is visited once.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/expr.h"

namespace nnpass::ir {

/// Calls `visitor` on each distinct part, operands first.
void visit(const Expr& expr, const std::function<void(const Expr&)>& visitor);

/// The distinct loads, inner ones first.
std::vector<Expr> loads_in(const Expr& expr);

/// Offers each part to `replacement`, outermost first. What it returns is not walked.
Expr replace(const Expr& expr, const std::function<std::optional<Expr>(const Expr&)>& replacement);

/// Replaces each load, after the loads in its own index and condition. What is returned is not walked.
Expr replace_loads(const Expr& expr, const std::function<Expr(const Expr&)>& replacement);

/// Of a load.
inline const Expr& condition_of(const Expr& load) { return load.arg(0); }
inline Index index_of(const Expr& load) { return {load.args().begin() + 1, load.args().end()}; }

/// The same operation on other operands, simplified.
Expr with_args(const Expr& expr, std::vector<Expr> args);

/// Puts `values[i]` in place of variable i of that kind, all at once. Those without a value stay.
Expr substitute(const Expr& expr, Variable kind, const std::vector<Expr>& values);
Index substitute(const Index& index, Variable kind, const std::vector<Expr>& values);

/// `expr` where `condition` holds, and `otherwise` (by default zero) elsewhere, where none of its loads
/// touches memory, but for those that the condition makes too.
Expr guarded(const Expr& condition, const Expr& expr, const Expr& otherwise = 0);

/// The value of an integer or bool expression that has no loads, and no variables but sizes.
int64_t evaluate(const Expr& expr, std::span<const int64_t> sizes);

}  // namespace nnpass::ir
