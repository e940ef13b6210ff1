// Turns the single accesses of one thread into as few wide ones as the index algebra can justify.
//
// A kernel writes out its work for several neighbouring elements, and need not know how they lie.
#pragma once

#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ir/node.h"
#include "kernel/writer.h"

namespace nnpass::kernel {

/// Divides each comparison of positions by the common factor of its terms, so that `8 * i + 1 < 64` and
/// `8 * i + 2 < 64` become one condition.
ir::Expr with_coarse_comparisons(const ir::Expr& expr);

/// `expr` with these values in place of those loads.
ir::Expr with_loaded(const ir::Expr& expr, const std::unordered_map<ir::Expr, ir::Expr>& loaded);

/// Loads now what the flattened expressions read side by side, and gives them in terms of that.
std::vector<ir::Expr> load_together(Writer& writer, std::vector<ir::Expr> exprs);

/// Elements on their way into words. Their loads are issued at once, and nothing waits for those until
/// `finish`.
class PendingWords {
 public:
  PendingWords(Writer& writer, DataType type, std::vector<ir::Expr> elements);
  std::vector<ir::Expr> finish(Writer& writer) const;

 private:
  /// Loads that lie side by side, and the words that they came in.
  using Run = std::pair<std::vector<ir::Expr>, std::vector<ir::Expr>>;

  DataType type_;
  std::vector<ir::Expr> elements_;
  std::vector<Run> runs_;
  /// If the elements need no conversion.
  std::optional<std::vector<ir::Expr>> words_;
};

/// The words of `elements` as `type`. Neighbours that are stored as that type are moved as they are.
std::vector<ir::Expr> load_packed(Writer& writer, DataType type, std::vector<ir::Expr> elements);

/// Carries out flattened stores. Nothing of a store but its condition is evaluated where that is false.
void store_together(Writer& writer, const std::vector<ir::Store>& stores);

}  // namespace nnpass::kernel
