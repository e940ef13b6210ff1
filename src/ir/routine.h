// Primitives that work on whole tensors, because no element of their result can be computed quickly by
// itself. Each says here what its operands are, and the node's domain is the shape of its result.
#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "ir/expr.h"

namespace nnpass::ir {

struct Graph;

/// For each row of keys (rows..., element), the int32 positions of its first elements in order, as
/// (rows..., place). Keys have 32 or 64 bits. NaN is the largest, and ties keep their order.
struct Sort {
  bool descending = false;

  bool operator==(const Sort&) const = default;
};

/// Each element combined with all before it along an axis, in a bracketing that is the same in every run.
/// Elements have 32 or 64 bits.
struct Scan {
  int axis = 0;
  Expr combine;  ///< Of the earlier `local(0)` and the later `local(1)`.

  bool operator==(const Scan&) const = default;
};

/// The operands are data (rows..., position, rest...), int32 targets (rows..., update) and updates
/// (rows..., update, rest...). An update whose target is no position is dropped.
struct Scatter {
  /// One operation on `local(0)` and `local(1)`, of 32 or 64 bits. Without it, the last update wins.
  Expr combine;
  bool has_unique_targets = false;

  bool operator==(const Scatter&) const = default;
};

/// From a vector of bool, in int32: how many are true, their positions, and the other positions last first.
struct Compaction {
  bool operator==(const Compaction&) const = default;
};

/// Greedy non-maximum suppression. The operands are boxes (batch, box, 4) as two low and two high ends,
/// scores (batch, class, box) that are NaN for boxes that take no part, the share of their union that two
/// boxes may have in common, and an int32 limit for each class. All but the limit are float32. The result is
/// (batch, class, place): the int32 positions of the boxes that are kept, best first, and then -1.
struct Suppression {
  bool operator==(const Suppression&) const = default;
};

/// A recurrent layer. Each row of each group is a sequence, with variables that hold one float for each unit.
///
/// The operands are each variable's first value (group, row, unit), each stage's weights (group, product,
/// unit, source unit), and any number of terms (step, group, row, unit). The result is (step, variable,
/// group, row, unit): the first few variables after each step. The numbers of groups and units are fixed.
struct Recurrence {
  static constexpr int kMostProducts = 4;
  static constexpr int kMostStages = 2;

  /// A part of a step: it multiplies one variable by its weights, and then updates all variables.
  struct Stage {
    int source = 0;
    std::vector<Expr> updates;  ///< Of the locals below, for the same unit.

    bool operator==(const Stage&) const = default;
  };

  int variables = 1;
  std::vector<Stage> stages;

  // The numbers of the locals. Those of the variables come first.
  int sum_local(int product) const { return variables + product; }
  int term_local(int term) const { return variables + kMostProducts + term; }
  /// Among the operands.
  int first_term() const { return variables + static_cast<int>(stages.size()); }

  bool operator==(const Recurrence&) const = default;
};

/// Runs a graph `turns` times. The operands are its inputs in the first turn. Its first `states` outputs are
/// its first inputs in the next turn. `result(i)` is output i: for a state its last value, and for any other
/// its values in all turns, along a new first axis. The node has no domain.
struct Loop {
  /// It has the named sizes of the graph around it, and its last named size is the number of the turn, on
  /// which no shape depends.
  std::shared_ptr<const Graph> body;
  Expr turns;
  int states = 0;

  bool operator==(const Loop&) const = default;
};

using Algorithm = std::variant<Sort, Scan, Scatter, Compaction, Suppression, Recurrence, Loop>;

}  // namespace nnpass::ir
