#include "frontend/ops/scope.h"

#include <algorithm>
#include <array>
#include <functional>
#include <queue>

#include "base/progress.h"
#include "frontend/ops/limits.h"
#include "frontend/ops/operator.h"

namespace nnpass::ops {
namespace {

/// With all that its bodies read.
void for_each_read(const Operation& operation, const std::function<void(const std::string&)>& visitor) {
  for (const std::string& name : operation.inputs) visitor(name);
  for (const auto& [key, attribute] : operation.attributes) {
    const auto* body = std::get_if<Subgraph>(&attribute);
    if (body == nullptr) continue;
    std::unordered_set<std::string_view> own;
    for (const Input& input : (*body)->inputs) own.insert(input.name);
    for (const auto& [name, tensor] : (*body)->constants) own.insert(name);
    for (const Operation& inner : (*body)->operations) own.insert(inner.outputs.begin(), inner.outputs.end());
    const auto visit_outer = [&](const std::string& name) {
      if (!own.contains(name)) visitor(name);
    };
    for (const Operation& inner : (*body)->operations) for_each_read(inner, visit_outer);
    for (const std::string& name : (*body)->outputs) visit_outer(name);
  }
}

/// The model's own order where that has writers first. Some tools save graphs in which it does not.
std::vector<const Operation*> writers_first(const std::vector<Operation>& operations) {
  std::unordered_map<std::string_view, size_t> writer;
  for (size_t i = 0; i < operations.size(); ++i) {
    for (const std::string& name : operations[i].outputs) writer.emplace(name, i);
  }
  writer.erase("");
  std::vector<std::vector<size_t>> readers(operations.size());
  std::vector<int64_t> awaited(operations.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < operations.size(); ++i) {
    for_each_read(operations[i], [&](const std::string& name) {
      const auto found = writer.find(name);
      if (found == writer.end()) return;
      readers[found->second].push_back(i);
      ++awaited[i];
    });
    if (awaited[i] == 0) ready.push(i);
  }
  std::vector<const Operation*> order;
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    order.push_back(&operations[next]);
    for (const size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (size_t i = 0; i < operations.size(); ++i) {
    if (awaited[i] != 0)
      fail(Fault::invalid, "{}: its inputs depend on a cycle in the graph", place_of(operations[i]));
  }
  return order;
}

/// Any other operator would take their bits for numbers.
void check_small_floats(const Operation& operation, const Call& call) {
  constexpr auto kAware = std::to_array<std::string_view>(
      {"Cast", "CastLike", "DequantizeLinear", "Expand", "Flatten", "Gather", "Identity", "QuantizeLinear",
       "Reshape", "Shape", "Size", "Squeeze", "Transpose", "Unsqueeze"});
  for (int i = 0; i < call.input_count(); ++i) {
    if (call.has_input(i) && call.binding(i).small_float != SmallFloat::none &&
        std::ranges::count(kAware, operation.type) == 0)
      fail(Fault::unsupported, "it takes no floats of 8 or 4 bits; cast {} first",
           quote(operation.inputs[i]));
  }
}

}  // namespace

Scope::Scope(Builder& builder, const std::map<std::string, int>& opsets, const Extension* extension,
             const Scope* outer)
    : builder_(builder), opsets_(opsets), extension_(extension), outer_(outer) {}

std::vector<Binding> Scope::lower(const Model& model, const std::vector<Binding>& inputs) {
  require(inputs.size() == model.inputs.size(), "its body takes {} inputs, not {}", model.inputs.size(),
          inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) bind(model.inputs[i].name, inputs[i]);
  for (const auto& entry : model.constants) {
    with_context("constant " + quote(entry.first), [&] {
      require(entry.second.sizes.size() <= kMaxRank, "its rank is above the limit of {}", kMaxRank);
      bind(entry.first, {.tensor = builder_.constant(entry.second),
                         .four_bit = entry.second.four_bit,
                         .small_float = entry.second.small_float});
    });
  }
  const std::vector<const Operation*> order = writers_first(model.operations);
  std::unordered_map<std::string, const Operation*> last_reader;
  for (const Operation* operation : order)
    for_each_read(*operation, [&](const std::string& name) { last_reader[name] = operation; });
  for (const std::string& name : model.outputs) last_reader[name] = nullptr;
  int64_t done = 0;
  for (const Operation* operation : order) {
    Progress::advance(CompilePhase::lowering, outer_ == nullptr ? done++ : 0, std::ssize(order));
    const std::string place = place_of(*operation);
    Origin before = builder_.set_origin({name_of(*operation), place});
    with_context(place, [&] { lower(*operation); });
    builder_.set_origin(std::move(before));
    for_each_read(*operation, [&](const std::string& name) {
      if (last_reader[name] == operation && names_.contains(name)) names_[name].hold.reset();
    });
  }
  std::vector<Binding> outputs;
  for (const std::string& name : model.outputs) outputs.push_back(find(name));
  return outputs;
}

std::vector<Binding> Scope::lower_body(const Model& body, const std::vector<Binding>& inputs) const {
  return Scope(builder_, opsets_, extension_, this).lower(body, inputs);
}

const Binding& Scope::find(const std::string& name) const {
  if (const auto found = names_.find(name); found != names_.end()) return found->second;
  if (outer_ == nullptr) fail(Fault::invalid, "no input, constant or node gives {}", quote(name));
  return outer_->find(name);
}

void Scope::bind(const std::string& name, const Binding& binding) {
  if (!names_.emplace(name, binding).second)
    fail(Fault::invalid, "the name {} is given to two tensors", quote(name));
}

void Scope::lower(const Operation& operation) {
  const bool is_extended = extension_ != nullptr && extension_->defines(operation);
  const Operator* entry = is_extended ? nullptr : &operator_for(operation);
  const auto opset = opsets_.find(operation.domain);
  Call call(builder_, *this, operation, opset == opsets_.end() ? kNewestOpset : opset->second);
  if (entry != nullptr && entry->fewest_inputs > 0 && entry->types != Types::any) {
    require(accepts(entry->types, call.input(0).type), "it takes {}, not {}", to_string(entry->types),
            to_string(call.input(0).type));
  }
  check_small_floats(operation, call);
  if (entry != nullptr) entry->lower(call);
  if (extension_ != nullptr) extension_->lower(operation, call);
  for (int i = 0; i < call.output_count(); ++i) {
    if (!call.wants(i)) continue;
    const std::optional<Binding>& output = call.outputs()[i];
    if (!output) fail(Fault::unsupported, "it has no output {} to give {}", i, quote(operation.outputs[i]));
    bind(operation.outputs[i], *output);
  }
}

}  // namespace nnpass::ops
