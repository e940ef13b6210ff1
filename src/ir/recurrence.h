// What the interpreter and the kernels share about a Recurrence node.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace nnpass::ir {

/// The same computation as a Recurrence node, as a Loop with a MatMul and a Map for each stage.
Node as_loop(const Graph& graph, const Node& recurrence);

/// Of a Recurrence node, in all its stages.
int64_t weights_in_group(const Node& recurrence);

/// What a stage's updates are at one (step, group, row, unit), given its variables and sums.
std::vector<Expr> updates_at(const Routine& routine, size_t stage, const Index& at,
                             std::vector<Expr> variables, const std::vector<Expr>& sums);

}  // namespace nnpass::ir
