// The layout that suits products: channels in blocks of 16 bytes.
#pragma once

#include <map>

#include "plan/kernel.h"

namespace nnpass::portable {

using LayoutPreferences = std::map<ir::ValueId, plan::MemoryFormat>;

/// Blocks of `block` elements along one dimension, which comes first.
plan::MemoryFormat blocks_along(size_t dimension, size_t rank, int64_t block);

/// For each tensor that `expr` reads along `axis`, adds a preference for 16-byte blocks along it.
void prefer_blocks(const ir::Graph& graph, const ir::Expr& expr, int axis, LayoutPreferences& preferences);

/// For each tensor that a Conv reads or writes along its channels.
LayoutPreferences blocks_for_convolution(const ir::Graph& graph, const ir::Node& node);

}  // namespace nnpass::portable
