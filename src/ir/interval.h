#pragma once

#include <vector>

#include "ir/expr.h"

namespace nnpass::ir {

/// What an operation can give, from the bounds of its operands. Only `index` and bool results get any.
Interval bounds_of(Op op, DataType type, const std::vector<Expr>& args);

}  // namespace nnpass::ir
