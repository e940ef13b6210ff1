#include "interpreter/interpreter.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/error.h"
#include "base/integers.h"
#include "interpreter/cost.h"
#include "interpreter/node_runner.h"
#include "interpreter/routines.h"
#include "interpreter/strided_copy.h"
#include "ir/recurrence.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::interpreter {
namespace {

/// The tensors that exist so far, beside the graph's constants.
class Tensors {
 public:
  Tensors(const ir::Graph& graph, std::span<const int64_t> sizes) : graph_(graph), sizes_(sizes) {}

  const Bytes& content(ir::ValueId value) const {
    if (const auto found = contents_.find(value); found != contents_.end()) return found->second;
    const std::optional<Bytes>& constant = graph_.values.at(value).constant;
    if (!constant) fail(Fault::internal, "a bug in nnpass: value {} is read before it is written", value);
    return *constant;
  }

  void set(ir::ValueId value, Bytes content) { contents_[value] = std::move(content); }
  void release(ir::ValueId value) { contents_.erase(value); }

  size_t bytes_of(const ir::Value& value) const {
    int64_t bytes = byte_size(value.type);
    for (const int64_t size : ir::sizes_for(value.shape, sizes_)) bytes = saturating_mul(bytes, size);
    return static_cast<size_t>(bytes);
  }

  /// A store to the value one past the graph's last goes to `extra`.
  void run(const ir::Node& node, const ir::Value& extra = {}) {
    if (node.as<ir::Routine>() != nullptr) return run_routine(node);
    Setting setting = {.sizes = sizes_};
    const auto describe = [&](ir::ValueId id) -> const ir::Value& {
      return id == extra_value() ? extra : graph_.values.at(id);
    };
    const auto bind = [&](ir::ValueId id) {
      const ir::Value& value = describe(id);
      NNPASS_ASSERT(content(id).size() >= bytes_of(value));
      setting.buffers[id] = {value.type, ir::sizes_for(value.shape, sizes_), content(id).data()};
    };
    for (const ir::ValueId input : ir::inputs_of(node)) bind(input);
    for (const ir::Store& store : node.stores) {
      if (!contents_.contains(store.value))
        set(store.value, Bytes::allocate(bytes_of(describe(store.value))));
      bind(store.value);
    }
    run_node(node, std::move(setting));
  }

  Bytes evaluate(const ir::Operand& operand) {
    run({.domain = operand.shape, .stores = {{extra_value(), ir::axes(operand.shape), operand.element}}},
        {operand.type, operand.shape});
    return std::move(contents_.extract(extra_value()).mapped());
  }

 private:
  ir::ValueId extra_value() const { return static_cast<ir::ValueId>(graph_.values.size()); }

  /// All its results.
  std::vector<Bytes> run_loop(const ir::Loop& loop, std::vector<Bytes> inputs) const {
    const int64_t turns = ir::evaluate(loop.turns, sizes_);
    std::vector<Bytes> results(inputs.begin(), inputs.begin() + loop.states);
    for (const ir::Port& output : std::span(loop.body->outputs).subspan(loop.states))
      results.push_back(Bytes::allocate(turns * bytes_of(loop.body->values[output.value])));
    std::vector<int64_t> sizes(sizes_.begin(), sizes_.end());
    sizes.resize(loop.body->sizes.size());
    for (int64_t turn = 0; turn < turns; ++turn) {
      sizes.back() = turn;
      const std::vector<Bytes> outputs = interpreter::run(*loop.body, inputs, sizes);
      for (int i = 0; i < loop.states; ++i) results[i] = inputs[i] = outputs[i];
      for (size_t i = loop.states; i < outputs.size(); ++i)
        std::ranges::copy(outputs[i].span(), results[i].data() + turn * outputs[i].size());
    }
    return results;
  }

  void run_routine(const ir::Node& node) {
    if (node.runs<ir::Recurrence>() != nullptr) return run_routine(ir::as_loop(graph_, node));
    std::vector<Array> inputs;
    for (const ir::Operand& input : node.as<ir::Routine>()->inputs)
      inputs.push_back({input.type, ir::sizes_for(input.shape, sizes_), evaluate(input)});
    std::vector<Bytes> results;
    if (const auto* loop = node.runs<ir::Loop>()) {
      for (const Array& input : inputs) results.push_back(input.content);
      results = run_loop(*loop, std::move(results));
    } else {
      const DataType type = ir::result_type(node, 0);
      results = {Bytes::allocate(bytes_of({type, node.domain}))};
      run_algorithm(node.as<ir::Routine>()->algorithm, inputs,
                    {type, ir::sizes_for(node.domain, sizes_), results[0]});
    }
    for (const ir::Store& store : node.stores) {
      const ir::Value result = {ir::result_type(node, store.element.id()), graph_.values[store.value].shape};
      set(extra_value(), results[store.element.id()]);
      const ir::Expr element = ir::load(extra_value(), result.type, ir::axes(result.shape));
      run({.domain = result.shape, .stores = {{store.value, store.index, element}}}, result);
      release(extra_value());
    }
  }

  const ir::Graph& graph_;
  std::span<const int64_t> sizes_;
  std::unordered_map<ir::ValueId, Bytes> contents_;
};

}  // namespace

std::vector<Bytes> run(const ir::Graph& graph, const std::vector<Bytes>& inputs,
                       std::span<const int64_t> sizes) {
  require(inputs.size() == graph.inputs.size(), "got {} inputs for {}", inputs.size(), graph.inputs.size());
  require(sizes.size() == graph.sizes.size(), "got {} named sizes for {}", sizes.size(), graph.sizes.size());
  for (const ir::Requirement& requirement : graph.requirements) {
    require(ir::evaluate(requirement.condition, sizes) != 0, "{}", requirement.message);
  }
  Tensors tensors(graph, sizes);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const size_t wanted = tensors.bytes_of(graph.values[graph.inputs[i].value]);
    require(inputs[i].size() == wanted, "input {} has {} bytes, not {}", quote(graph.inputs[i].name),
            inputs[i].size(), wanted);
    tensors.set(graph.inputs[i].value, inputs[i]);
  }

  if (graph.draw >= 0) {
    const std::array<uint32_t, ir::kDrawWords> zeros = {};
    tensors.set(graph.draw, Bytes::copy_of(std::as_bytes(std::span(zeros))));
  }

  const ir::Uses uses(graph);
  for (ir::NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    tensors.run(graph.nodes[id]);
    for (const ir::ValueId input : ir::inputs_of(graph.nodes[id])) {
      if (uses.readers[input].back() == id && !uses.is_output[input]) tensors.release(input);
    }
  }

  std::vector<Bytes> outputs;
  for (const ir::Port& output : graph.outputs) outputs.push_back(tensors.content(output.value));
  return outputs;
}

std::vector<Bytes> fold(const ir::Graph& graph, const ir::Node& node) {
  Tensors tensors(graph, {});
  tensors.run(node);
  std::vector<Bytes> outputs;
  for (const ir::Store& store : node.stores) outputs.push_back(tensors.content(store.value));
  return outputs;
}

Bytes fold(const ir::Graph& graph, const ir::Operand& operand) {
  Tensors tensors(graph, {});
  int64_t original = 0;
  for (const ir::Expr& load : ir::loads_in(operand.element))
    original += std::ssize(tensors.content(load.id()).span());
  check_computed_bytes(static_cast<int64_t>(tensors.bytes_of({operand.type, operand.shape})), original);
  if (auto copied = strided_copy(graph, operand)) return std::move(*copied);
  return tensors.evaluate(operand);
}

}  // namespace nnpass::interpreter
