#pragma once

#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace nnpass::ir {

/// Makes the body of a Loop from expressions of the graph around it. Whatever those read becomes an input of
/// the body, or one of its constants.
class LoopBody {
 public:
  /// The last of the `sizes` is the number of the turn.
  LoopBody(const Graph& outer, std::vector<NamedSize> sizes);

  Graph& graph() { return graph_; }
  /// All states are added before anything is captured.
  ValueId add_state(const Operand& first);
  /// From now on, loads of `outer` read `own`.
  void stand_for(ValueId outer, ValueId own) { own_values_[outer] = own; }

  Expr captured(const Expr& expr);
  /// Copies a node of the outer graph, whose values then stand for those of the original.
  void add_copy(Node node);
  /// The states come first, in their order. `x` reads the body's values.
  void add_output(const Operand& x, std::vector<std::string> names);

  Routine finish(const Expr& turns) &&;

 private:
  const Graph& outer_;
  Graph graph_;
  std::vector<Operand> inputs_;
  int states_ = 0;
  std::unordered_map<ValueId, ValueId> own_values_;
};

}  // namespace nnpass::ir
