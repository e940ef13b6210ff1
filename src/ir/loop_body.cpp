#include "ir/loop_body.h"

#include <utility>

#include "ir/rewrite.h"

namespace nnpass::ir {

LoopBody::LoopBody(const Graph& outer, std::vector<NamedSize> sizes)
    : outer_(outer), graph_{.sizes = std::move(sizes)} {}

ValueId LoopBody::add_state(const Operand& first) {
  inputs_.push_back(first);
  return graph_.add_input("state " + std::to_string(states_++), first.type, first.shape);
}

Expr LoopBody::captured(const Expr& expr) {
  return replace_loads(expr, [&](const Expr& load) {
    const auto [own, is_new] = own_values_.try_emplace(load.id());
    const Value& value = outer_.values[load.id()];
    if (is_new && value.constant) {
      own->second = static_cast<ValueId>(graph_.values.size());
      graph_.values.push_back(value);
    } else if (is_new) {
      own->second = graph_.add_input("input " + std::to_string(inputs_.size()), value.type, value.shape);
      inputs_.push_back(outer_.operand(load.id()));
    }
    return graph_.load(own->second, index_of(load), condition_of(load));
  });
}

void LoopBody::add_copy(Node node) {
  for_each_expr(node, [&](Expr& expr, const Shape&) { expr = captured(expr); });
  for (Store& store : node.stores) {
    const Value& value = outer_.values[store.value];
    const ValueId own = graph_.add_value(value.type, value.shape);
    stand_for(std::exchange(store.value, own), own);
  }
  graph_.nodes.push_back(std::move(node));
}

void LoopBody::add_output(const Operand& x, std::vector<std::string> names) {
  const ValueId value = graph_.add_map(x.type, x.shape, [&](const Index&) { return x.element; });
  graph_.nodes.back().names = std::move(names);
  graph_.outputs.push_back({"output " + std::to_string(graph_.outputs.size()), value});
}

Routine LoopBody::finish(const Expr& turns) && {
  return {Loop{std::make_shared<const Graph>(std::move(graph_)), turns, states_}, std::move(inputs_)};
}

}  // namespace nnpass::ir
