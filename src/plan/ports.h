#pragma once

#include <span>

#include "ir/graph.h"
#include "plan/options.h"
#include "plan/program.h"

namespace nnpass::plan {

/// Fills in the program's inputs and outputs. Strides that are left open become named sizes of the graph.
void add_ports(ir::Graph& graph, const Options& options, Program& program);

/// Whether these strides, none negative, give each element a place of its own. Dimensions may not interleave.
bool keeps_elements_apart(std::span<const int64_t> sizes, std::span<const int64_t> strides);

}  // namespace nnpass::plan
