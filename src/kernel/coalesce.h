// Turns the single accesses of one thread into as few wide ones as the index algebra can justify.
//
// A kernel writes out its work for several neighbouring elements, and need not know how they lie.
#pragma once

#include <vector>

#include "ir/node.h"
#include "kernel/writer.h"

namespace nnpass::kernel {

/// Divides each comparison of positions by the common factor of its terms, so that `8 * i + 1 < 64` and
/// `8 * i + 2 < 64` become one condition.
ir::Expr with_coarse_comparisons(const ir::Expr& expr);

/// Loads now what the flattened expressions read side by side, and gives them in terms of that.
std::vector<ir::Expr> load_together(Writer& writer, std::vector<ir::Expr> exprs);

/// The words of `elements` as `type`. Neighbours that are stored as that type are moved as they are.
std::vector<ir::Expr> load_packed(Writer& writer, DataType type, std::vector<ir::Expr> elements);

/// Carries out flattened stores. Nothing of a store but its condition is evaluated where that is false.
void store_together(Writer& writer, const std::vector<ir::Store>& stores);

}  // namespace nnpass::kernel
