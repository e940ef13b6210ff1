// Which named sizes an expression depends on.
#pragma once

#include <set>

#include "ir/rewrite.h"

namespace nnpass::ir {

/// The numbers of their variables.
inline std::set<int> sizes_in(const Shape& exprs) {
  std::set<int> found;
  for (const Expr& expr : exprs) {
    if (!expr.uses(Variable::size)) continue;
    visit(expr, [&](const Expr& part) {
      if (part.is_variable(Variable::size)) found.insert(part.id());
    });
  }
  return found;
}

}  // namespace nnpass::ir
