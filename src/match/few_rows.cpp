#include "match/few_rows.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "match/four_bit.h"
#include "match/row_chain.h"

namespace nnpass::match {
namespace {

using ir::Expr;

ir::Shape leading_sizes(const ir::Shape& shape) { return {shape.begin(), shape.end() - 1}; }

bool is_few_rows(const ir::Graph& graph, const ir::Node& node) {
  const auto* product = node.as<ir::MatMul>();
  if (product == nullptr || !has_weights(graph, *product)) return false;
  const uint32_t batch_axes = (1U << (node.domain.size() - 2)) - 1;
  return (product->b.element.axes_used() & batch_axes) == 0 &&
         element_count(leading_sizes(node.domain)).bounds().max <= kMostFewRows;
}

bool are_packed_alike(const ir::Graph& graph, const ir::Node& a, const ir::Node& b) {
  const auto first = as_four_bit(graph, a);
  const auto second = as_four_bit(graph, b);
  if (!first || !second) return !first && !second;
  return first->block == second->block && (first->zeros < 0) == (second->zeros < 0) &&
         first->common_zero == second->common_zero;
}

/// Adds the product that the first one gates, if there is one.
void add_gated_product(const ir::Graph& graph, const ir::Uses& uses, FewRows& chain) {
  const ir::Node& gate = chain.products[0];
  const ir::Store& stored = gate.stores[0];
  const auto reader =
      gate.stores.size() == 1 && stored.when.is(1) ? uses.only_reader(stored.value) : std::nullopt;
  if (!reader || !is_few_rows(graph, graph.nodes[*reader])) return;
  ir::Node gated = graph.nodes[*reader];
  const ir::MatMul& first = *gate.as<ir::MatMul>();
  const ir::MatMul& second = *gated.as<ir::MatMul>();
  if (gated.domain != gate.domain || second.a != first.a || second.b.type != first.b.type ||
      gated.needs_float32 != gate.needs_float32 || !are_packed_alike(graph, gate, gated))
    return;
  const Expr read = graph.load(stored.value, stored.index);
  for (ir::Store& store : gated.stores) {
    if (store.when.uses(ir::Variable::result)) return;
    const Expr own = substitute(store.element, ir::Variable::result, {ir::result(1, DataType::f32)});
    store.element =
        replace_loads(own, [&](const Expr& load) { return load == read ? stored.element : load; });
  }
  if (std::ranges::count(inputs_of(gated), stored.value) != 0) return;
  chain.products[0].stores = gated.stores;
  chain.products.push_back(std::move(gated));
  chain.later_nodes.push_back(*reader);
}

std::optional<RowNorm> norm_of(const RowChain& rows, const ir::Operand& input) {
  const auto point = rows.point_in(input.shape, input.element, false);
  const auto element = point ? rows.inlined(input.element, *point) : std::nullopt;
  const ir::Index own = axes(rows.space());
  if (!element || rows.row() != ir::Shape{input.shape.back()} || point->back() != own.back() ||
      ravel(leading_sizes(*point), leading_sizes(input.shape)) != ravel(leading_sizes(own), rows.rows()))
    return std::nullopt;
  const ir::Shape shape = {element_count(rows.rows()), input.shape.back()};
  ir::Index at = unravel(ir::axis(0, shape[0]), rows.rows());
  at.push_back(ir::axis(1, shape[1]));
  RowNorm norm = {.normalized = {input.type, shape, substitute(*element, ir::Variable::axis, at)}};
  for (const ir::Reduce& statistic : rows.statistics()) {
    const Expr& term = statistic.elements[0];
    if (term.type() != DataType::f32 || statistic != ir::Reduce::sum(rows.row(), term)) return std::nullopt;
    norm.terms.push_back(substitute(term, ir::Variable::axis, at));
  }
  return norm;
}

/// Whether only the chain's own nodes need what the norm stores, and the products only as their input.
bool hides_norm(const ir::Uses& uses, const RowChain& rows, const FewRows& chain, ir::NodeId first) {
  const std::vector<ir::ValueId> also_read = inputs_of(ir::Node{.stores = chain.products[0].stores});
  const auto is_inside = [&](ir::NodeId id) {
    return id == first || std::ranges::count(chain.later_nodes, id) != 0;
  };
  return std::ranges::all_of(rows.formulas(), [&](const RowChain::Formula& formula) {
    const ir::ValueId value = formula.store.value;
    return !uses.is_output[value] && std::ranges::all_of(uses.readers[value], is_inside) &&
           std::ranges::count(also_read, value) == 0;
  });
}

bool can_be_bound(const FewRows& chain) {
  ir::Reduce all_read;
  if (chain.norm) all_read.elements = chain.norm->terms;
  all_read.elements.push_back(chain.norm ? chain.norm->normalized.element
                                         : chain.products[0].as<ir::MatMul>()->a.element);
  for (const ir::Node& product : chain.products)
    all_read.elements.push_back(product.as<ir::MatMul>()->b.element);
  return suits_any_device({all_read, {}, chain.products[0].stores});
}

}  // namespace

bool has_weights(const ir::Graph& graph, const ir::MatMul& product) {
  const auto is_weight = [&](const Expr& load) { return graph.values[load.id()].constant.has_value(); };
  return !product.b.element.uses(ir::Variable::size) &&
         std::ranges::all_of(loads_in(product.b.element), is_weight);
}

std::optional<FewRows> few_rows_from(const ir::Graph& graph, const ir::Uses& uses, ir::NodeId first) {
  const ir::Node& node = graph.nodes[first];
  if (is_few_rows(graph, node)) {
    FewRows alone = {.products = {node}};
    FewRows pair = alone;
    add_gated_product(graph, uses, pair);
    return can_be_bound(pair) ? pair : alone;
  }
  if (node.as<ir::Reduce>() == nullptr || element_count(node.domain).bounds().max > kMostFewRows)
    return std::nullopt;
  const auto rows = RowChain::from(graph, uses, first);
  if (!rows || rows->next() < 0 || !is_few_rows(graph, graph.nodes[rows->next()])) return std::nullopt;
  const ir::Node& product = graph.nodes[rows->next()];
  FewRows chain = {norm_of(*rows, product.as<ir::MatMul>()->a),
                   {product},
                   {rows->nodes().begin() + 1, rows->nodes().end()}};
  chain.later_nodes.push_back(rows->next());
  add_gated_product(graph, uses, chain);
  if (!chain.norm || !hides_norm(uses, *rows, chain, first) || !can_be_bound(chain)) return std::nullopt;
  return chain;
}

}  // namespace nnpass::match
