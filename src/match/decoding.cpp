#include "match/decoding.h"

#include <algorithm>

#include "ir/editor.h"
#include "ir/inverse.h"
#include "ir/rewrite.h"
#include "match/row_chain.h"
#include "match/update.h"

namespace nnpass::match {
namespace {

using ir::Expr;

/// The node that writes what the operand loads, if it is no earlier than `first`.
std::optional<ir::NodeId> source_of(const ir::Uses& uses, const ir::Operand& operand, ir::NodeId first) {
  const Expr& load = operand.element;
  if (load.op() != ir::Op::load || !condition_of(load).is(1) || uses.writer[load.id()] < first)
    return std::nullopt;
  return uses.writer[load.id()];
}

struct CacheUpdate {
  Update range;
  ir::Store store;
};

/// The node in the operand's terms, if it updates some rows of a cache that the operand reads exactly once.
std::optional<CacheUpdate> as_cache_update(const ir::Graph& graph, const ir::Node& node,
                                           const ir::Operand& operand) {
  const auto update = as_update(graph, node);
  if (!update) return std::nullopt;
  ir::Index point = index_of(operand.element);
  const ir::Shape& shape = graph.values[operand.element.id()].shape;
  const auto inverse = ir::invert(point, operand.shape, shape, axes(shape));
  if (!inverse || !inverse->exists.is(1) || point[update->axis] != ir::axis(1, operand.shape[1]))
    return std::nullopt;
  point[update->axis] = 0;
  if (std::ranges::any_of(point, [](const Expr& e) { return (e.axes_used() & 2) != 0; })) return std::nullopt;
  point[update->axis] = ir::axis(1, update->count);
  const auto moved = [&](const auto& part) { return substitute(part, ir::Variable::axis, point); };
  const ir::Store& store = node.stores[0];
  if (moved(update->start).axes_used() >> 1 != 0) return std::nullopt;
  return CacheUpdate{{1, moved(update->start), update->count},
                     {store.value, moved(store.index), moved(store.element), moved(store.when)}};
}

void take_updates(const ir::Graph& graph, const ir::Uses& uses, ir::NodeId first, Decoding& decoding) {
  Attention& attention = decoding.attention;
  const auto key_source = source_of(uses, attention.key, first);
  const auto value_source = source_of(uses, attention.value, first);
  if (!key_source || !value_source || key_source == value_source) return;
  const auto key = as_cache_update(graph, graph.nodes[*key_source], attention.key);
  const auto value = as_cache_update(graph, graph.nodes[*value_source], attention.value);
  if (!key || !value || key->range.start != value->range.start || key->range.count != value->range.count)
    return;
  // Nothing else in the kernel may read the rows that it is writing.
  const ir::Reduce others = {
      .elements = {attention.query.element, attention.score, key->store.element, value->store.element}};
  for (const ir::ValueId read : inputs_of(ir::Node{others, {}, attention.stores})) {
    if (read == key->store.value || read == value->store.value) return;
  }
  decoding.new_rows = {key->range.start, key->range.count, {key->store, value->store}};
  attention.later_nodes.insert(attention.later_nodes.end(), {*key_source, *value_source});
}

void take_query(const ir::Graph& graph, const ir::Uses& uses, ir::NodeId first, ir::NodeId product,
                Attention& attention) {
  const auto source = source_of(uses, attention.query, first);
  if (!source || uses.only_reader(attention.query.element.id()) != product) return;
  const auto formula = ir::as_formula(graph, graph.nodes[*source]);
  const ir::Reduce others = {.elements = {attention.key.element, attention.score}};
  if (!formula || std::ranges::count(inputs_of(ir::Node{others}), attention.query.element.id()) != 0) return;
  attention.query.element = ir::read_through(attention.query.element, *formula);
  attention.later_nodes.push_back(*source);
}

bool can_be_bound(const Decoding& decoding) {
  const Attention& attention = decoding.attention;
  ir::Node node = {ir::Reduce{.elements = {attention.query.element, attention.key.element,
                                           attention.value.element, attention.score}},
                   {},
                   attention.stores};
  if (decoding.new_rows)
    node.stores.insert(node.stores.end(), decoding.new_rows->stores.begin(), decoding.new_rows->stores.end());
  return suits_any_device(node);
}

}  // namespace

std::optional<Decoding> decoding_from(const ir::Graph& graph, const ir::Uses& uses, ir::NodeId first,
                                      int64_t most_queries) {
  ir::NodeId product = first;
  if (graph.nodes[first].as<ir::Map>() != nullptr) {
    const std::vector<ir::NodeId>& readers = uses.readers[graph.nodes[first].stores[0].value];
    if (readers.empty() || readers[0] < first) return std::nullopt;
    product = readers[0];
  }
  const ir::Node& node = graph.nodes[product];
  if (node.as<ir::MatMul>() == nullptr || node.domain.end()[-2].bounds().max > most_queries)
    return std::nullopt;
  const auto attention = attention_from(graph, uses, product);
  if (!attention || attention->queries().bounds().max > most_queries) return std::nullopt;
  Decoding decoding = {*attention};
  std::vector<ir::NodeId>& nodes = decoding.attention.later_nodes;
  nodes.push_back(product);
  take_query(graph, uses, first, product, decoding.attention);
  take_updates(graph, uses, first, decoding);
  if (std::erase(nodes, first) == 0 || !can_be_bound(decoding)) return std::nullopt;
  std::ranges::sort(nodes);
  return decoding;
}

}  // namespace nnpass::match
