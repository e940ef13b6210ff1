#pragma once

#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace nnpass::passes {

/// Finds the constants that hold the same tensor, as exporters write them anew for each block of a network.
class EqualConstants {
 public:
  explicit EqualConstants(const ir::Graph& graph) : graph_(graph) {}

  /// The expression, reading the first that was seen of each set of equal constants.
  ir::Expr canonical(const ir::Expr& expr);

 private:
  ir::ValueId first_equal(ir::ValueId id);

  const ir::Graph& graph_;
  std::unordered_map<ir::ValueId, ir::ValueId> first_;
  std::unordered_map<uint64_t, std::vector<ir::ValueId>> by_hash_;
};

}  // namespace nnpass::passes
