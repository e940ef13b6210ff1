#include "ir/graph.h"

#include <algorithm>

#include "base/error.h"
#include "ir/rewrite.h"

namespace nnpass::ir {

Expr Graph::add_size(std::string name, Interval range) {
  sizes.push_back({std::move(name), range});
  return size_variable(static_cast<int>(sizes.size()) - 1, range);
}

ValueId Graph::add_value(DataType type, Shape shape) {
  NNPASS_ASSERT(type != DataType::index);
  values.push_back({type, std::move(shape)});
  return static_cast<ValueId>(values.size()) - 1;
}

ValueId Graph::add_input(std::string name, DataType type, Shape shape) {
  inputs.push_back({std::move(name), add_value(type, std::move(shape))});
  return inputs.back().value;
}

ValueId Graph::add_constant(DataType type, Shape shape, Bytes content) {
  const ValueId value = add_value(type, std::move(shape));
  values[value].constant = std::move(content);
  return value;
}

ValueId Graph::add_map(DataType type, const Shape& shape, const std::function<Expr(const Index&)>& element) {
  // Copied first: `shape` may lie in `values`, which grows.
  Node node = {.domain = shape};
  const Index index = axes(shape);
  const Expr body = element(index);
  NNPASS_ASSERT(body.type() == compute_type(type));
  const ValueId value = add_value(type, node.domain);
  node.stores.push_back({value, index, body});
  nodes.push_back(std::move(node));
  return value;
}

ValueId Graph::add_node(DataType type, const Shape& shape, Core core) {
  const ValueId value = add_map(type, shape, [&](const Index&) { return result(0, type); });
  nodes.back().core = std::move(core);
  return value;
}

Expr Graph::load(ValueId value, const Index& index, const Expr& condition) const {
  NNPASS_ASSERT(index.size() == values.at(value).shape.size());
  return ir::load(value, values[value].type, index, condition);
}

Operand Graph::operand(ValueId value) const {
  const Value& tensor = values.at(value);
  return {tensor.type, tensor.shape, load(value, axes(tensor.shape))};
}

std::optional<ValueId> Graph::whole_value(const Operand& operand) const {
  if (operand.element.op() != Op::load) return std::nullopt;
  const ValueId value = operand.element.id();
  const Operand whole = this->operand(value);
  return whole.shape == operand.shape && whole.element == operand.element ? std::optional(value)
                                                                          : std::nullopt;
}

bool Graph::is_constant(const Expr& expr) const {
  if (expr.uses(Variable::size) || expr.uses(Variable::result)) return false;
  return std::ranges::all_of(loads_in(expr), [&](const Expr& load) {
    return values[load.id()].constant.has_value() && !values[load.id()].stays_packed;
  });
}

std::vector<std::string> Graph::size_names() const {
  std::vector<std::string> names;
  for (const NamedSize& size : sizes) names.push_back(size.name);
  return names;
}

Uses::Uses(const Graph& graph)
    : writer(graph.values.size(), -1), readers(graph.values.size()), is_output(graph.values.size()) {
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId value : inputs_of(graph.nodes[id])) readers[value].push_back(id);
    for (const Store& store : graph.nodes[id].stores) writer[store.value] = id;
  }
  for (const Port& output : graph.outputs) is_output[output.value] = true;
  for (const StateValue& kept : graph.state) is_output[kept.value] = true;
}

std::optional<NodeId> Uses::only_reader(ValueId value) const {
  if (is_output[value] || readers[value].size() != 1) return std::nullopt;
  return readers[value][0];
}

}  // namespace nnpass::ir
