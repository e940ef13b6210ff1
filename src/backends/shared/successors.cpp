#include "backends/shared/successors.h"

#include <algorithm>

namespace nnpass::backends::shared {

std::optional<ir::NodeId> sole_successor(const plan::Site& site, ir::NodeId id) {
  const ir::Node& node = site.graph.nodes[id];
  if (node.stores.size() != 1) return std::nullopt;
  const ir::Store& store = node.stores[0];
  const bool is_in_place =
      store.index == axes(node.domain) && site.graph.values[store.value].shape == node.domain;
  if (!is_in_place || store.element.type() != DataType::f32) return std::nullopt;
  return site.uses.only_reader(store.value);
}

std::optional<ir::NodeId> convolution_after(const plan::Site& site) {
  const auto next = sole_successor(site, site.id);
  if (!next) return std::nullopt;
  const ir::Node& node = site.graph.nodes[*next];
  const auto* conv = node.as<ir::Conv>();
  const ir::ValueId between = site.node().stores[0].value;
  if (conv == nullptr || conv->sources != std::vector{site.graph.operand(between)}) return std::nullopt;
  const std::vector<ir::ValueId> also_read = ir::inputs_of({.stores = node.stores});
  const bool is_read_once = std::ranges::count(also_read, between) == 0;
  return is_read_once && site.graph.is_constant(conv->weights.element) ? next : std::nullopt;
}

}  // namespace nnpass::backends::shared
