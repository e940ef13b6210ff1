// Small inputs whose elements travel as named sizes do: as push constants, root constants or parameters.
#pragma once

#include <cstddef>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "plan/program.h"

namespace nnpass::plan {

/// Of all such inputs together. Vulkan promises 32 words, and sizes and pitches need some.
inline constexpr int kMostValueElements = 24;

/// Gives those inputs their named sizes, and puts these in place of every load of them.
void pass_by_value(ir::Graph& graph, const std::set<std::string>& names, std::vector<Port>& inputs);

/// Sets the port's named sizes from its row-major elements, and says whether any changed.
bool put_value(const Port& port, std::span<const std::byte> elements, std::span<int64_t> sizes);

}  // namespace nnpass::plan
