// What the fusion passes share.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "ir/graph.h"

namespace nnpass::optimize {

/// Limits on a fused node. The first is what every GPU API can bind; the others keep walks short.
inline constexpr size_t kMostBuffers = 16;
inline constexpr int kDeepestExpr = 64;
inline constexpr int kLargestExpr = 512;

/// Changes nodes where they stand, and keeps track of who writes and reads each value meanwhile.
class Editor {
 public:
  explicit Editor(ir::Graph& graph);

  const ir::Graph& graph() const { return graph_; }
  ir::NodeId node_count() const { return static_cast<ir::NodeId>(graph_.nodes.size()); }
  /// One that was removed is a Map with no stores.
  const ir::Node& node(ir::NodeId id) const { return graph_.nodes[id]; }
  const std::vector<ir::ValueId>& inputs(ir::NodeId id) const { return inputs_[id]; }

  /// -1 for inputs and constants.
  ir::NodeId writer(ir::ValueId value) const { return writer_[value]; }
  const std::set<ir::NodeId>& readers(ir::ValueId value) const { return readers_[value]; }
  bool is_output(ir::ValueId value) const { return is_output_[value]; }

  void replace(ir::NodeId id, ir::Node node);
  /// Replaces a node by one that does the work of `source` as well, and gives it the names of both.
  void merge(ir::NodeId id, ir::Node node, ir::NodeId source);
  void remove(ir::NodeId id) { replace(id, {}); }
  /// Removes the writer of a value, its only one, unless something still needs it.
  void remove_if_unread(ir::ValueId value);
  /// Closes the gaps that removed nodes left. The editor is of no use afterwards.
  void finish();

 private:
  void link(ir::NodeId id);

  ir::Graph& graph_;
  std::vector<std::vector<ir::ValueId>> inputs_;
  std::vector<ir::NodeId> writer_;
  std::vector<std::set<ir::NodeId>> readers_;
  std::vector<bool> is_output_;
};

/// Whether the node has one store, which writes at the domain's own axes.
bool stores_plainly(const ir::Graph& graph, const ir::Node& node);
/// What such a node stores, if it is a Map without a loop.
std::optional<ir::Operand> as_formula(const ir::Graph& graph, const ir::Node& node);

/// The load, if the expression is just one at a position known without data, perhaps rounded to 16 bits.
std::optional<ir::Expr> as_view(const ir::Expr& element);

/// What a load of the formula's value gives.
ir::Expr read_through(const ir::Expr& load, const ir::Operand& formula);

bool is_within_limits(const ir::Node& node);

/// Adds those of the names that the node lacks.
void add_names(ir::Node& node, const std::vector<std::string>& names);

}  // namespace nnpass::optimize
