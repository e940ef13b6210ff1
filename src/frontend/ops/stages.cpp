#include "frontend/ops/stages.h"

#include <algorithm>

#include "ir/rewrite.h"

namespace nnpass::ops {

const Bytes* Stages::content(ir::ValueId value) {
  const auto tensor = tensors_.find(value);
  if (tensor == tensors_.end()) return nullptr;
  if (!contents_.contains(value)) contents_[value] = executor_.read(*tensor->second);
  return &contents_[value];
}

std::shared_ptr<void> Stages::hold(ir::ValueId value) {
  std::shared_ptr<void> token = holders_[value].lock();
  if (!token) holders_[value] = token = std::make_shared<char>();
  return token;
}

void Stages::catch_up() {
  for (; seen_ < std::ssize(graph_.nodes); ++seen_) {
    writers_[graph_.nodes[seen_].stores[0].value] = seen_;
    for (const ir::ValueId input : ir::inputs_of(graph_.nodes[seen_])) waiting_readers_[input].insert(seen_);
  }
}

bool Stages::is_awaited(ir::ValueId value) const {
  const auto holder = holders_.find(value);
  const auto readers = waiting_readers_.find(value);
  return (holder != holders_.end() && !holder->second.expired()) ||
         (readers != waiting_readers_.end() && !readers->second.empty());
}

std::set<ir::NodeId> Stages::nodes_for(std::vector<ir::ValueId> wanted) const {
  std::set<ir::NodeId> nodes;
  while (!wanted.empty()) {
    const ir::ValueId value = wanted.back();
    wanted.pop_back();
    if (graph_.values[value].constant || tensors_.contains(value) || value == graph_.draw) continue;
    const ir::NodeId writer = writers_.at(value);
    if (!nodes.insert(writer).second) continue;
    for (const ir::ValueId input : ir::inputs_of(graph_.nodes[writer])) wanted.push_back(input);
  }
  return nodes;
}

std::set<size_t> Stages::checks_of(const std::set<ir::NodeId>& nodes) const {
  const std::vector<ir::IndexCheck>& checks = graph_.checks;
  std::set<size_t> found;
  for (const ir::NodeId id : nodes) {
    const ir::ValueId value = graph_.nodes[id].stores[0].value;
    auto check = std::ranges::upper_bound(checks, value, {}, &ir::IndexCheck::end_result);
    for (; check != checks.end() && check->first_result <= value; ++check)
      found.insert(check - checks.begin());
  }
  return found;
}

std::set<ir::NodeId> Stages::nodes_with_checks_for(std::vector<ir::ValueId> wanted) const {
  for (std::set<size_t> seen;;) {
    std::set<ir::NodeId> nodes = nodes_for(wanted);
    const size_t before = wanted.size();
    for (const size_t number : checks_of(nodes)) {
      if (checked_.contains(number) || !seen.insert(number).second) continue;
      for (const ir::Expr& load : ir::loads_in(graph_.checks[number].indices.element))
        wanted.push_back(load.id());
    }
    if (wanted.size() == before) return nodes;
  }
}

void Stages::compute(const std::vector<ir::ValueId>& wanted) {
  catch_up();
  const std::set<ir::NodeId> nodes = nodes_with_checks_for(wanted);
  if (nodes.empty()) return;

  // Values are numbered afresh, so that the steps of a loop give equal stages. Earlier results enter as
  // inputs: as constants they would be folded, which moves work to the host.
  ir::Graph stage = {.sizes = graph_.sizes};
  std::vector<ir::ValueId> read;
  Residents inputs;
  std::unordered_map<ir::ValueId, ir::ValueId> renumbered;
  const auto number_of = [&](ir::ValueId id) {
    if (const auto found = renumbered.find(id); found != renumbered.end()) return found->second;
    const auto number = static_cast<ir::ValueId>(stage.values.size());
    stage.values.push_back(graph_.values[id]);
    if (!graph_.values[id].constant && tensors_.contains(id)) {
      stage.inputs.push_back({"value " + std::to_string(number), number});
      read.push_back(id);
      inputs.push_back(tensors_.at(id));
    }
    return renumbered[id] = number;
  };
  const auto renumber = [&](ir::Expr& expr, const ir::Shape&) {
    expr = ir::replace_loads(expr, [&](const ir::Expr& load) {
      return ir::load(number_of(load.id()), load.type(), ir::index_of(load), ir::condition_of(load));
    });
  };
  for (const ir::NodeId id : nodes) {
    ir::Node node = graph_.nodes[id];
    for (const ir::ValueId input : ir::inputs_of(node)) waiting_readers_[input].erase(id);
    ir::for_each_expr(node, renumber);
    node.stores[0].value = number_of(node.stores[0].value);
    stage.nodes.push_back(std::move(node));
  }
  for (const size_t number : checks_of(nodes)) {
    ir::IndexCheck check = graph_.checks[number];
    const auto is_here = [&](const ir::Expr& load) {
      return renumbered.contains(load.id()) || graph_.values[load.id()].constant;
    };
    // The first stage of an operator checks even indices that no node reads, as when only one is valid.
    const bool is_first = checked_.insert(number).second;
    if (!is_first && !std::ranges::all_of(ir::loads_in(check.indices.element), is_here)) continue;
    renumber(check.indices.element, check.indices.shape);
    check.first_result = 0;
    check.end_result = INT32_MAX;
    stage.checks.push_back(std::move(check));
  }
  if (renumbered.contains(graph_.draw)) stage.draw = renumbered.at(graph_.draw);

  const auto is_needed = [&](ir::ValueId value) {
    return is_awaited(value) || std::ranges::count(wanted, value) != 0;
  };
  std::vector<ir::ValueId> kept;
  for (const ir::NodeId id : nodes) {
    const ir::ValueId value = graph_.nodes[id].stores[0].value;
    if (!is_needed(value)) continue;
    kept.push_back(value);
    stage.outputs.push_back({"value " + std::to_string(number_of(value)), number_of(value)});
  }
  const Residents outputs = executor_.run(stage, inputs);
  for (size_t i = 0; i < kept.size(); ++i) set(kept[i], outputs.at(i));

  // What was never held may be part of the operator that is being lowered.
  for (const ir::ValueId value : read) {
    if (writers_.contains(value) && holders_.contains(value) && !is_needed(value)) tensors_.erase(value);
  }
}

}  // namespace nnpass::ops
