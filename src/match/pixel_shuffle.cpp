#include "match/pixel_shuffle.h"

#include <algorithm>
#include <map>

#include "ir/rewrite.h"

namespace nnpass::match {
namespace {

using ir::Expr;
/// The stored channel, and how far down and across from the first pixel.
using Destination = std::array<int64_t, 3>;

/// For each destination, the output channel that goes there.
std::optional<std::map<Destination, int64_t>> channels_by_destination(const ir::Node& node) {
  const ir::Index& index = node.stores[0].index;
  const ir::Index first = substitute(index, ir::Variable::axis, {Expr(), 0});
  std::map<Destination, int64_t> channels;
  for (int64_t channel = 0; channel < *node.domain[1].as_int(); ++channel) {
    Destination destination = {};
    for (size_t i = 0; i < destination.size(); ++i) {
      const auto step =
          (substitute(index[i + 1], ir::Variable::axis, {Expr(), channel}) - first[i + 1]).as_int();
      if (!step) return std::nullopt;
      destination.at(i) = *step;
    }
    channels[destination] = channel;
  }
  return channels;
}

}  // namespace

ir::Node with_channels_in_stored_order(const ir::Graph& graph, ir::Node node) {
  auto* conv = std::get_if<ir::Conv>(&node.core);
  if (conv == nullptr || conv->groups != 1 || node.domain.size() != 4 || !node.domain[1].as_int() ||
      node.stores[0].value < 0 || node.stores[0].index.size() != 4 ||
      (node.stores[0].index[3].axes_used() & 2) == 0) {
    return node;
  }
  const int64_t block = 16 / byte_size(graph.values[node.stores[0].value].type);
  const auto channels = channels_by_destination(node);
  if (!channels) return node;
  const auto [last_channel, last_row, last_column] = channels->rbegin()->first;
  const int64_t stored = last_channel + 1;
  const int64_t columns = last_column + 1;
  if (stored % block != 0 || !node.domain[1].is(stored * (last_row + 1) * columns) ||
      !node.domain[1].is(std::ssize(*channels))) {
    return node;
  }

  // Each of the usual orders is linear in the destination.
  const auto step = [&](const Destination& unit) {
    return channels->contains(unit) ? channels->at(unit) : 0;
  };
  const Destination steps = {step({1, 0, 0}), step({0, 1, 0}), step({0, 0, 1})};
  const bool is_linear = std::ranges::all_of(*channels, [&](const auto& entry) {
    const auto& [to, channel] = entry;
    return std::ranges::min(to) >= 0 && channel == to[0] * steps[0] + to[1] * steps[1] + to[2] * steps[2];
  });
  if (!is_linear) return node;
  const auto old_channel = [&](const Expr& i) {
    return (i / (block * columns) % (stored / block) * block + i % block) * steps[0] +
           i / (stored * columns) * steps[1] + i / block % columns * steps[2];
  };
  conv->weights.element =
      substitute(conv->weights.element, ir::Variable::axis, {old_channel(ir::axis(0, node.domain[1]))});
  ir::Node stores = {.stores = node.stores};
  for_each_expr(stores, [&](Expr& expr, const ir::Shape&) {
    expr = substitute(expr, ir::Variable::axis, {Expr(), old_channel(ir::axis(1, node.domain[1]))});
  });
  node.stores = std::move(stores.stores);
  return node;
}

}  // namespace nnpass::match
