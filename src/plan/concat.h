// Concat without a kernel: the parts are written where the whole needs them.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "plan/chooser.h"
#include "plan/layouts.h"

namespace nnpass::plan {

/// Whether the node joins tensors and does nothing else.
bool is_plain_concat(const ir::Graph& graph, const ir::Node& node);

/// For each of the given plain Concats, the nodes to run in its place: a Map for each part that is not
/// written in place, or the Concat itself where that is no worse.
std::map<ir::NodeId, std::vector<ir::Node>> dissolve_concats(ir::Graph& graph, const ir::Uses& uses,
                                                             std::span<const ir::NodeId> concats,
                                                             std::span<const Choice> choices,
                                                             Layouts& layouts, bool in_place);

}  // namespace nnpass::plan
