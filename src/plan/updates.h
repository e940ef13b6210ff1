// Outputs that only update an input, as a key-value cache does.
//
// The node that writes such an output is split in two: a copy of the input, and an update that stores only
// the new part. Where the application binds both ports to one tensor, the copy has no work, so a run costs
// what is new and not what is kept. This is the one case in which two nodes write the same value.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "plan/program.h"

namespace nnpass::plan {

/// Leaves the updates in the graph, fills in the ports, and gives the copies, which must run first.
std::vector<ir::Node> split_updates(ir::Graph& graph, Program& with_ports);

}  // namespace nnpass::plan
