#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "base/hash.h"
#include "ir/editor.h"
#include "ir/rewrite.h"
#include "passes/equal_constants.h"
#include "passes/passes.h"

namespace nnpass::passes {
namespace {

uint64_t hash_of_work(const ir::Node& node) {
  uint64_t hash = node.core.index();
  for_each_expr(node,
                [&](const ir::Expr& expr, const ir::Shape&) { hash = hash_combine(hash, expr.digest()[0]); });
  return hash;
}

bool does_same_work(const ir::Graph& graph, const ir::Node& a, const ir::Node& b) {
  const auto stores_same = [&](const ir::Store& x, const ir::Store& y) {
    const ir::Value& first = graph.values[x.value];
    const ir::Value& second = graph.values[y.value];
    return first.type == second.type && first.shape == second.shape && x.index == y.index &&
           x.element == y.element && x.when == y.when;
  };
  return a.core == b.core && a.domain == b.domain && std::ranges::equal(a.stores, b.stores, stores_same);
}

}  // namespace

void merge_common_subexpressions(ir::Graph& graph) {
  std::vector<bool> is_output(graph.values.size());
  for (const ir::Port& output : graph.outputs) is_output[output.value] = true;
  std::vector<ir::ValueId> first_equal(graph.values.size());
  std::iota(first_equal.begin(), first_equal.end(), 0);
  const auto read_first = [&](const ir::Expr& load) {
    const ir::ValueId first = first_equal[load.id()];
    return first == load.id() ? load : graph.load(first, index_of(load), condition_of(load));
  };

  EqualConstants equal_constants(graph);
  std::unordered_multimap<uint64_t, ir::Node*> seen;
  for (ir::Node& node : graph.nodes) {
    for_each_expr(node, [&](ir::Expr& expr, const ir::Shape&) {
      expr = replace_loads(expr, read_first);
      // Weights are left alone, since comparing them would take long and find nothing.
      if (node.as<ir::Map>() != nullptr) expr = equal_constants.canonical(expr);
    });
    const uint64_t hash = hash_of_work(node);
    const auto [first, last] = seen.equal_range(hash);
    const auto twin = std::find_if(
        first, last, [&](const auto& entry) { return does_same_work(graph, *entry.second, node); });
    if (twin == last) {
      seen.emplace(hash, &node);
    } else if (std::ranges::none_of(node.stores,
                                    [&](const ir::Store& store) { return is_output[store.value]; })) {
      for (size_t i = 0; i < node.stores.size(); ++i)
        first_equal[node.stores[i].value] = twin->second->stores[i].value;
      ir::add_names(*twin->second, node.names);
      node.stores.clear();
    }
  }
  std::erase_if(graph.nodes, [](const ir::Node& node) { return node.stores.empty(); });
}

}  // namespace nnpass::passes
