#include "frontend/ops/call.h"

#include <algorithm>

#include "frontend/ops/limits.h"
#include "frontend/ops/scope.h"

namespace nnpass::ops {
namespace {

/// Exporters write the ends of int64 for "as far as possible", and sums of those would not be exact.
int64_t within_reach(int64_t size) { return std::clamp(size, -2 * kMaxElements, 2 * kMaxElements); }

}  // namespace

Call::Call(Builder& builder, const Scope& scope, const Operation& operation, int opset)
    : graph(builder), opset(opset), scope_(scope), operation_(operation), outputs_(operation.outputs.size()) {
  for (const std::string& name : operation.inputs) {
    inputs_.push_back(name.empty() ? std::nullopt : std::optional(scope.find(name)));
  }
}

std::string Call::input_name(int i) const { return "input " + quote(operation_.inputs[i]); }

const Binding& Call::binding(int i) const {
  if (i < input_count()) {
    if (const std::optional<Binding>& given = inputs_[i]) return *given;
  }
  fail(Fault::invalid, "input {} is missing", i);
}

const Operand& Call::input(int i, int rank) const {
  const Operand& x = input(i);
  if (rank_of(x) == rank) return x;
  fail(Fault::invalid, "{} must have rank {}, but is {}", input_name(i), rank, graph.text(x.shape));
}

const Operand& Call::input_of_rank_from(int i, int rank) const {
  const Operand& x = input(i);
  if (rank_of(x) >= rank) return x;
  fail(Fault::invalid, "{} must have rank {} or more, but is {}", input_name(i), rank, graph.text(x.shape));
}

const Operand& Call::input_like(int i, int like) const {
  const Operand& x = input(i);
  if (x.type == input(like).type) return x;
  fail(Fault::invalid, "{} is {} but {} is {}; cast one of them", input_name(like),
       to_string(input(like).type), input_name(i), to_string(x.type));
}

const Operand& Call::indices(int i) const {
  const Operand& x = input(i);
  if (is_signed_integer(x.type) || is_unsigned_integer(x.type)) return x;
  fail(Fault::invalid, "{} must hold integers, not {}", input_name(i), to_string(x.type));
}

Expr Call::scalar(int i) const {
  const Operand& x = input(i);
  if (ir::element_count(x.shape).is(1)) return x.element;
  fail(Fault::invalid, "{} must have one element, but is {}", input_name(i), graph.text(x.shape));
}

Shape Call::sizes(int i) const {
  Shape sizes = graph.sizes(indices(i), input_name(i));
  for (Expr& size : sizes) {
    if (const auto value = size.as_int()) size = within_reach(*value);
  }
  return sizes;
}

Expr Call::size(int i) const {
  scalar(i);
  return sizes(i)[0];
}

Integers Call::integers(int i) const {
  Shape elements = graph.elements(indices(i), input_name(i));
  for (Expr& element : elements) element = graph.as_size(element);
  Integers values = graph.fixed(elements, input_name(i));
  std::ranges::transform(values, values.begin(), within_reach);
  return values;
}

std::vector<double> Call::reals(int i) const {
  const Operand& x = input(i);
  std::vector<double> reals;
  for (const Expr& element : graph.elements(x, input_name(i))) {
    const auto real = ir::cast(DataType::f64, element).as_real();
    if (!real) graph.await_sizes(input_name(i), {element});
    reals.push_back(*real);
  }
  return reals;
}

Integers Call::integers(int i, const std::string& attribute) const {
  return has_input(i) ? integers(i) : integers(attribute);
}

template <class T>
const T& Call::attribute(const std::string& name, std::string_view kind) const {
  require(has(name), "the attribute {} is missing", name);
  const T* value = std::get_if<T>(&operation_.attributes.at(name));
  require(value != nullptr, "the attribute {} must be {}", name, kind);
  return *value;
}

int64_t Call::integer(const std::string& name, std::optional<int64_t> fallback) const {
  return fallback && !has(name) ? *fallback : attribute<int64_t>(name, "an integer");
}

int64_t Call::positive(const std::string& name, std::optional<int64_t> fallback) const {
  const int64_t value = integer(name, fallback);
  require(0 < value && value <= INT32_MAX, "{} must be from 1 to {}, not {}", name, INT32_MAX, value);
  return value;
}

double Call::real(const std::string& name, std::optional<double> fallback) const {
  if (fallback && !has(name)) return *fallback;
  if (has(name) && std::holds_alternative<int64_t>(operation_.attributes.at(name))) {
    return static_cast<double>(integer(name));
  }
  return attribute<float>(name, "a number");
}

std::string Call::text(const std::string& name, std::optional<std::string> fallback) const {
  return fallback && !has(name) ? *fallback : attribute<std::string>(name, "a string");
}

std::string Call::choice(const std::string& name, std::initializer_list<std::string_view> choices) const {
  std::string chosen = text(name, "");
  if (chosen.empty()) return std::string(*choices.begin());
  if (std::ranges::find(choices, chosen) != choices.end()) return chosen;
  std::string list;
  for (const std::string_view choice : choices) list.append(list.empty() ? "" : ", ").append(choice);
  fail(Fault::invalid, "{} {} is not one of {}", name, quote(chosen), list);
}

Integers Call::integers(const std::string& name) const {
  return has(name) ? attribute<Integers>(name, "a list of integers") : Integers();
}

std::vector<double> Call::reals(const std::string& name) const {
  if (!has(name)) return {};
  const auto& floats = attribute<std::vector<float>>(name, "a list of floats");
  return {floats.begin(), floats.end()};
}

std::vector<std::string> Call::texts(const std::string& name) const {
  return has(name) ? attribute<std::vector<std::string>>(name, "a list of strings")
                   : std::vector<std::string>();
}

const Tensor& Call::tensor(const std::string& name) const { return attribute<Tensor>(name, "a tensor"); }

std::vector<Binding> Call::lower_body(const std::string& name, const std::vector<Binding>& inputs) const {
  return scope_.lower_body(*attribute<Subgraph>(name, "a graph"), inputs);
}

ElementType Call::type(const std::string& name, std::optional<DataType> fallback) const {
  // 0 is ONNX's number for "undefined".
  if (fallback && integer(name, 0) == 0) return {*fallback};
  const auto type = find_element_type(integer(name));
  const bool converts = operation_.type == "Cast" || operation_.type == "QuantizeLinear";
  if (type && type->small_float != SmallFloat::none && !converts)
    fail(Fault::unsupported, "it gives no floats of 8 or 4 bits");
  if (type) return *type;
  fail(Fault::unsupported, "the element type {} is not supported", unsupported_type_name(integer(name)));
}

int Call::axis(int rank, std::optional<int64_t> fallback) const {
  return checked_axis(integer("axis", fallback), rank);
}

void Call::output(int i, const Operand& x, bool four_bit) {
  if (!wants(i)) return;
  require(rank_of(x) <= kMaxRank, "the result has rank {}, above the limit of {}", rank_of(x), kMaxRank);
  outputs_[i] = graph.bind(x, four_bit);
}

void Call::output_as(ElementType type, const Operand& x, int i) {
  output(i, x, type.four_bit);
  if (wants(i)) outputs_[i].value().small_float = type.small_float;
}

void Call::pass_on(int i, const Binding& x) {
  if (x.sequence == nullptr) return output_as(x.element_type(), x.tensor, i);
  if (wants(i)) outputs_[i] = x;
}

int checked_axis(int64_t axis, int rank) {
  require(-rank <= axis && axis < rank, "axis {} does not exist in a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Integers checked_axes(const Integers& axes, int rank) {
  Integers checked;
  for (const int64_t axis : axes) {
    require(std::ranges::count(checked, checked_axis(axis, rank)) == 0, "axis {} is named twice", axis);
    checked.push_back(checked_axis(axis, rank));
  }
  return checked;
}

}  // namespace nnpass::ops
