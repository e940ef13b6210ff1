// Cheaper division, sigmoid, tanh and GELU, for values that are about to be rounded to 16 bits. SiLU and GELU
// then cost half as much.
#pragma once

#include <functional>

#include "ir/expr.h"

namespace nnpass::codegen {

/// Approximates only where an error of a few float32 units stays that small: not before a comparison, a
/// truncation, an address, a root or a logarithm, and not in a quotient that may be exact and then cancel in
/// a sum. `is_inexact` may say of a load that its value comes from a root or a transcendental function.
ir::Expr approximated(const ir::Expr& value,
                      const std::function<bool(const ir::Expr&)>& is_inexact = nullptr);

/// Approximates `1 + erf(x)` alone, within 1e-6.
ir::Expr with_approximate_gelu(const ir::Expr& value);

}  // namespace nnpass::codegen
