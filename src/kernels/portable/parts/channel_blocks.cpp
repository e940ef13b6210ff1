#include "kernels/portable/parts/channel_blocks.h"

#include <algorithm>

#include "codegen/vectors.h"
#include "ir/rewrite.h"

namespace nnpass::portable {
namespace {

void prefer_blocks_of(const ir::Graph& graph, ir::ValueId id, size_t dimension,
                      LayoutPreferences& preferences) {
  const ir::Value& value = graph.values[id];
  const int block = codegen::kVectorBytes / byte_size(value.type);
  const ir::Expr& channels = value.shape[dimension];
  // Fewer channels than a block holds would be mostly padding.
  if (!value.constant && ((channels % block).is(0) || channels.as_int().value_or(0) > block))
    preferences.emplace(id, blocks_along(dimension, value.shape.size(), block));
}

}  // namespace

plan::MemoryFormat blocks_along(size_t dimension, size_t rank, int64_t block) {
  plan::MemoryFormat blocks = {plan::MemoryFormat::row_major(rank).order, static_cast<int>(dimension), block};
  const auto blocked = blocks.order.begin() + blocks.blocked_axis;
  std::rotate(blocks.order.begin(), blocked, blocked + 1);
  return blocks;
}

void prefer_blocks(const ir::Graph& graph, const ir::Expr& expr, int axis, LayoutPreferences& preferences) {
  for (const ir::Expr& load : loads_in(expr)) {
    const auto index_at = [&](int position) {
      ir::Index point(axis + 1);
      point[axis] = position;
      return substitute(index_of(load), ir::Variable::axis, point);
    };
    const ir::Index first = index_at(0);
    const ir::Index second = index_at(1);
    for (size_t i = 0; i < first.size(); ++i) {
      if ((second[i] - first[i]).is(1)) prefer_blocks_of(graph, load.id(), i, preferences);
    }
  }
}

LayoutPreferences blocks_for_convolution(const ir::Graph& graph, const ir::Node& node) {
  LayoutPreferences preferences;
  const auto consider = [&](const ir::Expr& expr) {
    for (const ir::Expr& load : loads_in(expr)) {
      // The last dimension that follows the channels alone, which a pixel shuffle's does in steps.
      const ir::Index index = index_of(load);
      const auto found = std::find_if(index.rbegin(), index.rend(), [](const ir::Expr& coordinate) {
        return coordinate.axes_used() == 1U << 1;
      });
      if (found != index.rend()) prefer_blocks_of(graph, load.id(), index.rend() - found - 1, preferences);
    }
  };
  for (const ir::Operand& source : node.as<ir::Conv>()->sources) consider(source.element);
  for (const ir::Store& store : node.stores) {
    consider(graph.load(store.value, store.index));
    consider(store.element);
  }
  return preferences;
}

}  // namespace nnpass::portable
