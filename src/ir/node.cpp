#include "ir/node.h"

#include <array>
#include <cmath>
#include <unordered_set>

#include "base/error.h"
#include "ir/graph.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::ir {
namespace {

/// The operands of a core, through which constness carries.
template <class CoreType, class Visitor>
void for_each_operand(CoreType& core, const Visitor& visitor) {
  if (auto* conv = std::get_if<Conv>(&core)) {
    for (auto& source : conv->sources) visitor(source);
    visitor(conv->weights);
  } else if (auto* product = std::get_if<MatMul>(&core)) {
    visitor(product->a);
    visitor(product->b);
  } else if (auto* concat = std::get_if<Concat>(&core)) {
    for (auto& part : concat->parts) visitor(part);
  } else if (auto* routine = std::get_if<Routine>(&core)) {
    for (auto& input : routine->inputs) visitor(input);
  } else if (auto* opaque = std::get_if<Opaque>(&core)) {
    for (auto& input : opaque->inputs) visitor(input);
  }
}

template <class NodeType, class Visitor>
void visit_exprs(NodeType& node, const Visitor& visitor) {
  for_each_operand(node.core, [&](auto& operand) { visitor(operand.element, operand.shape); });
  if (auto* reduce = std::get_if<Reduce>(&node.core)) {
    Shape space = node.domain;
    space.insert(space.end(), reduce->over.begin(), reduce->over.end());
    for (auto& element : reduce->elements) visitor(element, space);
  }
  for (auto& store : node.stores) {
    for (auto& coordinate : store.index) visitor(coordinate, node.domain);
    visitor(store.element, node.domain);
    visitor(store.when, node.domain);
  }
}

/// The element at `at` of the parts from `first` to `last`, which begin at `starts`. Halving keeps the
/// expression shallow however many parts there are.
Expr element_among(const Concat& concat, const Index& at, const Shape& starts, size_t first, size_t last) {
  const Expr& position = at[concat.axis];
  if (first == last) {
    Index inner = at;
    inner[concat.axis] = position - starts[first];
    const Expr is_here = le(starts[first], position) & lt(position, starts[first + 1]);
    return guarded(is_here, concat.parts[first].at(inner));
  }
  const size_t middle = (first + last) / 2;
  return select(lt(position, starts[middle + 1]), element_among(concat, at, starts, first, middle),
                element_among(concat, at, starts, middle + 1, last));
}

Reduce sum_for(const Conv& conv, const Shape& domain) {
  const Operand input = conv.input();
  const Shape over(conv.weights.shape.begin() + 1, conv.weights.shape.end());
  const Index out = axes(domain);
  Index tap = axes(over, static_cast<int>(domain.size()));

  const Expr group = out[1] / (domain[1] / conv.groups);
  Index in = {out[0], group * over[0] + tap[0]};
  Expr in_picture = boolean(true);
  for (size_t i = 0; i < conv.strides.size(); ++i) {
    in.push_back(out[i + 2] * conv.strides[i] + tap[i + 1] * conv.dilations[i] - conv.pads_before[i]);
    in_picture = in_picture & inside(in.back(), input.shape[i + 2]);
  }
  tap.insert(tap.begin(), out[1]);
  return Reduce::sum(over, guarded(in_picture, input.at(in)) * conv.weights.at(tap));
}

Reduce sum_for(const MatMul& product, const Shape& domain) {
  const size_t rank = domain.size();
  const Expr depth = product.a.shape.back();
  Index in_a = axes(domain);
  Index in_b = in_a;
  in_a[rank - 1] = in_b[rank - 2] = axis(static_cast<int>(rank), depth);
  return Reduce::sum({depth}, product.a.at(in_a) * product.b.at(in_b));
}

Reduce reduce_by(Op op, Shape over, const Expr& element, double identity) {
  const DataType type = element.type();
  return {std::move(over), {element}, {number(type, identity)}, {make(op, {local(0, type), local(1, type)})}};
}

}  // namespace

Expr Operand::at(const Index& index) const {
  NNPASS_ASSERT(index.size() == shape.size());
  return substitute(element, Variable::axis, index);
}

Reduce Reduce::sum(Shape over, const Expr& element) {
  return reduce_by(Op::add, std::move(over), element, 0);
}

Reduce Reduce::maximum(Shape over, const Expr& element) {
  return reduce_by(Op::max, std::move(over), element, element.type() == DataType::boolean ? 0 : -INFINITY);
}

bool Conv::is_pointwise(const Shape& domain) const {
  for (size_t i = 0; i < strides.size(); ++i) {
    if (!weights.shape[i + 2].is(1) || strides[i] != 1 || !pads_before[i].is(0)) return false;
    if (sources[0].shape[i + 2] != domain[i + 2]) return false;
  }
  return true;
}

Operand Conv::input() const { return Concat{1, sources}.joined(); }

Operand Concat::joined() const {
  if (parts.size() == 1) return parts[0];
  Shape starts = {0};
  for (const Operand& part : parts) starts.push_back(starts.back() + part.shape[axis]);
  Shape shape = parts[0].shape;
  shape[axis] = starts.back();
  return {parts[0].type, shape, element_among(*this, axes(shape), starts, 0, parts.size() - 1)};
}

std::string_view kind_of(const Node& node) {
  constexpr auto kNames = std::to_array<std::string_view>({"Map", "Reduce", "Conv", "MatMul", "Concat"});
  constexpr auto kAlgorithms = std::to_array<std::string_view>(
      {"Sort", "Scan", "Scatter", "Compaction", "Suppression", "Recurrence", "Loop"});
  static_assert(kNames.size() + 2 == std::variant_size_v<Core>);
  static_assert(kAlgorithms.size() == std::variant_size_v<Algorithm>);
  if (const auto* routine = node.as<Routine>()) return kAlgorithms.at(routine->algorithm.index());
  if (const auto* opaque = node.as<Opaque>()) return opaque->op->name;
  return kNames.at(node.core.index());
}

void for_each_expr(Node& node, const std::function<void(Expr&, const Shape&)>& visitor) {
  visit_exprs(node, visitor);
}

void for_each_expr(const Node& node, const std::function<void(const Expr&, const Shape&)>& visitor) {
  visit_exprs(node, visitor);
}

std::vector<ValueId> inputs_of(const Node& node) {
  std::vector<ValueId> inputs;
  std::unordered_set<ValueId> seen;
  for_each_expr(node, [&](const Expr& expr, const Shape&) {
    for (const Expr& load : loads_in(expr)) {
      if (seen.insert(load.id()).second) inputs.push_back(load.id());
    }
  });
  return inputs;
}

DataType result_type(const Node& node, int i) {
  if (const auto* loop = node.runs<Loop>()) return loop->body->values[loop->body->outputs[i].value].type;
  const bool gives_positions = node.runs<Sort>() != nullptr || node.runs<Compaction>() != nullptr ||
                               node.runs<Suppression>() != nullptr;
  return gives_positions ? DataType::i32 : node.as<Routine>()->inputs[0].type;
}

bool has_definition(const Node& node) {
  return node.as<Routine>() == nullptr && node.as<Opaque>() == nullptr;
}

Node definition_of(const Node& node) {
  NNPASS_ASSERT(node.as<Routine>() == nullptr);
  if (node.as<Opaque>() != nullptr) {
    fail(Fault::unsupported, "what a custom kernel gives for {} cannot be known while compiling",
         quote(kind_of(node)));
  }
  Node plain = node;
  if (const auto* conv = node.as<Conv>()) plain.core = sum_for(*conv, node.domain);
  if (const auto* product = node.as<MatMul>()) plain.core = sum_for(*product, node.domain);
  if (const auto* concat = node.as<Concat>()) {
    const Expr element = concat->joined().element;
    plain.core = Map();
    for (Store& store : plain.stores) store.element = substitute(store.element, Variable::result, {element});
  }
  return plain;
}

}  // namespace nnpass::ir
