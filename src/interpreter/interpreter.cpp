#include "interpreter/interpreter.h"

#include <array>
#include <unordered_map>

#include "base/error.h"
#include "base/integers.h"
#include "interpreter/cost.h"
#include "interpreter/node_runner.h"
#include "interpreter/strided_copy.h"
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
    Setting setting = {.sizes = sizes_};
    const auto describe = [&](ir::ValueId id) -> const ir::Value& {
      return id == std::ssize(graph_.values) ? extra : graph_.values.at(id);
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

 private:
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
  const auto id = static_cast<ir::ValueId>(graph.values.size());
  Tensors tensors(graph, {});
  int64_t original = 0;
  for (const ir::Expr& load : ir::loads_in(operand.element))
    original += std::ssize(tensors.content(load.id()).span());
  check_computed_bytes(static_cast<int64_t>(tensors.bytes_of({operand.type, operand.shape})), original);
  if (auto copied = strided_copy(graph, operand)) return std::move(*copied);
  tensors.run({.domain = operand.shape, .stores = {{id, ir::axes(operand.shape), operand.element}}},
              {operand.type, operand.shape});
  return tensors.content(id);
}

}  // namespace nnpass::interpreter
