#pragma once

#include <vector>

#include "ir/graph.h"
#include "plan/kernel.h"
#include "plan/layouts.h"
#include "plan/program.h"

namespace nnpass::plan {

/// Turns the values that each step touches into its Step::buffers, and fills in the program's weights and
/// sizes of memory.
void assign_memory(const ir::Graph& graph, const Layouts& layouts,
                   const std::vector<std::vector<Signature::Buffer>>& touched, bool reuse, Program& program);

}  // namespace nnpass::plan
