// A product of a few rows with constant weights, and the nodes around it that one kernel can compute too. In
// decoding a token, each kernel that is saved is worth as much as reading several megabytes.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace nnpass::match {

/// With more rows than this, the arithmetic takes longer than reading the weights.
inline constexpr int kMostFewRows = 16;

/// A norm of the rows, which each workgroup computes for itself. All is over (row, depth).
struct RowNorm {
  /// What is summed along the depth. Sum i is `result(i)`, and each may use those before it.
  std::vector<ir::Expr> terms;
  ir::Operand normalized;
};

struct FewRows {
  std::optional<RowNorm> norm;
  /// One MatMul, or two of the same input where the second's stores read the first's result, as in a gated
  /// linear unit. Each has the stores of the whole, in which product i is `result(i)`.
  std::vector<ir::Node> products;
  std::vector<ir::NodeId> later_nodes;
};

/// The longest such chain that starts with this node, which is a product or a norm's first sum.
std::optional<FewRows> few_rows_from(const ir::Graph& graph, const ir::Uses& uses, ir::NodeId first);

/// Whether the right-hand side of a MatMul is known before any input.
bool has_weights(const ir::Graph& graph, const ir::MatMul& product);

}  // namespace nnpass::match
