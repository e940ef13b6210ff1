#include "apps/directml/operators/node.h"

#include <algorithm>

#include "apps/directml/operators/float64.h"
#include "apps/directml/operators/table.h"
#include "frontend/ops/scope.h"

namespace nnpass::directml {
namespace {

std::optional<size_t> find_slot(const std::vector<Slot>& slots, std::string_view field) {
  const auto found = std::ranges::find(slots, std::string(field) + "Tensor", &Slot::field);
  if (found == slots.end() || !found->tensor) return std::nullopt;
  return found - slots.begin();
}

Shape without_leading_ones(const Shape& shape) {
  return {std::ranges::find_if(shape, [](const Expr& extent) { return !extent.is(1); }), shape.end()};
}

}  // namespace

bool Node::has(std::string_view field) const {
  return find_slot(description.inputs, field) || find_slot(description.outputs, field) ||
         description.integers.contains(field) || description.reals.contains(field);
}

const Tensor& Node::tensor(std::string_view field) const {
  for (const std::vector<Slot>* slots : {&description.inputs, &description.outputs}) {
    if (const auto slot = find_slot(*slots, field)) return *(*slots)[*slot].tensor;
  }
  fail(Fault::invalid, "{}Tensor is NULL", field);
}

Operand Node::input(std::string_view field) const {
  const auto slot = find_slot(description.inputs, field);
  if (!slot) fail(Fault::invalid, "{}Tensor is NULL", field);
  return *inputs[*slot];
}

Operand Node::input(std::string_view field, int64_t rank) const {
  const Operand x = input(field);
  const Shape needed = without_leading_ones(x.shape);
  require(std::ssize(needed) <= rank && rank <= DML_TENSOR_DIMENSION_COUNT_MAX1,
          "{}Tensor is {}, which cannot be taken as {} dimensions", field, graph.text(x.shape), rank);
  return ops::reshaped(x, ops::joined(Shape(rank - needed.size(), 1), needed));
}

Operand Node::shaped(std::string_view field, const Shape& shape) const {
  const Operand x = input(field);
  require(without_leading_ones(x.shape) == without_leading_ones(shape), "{}Tensor's Sizes must be {}, not {}",
          field, graph.text(shape), graph.text(x.shape));
  return ops::reshaped(x, shape);
}

Expr Node::spread(std::string_view field, const Shape& shape, const Expr& otherwise) const {
  if (!has(field)) return otherwise;
  return graph.broadcast_to(input(field, std::ssize(shape)), shape, std::string(field) + "Tensor").element;
}

Operand Node::previous(std::string_view field) const {
  const Operand zeros = {type(field), shape(field), ir::number(type(field), 0)};
  const size_t slot = find_slot(description.outputs, field).value();
  return slot < before.size() ? before[slot].value_or(zeros) : zeros;
}

const Integers& Node::integers(std::string_view field, size_t count, int64_t least) const {
  const Integers& values = integers(field);
  require(values.size() == count, "{} must have {} entries, not {}", field, count, values.size());
  for (const int64_t value : values)
    require(least <= value && value <= INT32_MAX, "{} must be from {} to {}, not {}", field, least, INT32_MAX,
            value);
  return values;
}

Integers Node::padding(std::string_view field, size_t count) const {
  Integers values = integers(field);
  require(values.size() == count, "{} must have {} entries, not {}", field, count, values.size());
  for (int64_t& value : values) value = static_cast<int32_t>(value);
  return values;
}

const std::vector<double>& Node::reals(std::string_view field, size_t count) const {
  const std::vector<double>& values = description.reals.at(field);
  require(values.size() == count, "{} must have {} entries, not {}", field, count, values.size());
  return values;
}

Expr Node::constant(std::string_view field, std::string_view type_field) const {
  const bool is_float64 = tensor(main_output()).is_float64;
  if (description.reals.contains(field))
    return is_float64 ? to_float64(ir::number(DataType::f32, real(field))) : ir::number(type(), real(field));
  const auto stated = element_type(static_cast<uint32_t>(integer(type_field)));
  require(
      stated && stated->type == type() && is_float64 == (integer(type_field) == DML_TENSOR_DATA_TYPE_FLOAT64),
      "{} must be OutputTensor's DataType", type_field);
  return ir::constant(type(), ir::read_element(type(), &description.scalars.at(field), 0));
}

int Node::axis(int rank) const {
  require(integer("Axis") < rank, "Axis is {}, but there are {} dimensions", integer("Axis"), rank);
  return static_cast<int>(integer("Axis"));
}

Integers Node::axes(int rank) const {
  Integers sorted = integers("Axes");
  std::ranges::sort(sorted);
  for (const int64_t axis : sorted)
    require(axis < rank, "Axes holds {}, but there are {} dimensions", axis, rank);
  require(std::ranges::adjacent_find(sorted) == sorted.end(), "Axes holds an axis twice");
  return sorted;
}

std::vector<Operand> Node::onnx_outputs(std::string_view type, const Operands& operands,
                                        Attributes attributes, const std::vector<bool>& wanted) const {
  ops::Model model = {
      .operations = {{.name = name, .type = std::string(type), .attributes = std::move(attributes)}}};
  ops::Operation& operation = model.operations[0];
  std::vector<ops::Binding> bound;
  for (const std::optional<Operand>& operand : operands) {
    operation.inputs.push_back(operand ? std::to_string(operation.inputs.size()) : "");
    if (!operand) continue;
    model.inputs.push_back({operation.inputs.back()});
    bound.push_back(graph.bind(*operand));
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    operation.outputs.push_back(wanted[i] ? fmt::format("output {}", i) : "");
    if (wanted[i]) model.outputs.push_back(operation.outputs.back());
  }
  const std::vector<ops::Binding> given = ops::Scope(graph, model.opsets, extension).lower(model, bound);
  std::vector<Operand> results(wanted.size());
  for (size_t i = 0, next = 0; i < wanted.size(); ++i) {
    if (wanted[i]) results[i] = given[next++].tensor;
  }
  return results;
}

Operand Node::activated(const Operand& x) const {
  if (description.activations.empty()) return x;
  Description activation = description.activations[0];
  activation.inputs[0].tensor = activation.outputs[0].tensor =
      Tensor::dense(type(), ir::largest_sizes(x.shape));
  Node node = {graph, activation, name, extension, {ops::converted(x, type())}};
  with_context("FusedActivation", [&] { lower_node(node); });
  return *node.outputs[0];
}

void Node::output(std::string_view field, const Operand& x) {
  if (const auto slot = find_slot(description.outputs, field)) output_at(*slot, x);
}

void Node::output_at(size_t slot, const Operand& x) {
  const Tensor& tensor = *description.outputs[slot].tensor;
  require(without_leading_ones(x.shape) == without_leading_ones(tensor.shape()),
          "{}'s Sizes must be {}, not {}", description.outputs[slot].field, graph.text(x.shape),
          graph.text(tensor.shape()));
  outputs[slot] = graph.store(ops::converted(ops::reshaped(x, tensor.shape()), tensor.type));
}

}  // namespace nnpass::directml
