// Outputs that only update an input, as a key-value cache does.
//
// The node that writes such an output is split in two: a copy of the input, and an update that stores only
// the new part. Where the application binds both ports to one tensor, the copy has no work, so a run costs
// what is new and not what is kept. This is the one case in which two nodes write the same value.
#pragma once

#include "ir/graph.h"
#include "plan/program.h"

namespace nnpass::plan {

/// Also fills in the ports. The copies go to the front of the graph, after the nodes that they need. Gives
/// how many nodes that makes.
ir::NodeId split_updates(ir::Graph& graph, Program& with_ports);

}  // namespace nnpass::plan
