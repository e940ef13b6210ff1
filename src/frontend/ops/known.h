// What a graph's tensors hold, as far as that can be told while the graph is being built.
#pragma once

#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "frontend/ops/stages.h"
#include "ir/graph.h"

namespace nnpass::ops {

class Known {
 public:
  /// With `stages`, even what depends on data can be told.
  Known(ir::Graph& graph, Stages* stages) : graph_(graph), stages_(stages) {}

  /// To be called for each new value, after its node has been added, if it has one.
  void note(ir::ValueId value, bool has_node);

  /// Whether the expression reads an input, directly or not.
  bool depends_on_data(const ir::Expr& expr) const;
  /// Whether it does not, and comes from so little work that `elements` is sure to stay within its limits.
  bool is_quickly_known(const ir::Expr& expr) const;

  /// In row-major order, each a constant or an expression of the named sizes. Values that had to be
  /// computed for this become constants of the graph, and their nodes are left for the caller to drop.
  std::optional<std::vector<ir::Expr>> elements(const ir::Operand& x);

  /// The row-major content, if it comes from constants alone and by a moderate amount of work.
  std::optional<Bytes> content(const ir::Operand& x);
  /// The nodes that are still to compute it, if it comes from constants alone.
  std::set<ir::NodeId> nodes_of_constant(const ir::Expr& expr) const {
    return origin_of(expr) == Origin::constants ? unresolved_nodes(expr) : std::set<ir::NodeId>();
  }
  /// Integers that step evenly along each axis, as the indices of a slice do, as an `index` with no loads.
  std::optional<ir::Expr> as_affine(const ir::Operand& integers);
  /// The expression with the Maps and Concats that it reads written out, as far as it stays small.
  ir::Expr inlined(ir::Expr expr) const;

 private:
  enum class Origin : uint8_t { constants, sizes, data };

  struct Fact {
    Origin origin = Origin::constants;
    ir::NodeId writer = -1;
    bool takes_long = false;  ///< Its node, or one before it.
  };

  Origin origin_of(const ir::Expr& expr) const;
  const Bytes* content_of(ir::ValueId value) const;

  std::set<ir::NodeId> unresolved_nodes(const ir::Expr& expr) const;
  ir::Expr with_affine_tables(const ir::Expr& expr);
  bool resolve(const ir::Expr& expr);
  bool resolve_node(const ir::Node& node);
  std::optional<ir::Expr> without_loads(const ir::Expr& expr) const;

  ir::Graph& graph_;
  Stages* stages_;
  std::vector<Fact> facts_;
  std::unordered_map<ir::ValueId, std::vector<ir::Expr>> symbolic_;
  int64_t folding_work_ = 0;
  int64_t content_work_ = 0;
};

}  // namespace nnpass::ops
