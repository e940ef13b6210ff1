#include "optimize/editor.h"

#include <algorithm>
#include <unordered_set>

#include "ir/rewrite.h"

namespace nnpass::optimize {

Editor::Editor(ir::Graph& graph)
    : graph_(graph),
      inputs_(graph.nodes.size()),
      writer_(graph.values.size(), -1),
      readers_(graph.values.size()),
      is_output_(graph.values.size()) {
  for (ir::NodeId id = 0; id < node_count(); ++id) link(id);
  for (const ir::Port& output : graph.outputs) is_output_[output.value] = true;
}

void Editor::link(ir::NodeId id) {
  inputs_[id] = inputs_of(node(id));
  for (const ir::ValueId value : inputs_[id]) readers_[value].insert(id);
  for (const ir::Store& store : node(id).stores) writer_[store.value] = id;
}

void Editor::replace(ir::NodeId id, ir::Node node) {
  for (const ir::ValueId value : inputs_[id]) readers_[value].erase(id);
  graph_.nodes[id] = std::move(node);
  link(id);
}

void Editor::merge(ir::NodeId id, ir::Node node, ir::NodeId source) {
  node.names = std::move(graph_.nodes[id].names);
  add_names(node, graph_.nodes[source].names);
  replace(id, std::move(node));
}

void Editor::remove_if_unread(ir::ValueId value) {
  if (readers_[value].empty() && !is_output_[value]) remove(writer_[value]);
}

void Editor::finish() {
  std::erase_if(graph_.nodes, [](const ir::Node& node) { return node.stores.empty(); });
}

bool stores_plainly(const ir::Graph& graph, const ir::Node& node) {
  if (node.stores.size() != 1) return false;
  const ir::Store& store = node.stores[0];
  return store.when.is(1) && graph.values[store.value].shape == node.domain &&
         store.index == axes(node.domain);
}

std::optional<ir::Operand> as_formula(const ir::Graph& graph, const ir::Node& node) {
  if (node.as<ir::Map>() == nullptr || !stores_plainly(graph, node)) return std::nullopt;
  const ir::Store& store = node.stores[0];
  if (store.element.has_fold()) return std::nullopt;
  return ir::Operand{graph.values[store.value].type, node.domain, store.element};
}

std::optional<ir::Expr> as_view(const ir::Expr& element) {
  const bool is_rounded = element.op() == ir::Op::round_f16 || element.op() == ir::Op::round_bf16;
  const ir::Expr& load = is_rounded ? element.arg(0) : element;
  if (load.op() != ir::Op::load || std::ranges::any_of(load.args(), &ir::Expr::has_load)) return std::nullopt;
  return load;
}

ir::Expr read_through(const ir::Expr& load, const ir::Operand& formula) {
  return guarded(condition_of(load), formula.at(index_of(load)));
}

bool is_within_limits(const ir::Node& node) {
  bool is_shallow = true;
  int parts = 0;
  std::unordered_set<ir::ValueId> buffers;
  for_each_expr(node, [&](const ir::Expr& expr, const ir::Shape&) {
    is_shallow = is_shallow && expr.depth() <= kDeepestExpr;
    if (!is_shallow || expr.depth() == 0) return;
    visit(expr, [&](const ir::Expr& part) {
      ++parts;
      if (part.op() == ir::Op::load) buffers.insert(part.id());
    });
  });
  return is_shallow && parts <= kLargestExpr && buffers.size() + node.stores.size() <= kMostBuffers;
}

void add_names(ir::Node& node, const std::vector<std::string>& names) {
  // The pieces of one operator lie close together, so looking back a little finds the repeats.
  constexpr ptrdiff_t kLookBack = 64;
  for (const std::string& name : names) {
    const auto recent = node.names.end() - std::min(std::ssize(node.names), kLookBack);
    if (std::find(recent, node.names.end(), name) == node.names.end()) node.names.push_back(name);
  }
}

}  // namespace nnpass::optimize
