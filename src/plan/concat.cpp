#include "plan/concat.h"

#include <algorithm>
#include <unordered_map>

#include "ir/index_algebra.h"
#include "ir/rewrite.h"

namespace nnpass::plan {
namespace {

/// Beyond this, one kernel for all the parts would need more buffers than some APIs bind.
constexpr size_t kMostPartsInOneKernel = 12;

class ConcatDissolver {
 public:
  ConcatDissolver(ir::Graph& graph, const ir::Uses& uses, std::span<const Choice> choices, Layouts& layouts)
      : graph_(graph), uses_(uses), layouts_(layouts), choice_of_(graph.nodes.size()) {
    for (const Choice& choice : choices) {
      for (const ir::NodeId id : choice.nodes()) choice_of_[id] = &choice;
    }
  }

  std::vector<ir::Node> dissolve(ir::NodeId id, bool in_place) {
    const ir::Node& node = graph_.nodes[id];
    const ir::Concat& concat = *node.as<ir::Concat>();
    const ir::ValueId whole = node.stores[0].value;
    const int64_t block = layouts_.find(whole)->axes[concat.axis].block;

    ir::Shape starts;
    ir::Expr end = 0;
    std::unordered_map<ir::ValueId, int> times_read;
    for (const ir::Operand& part : concat.parts) {
      if (!provably_multiple(end, block)) return {node};
      starts.push_back(end);
      end = end + part.shape[concat.axis];
      for (const ir::Expr& load : loads_in(part.element)) ++times_read[load.id()];
    }

    std::vector<size_t> left;
    for (size_t i = 0; i < concat.parts.size(); ++i) {
      const ir::Operand& part = concat.parts[i];
      if (in_place && is_whole_value(part, whole) && times_read[part.element.id()] == 1 &&
          can_lie_in(part.element.id(), whole, id)) {
        layouts_.join(part.element.id(), whole, concat.axis, starts[i]);
      } else {
        left.push_back(i);
      }
    }
    if (left.size() == concat.parts.size() && left.size() <= kMostPartsInOneKernel) return {node};

    std::vector<ir::Node> copies;
    for (const size_t i : left) {
      const ir::Operand& part = concat.parts[i];
      const ir::ValueId slice = graph_.add_value(graph_.values[whole].type, part.shape);
      layouts_.join(slice, whole, concat.axis, starts[i]);
      copies.push_back({ir::Map(), part.shape, {{slice, axes(part.shape), part.element}}, node.names});
    }
    return copies;
  }

 private:
  bool is_whole_value(const ir::Operand& part, ir::ValueId whole) const {
    const auto value = graph_.whole_value(part);
    return value && graph_.values[*value].type == graph_.values[whole].type;
  }

  std::vector<ir::NodeId> nodes_with(ir::NodeId id) const {
    return choice_of_[id] != nullptr ? choice_of_[id]->nodes() : std::vector{id};
  }

  /// No step may read and write the memory of one tensor.
  bool can_lie_in(ir::ValueId part, ir::ValueId whole, ir::NodeId concat) const {
    if (!layouts_.could_join(part, whole)) return false;
    const auto is_there = [&](ir::ValueId value) { return layouts_.owner(value) == layouts_.owner(whole); };
    for (const ir::NodeId writer : nodes_with(uses_.writer[part])) {
      if (std::ranges::any_of(inputs_of(graph_.nodes[writer]), is_there)) return false;
    }
    for (const ir::NodeId reader : uses_.readers[part]) {
      if (reader == concat) continue;
      for (const ir::NodeId id : nodes_with(reader)) {
        if (std::ranges::any_of(graph_.nodes[id].stores, is_there, &ir::Store::value)) return false;
      }
    }
    return true;
  }

  ir::Graph& graph_;
  const ir::Uses& uses_;
  Layouts& layouts_;
  std::vector<const Choice*> choice_of_;
};

}  // namespace

bool is_plain_concat(const ir::Graph& graph, const ir::Node& node) {
  if (node.as<ir::Concat>() == nullptr || node.stores.size() != 1) return false;
  const ir::Store& store = node.stores[0];
  return store.element.is_variable(ir::Variable::result) && store.when.is(1) &&
         graph.values[store.value].shape == node.domain && store.index == axes(node.domain);
}

std::map<ir::NodeId, std::vector<ir::Node>> dissolve_concats(ir::Graph& graph, const ir::Uses& uses,
                                                             std::span<const ir::NodeId> concats,
                                                             std::span<const Choice> choices,
                                                             Layouts& layouts, bool in_place) {
  ConcatDissolver dissolver(graph, uses, choices, layouts);
  std::map<ir::NodeId, std::vector<ir::Node>> replacements;
  // Last first, so that a whole has its final place before its parts join it.
  for (auto id = concats.rbegin(); id != concats.rend(); ++id)
    replacements[*id] = dissolver.dissolve(*id, in_place);
  return replacements;
}

}  // namespace nnpass::plan
