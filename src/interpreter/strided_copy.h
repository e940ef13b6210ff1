#pragma once

#include <optional>

#include "ir/graph.h"

namespace nnpass::interpreter {

/// The operand's content, if it only rearranges and pads a constant, with positions that step evenly along
/// each axis. Packing weights mostly does, and this is several times quicker than interpreting it.
std::optional<Bytes> strided_copy(const ir::Graph& graph, const ir::Operand& operand);

}  // namespace nnpass::interpreter
