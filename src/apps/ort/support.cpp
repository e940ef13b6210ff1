#include "apps/ort/support.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "apps/ort/model.h"

namespace nnpass::ort {
namespace {

constexpr std::array kElementTypes = {f32, f16, bf16, f64, boolean, i8, i16, i32, i64, u8, u16, u32, u64};

/// Stands in for what ONNX Runtime does not know of a shape.
struct Guess {
  int64_t size;
  size_t rank;
};

constexpr std::array<Guess, 3> kGuesses = {{{8, 4}, {12, 2}, {1, 1}}};

bool draws_random_numbers(const Node& node) {
  return node.domain.empty() &&
         (node.op_type.starts_with("Random") || node.op_type == "Bernoulli" || node.op_type == "Multinomial");
}

/// The node as a model, with names that say nothing about where it came from.
std::string alone(Node node, const Opsets& opsets, Guess guess) {
  Model model = {{&node, 1}, opsets};
  node.name = node.op_type;
  int count = 0;
  for (Edge& input : node.inputs) {
    if (input.name.empty()) continue;
    input.name = std::to_string(count++);
    if (input.constant != nullptr && input.is_small()) continue;
    if (!input.has_shape) input.desc.sizes.assign(guess.rank, free_size);
    input.has_shape = true;
    input.constant = nullptr;
    for (int64_t& size : input.desc.sizes) size = size < 0 ? guess.size : size;
    model.inputs.push_back(input);
  }
  for (Edge& output : node.outputs) {
    if (output.name.empty()) continue;
    output.name = std::to_string(count++);
    model.outputs.push_back(output);
  }
  return model.to_onnx([](const Edge&) { return true; });
}

}  // namespace

Support::Support(Device device, const Settings& plugins, Opsets opsets)
    : device_(std::move(device)), options_(detail::options(plugins)), opsets_(std::move(opsets)) {}

std::string Support::reason_against(const Node& node) {
  if (!node.owner().empty()) return "it is " + node.owner() + "'s";
  if (get<size_t>(api().Node_GetNumSubgraphs, node.handle) > 0)
    return "ONNX Runtime steers branches and loops";
  if (draws_random_numbers(node)) return "its numbers should be ONNX Runtime's own, for a given seed";
  const std::string reason = reason_against_types(node);
  return reason.empty() ? reason_from_lowering(node) : reason;
}

std::string Support::reason_against_types(const Node& node) {
  for (const auto* edges : {&node.inputs, &node.outputs}) {
    for (const Edge& edge : *edges) {
      if (edge.name.empty() || (edge.constant != nullptr && edge.is_four_bit())) continue;
      if (std::ranges::count(kElementTypes, edge.desc.type) == 0)
        return quoted(edge.name) + " is no tensor of a type that the two can exchange";
      if (edge.desc.type == f64 && !has_float64()) return "this device has no float64";
    }
  }
  return "";
}

/// A wrong guess fails too, but then each fails in its own way.
std::string Support::reason_from_lowering(const Node& node) {
  std::vector<Exception> failures;
  try {
    for (const Guess& guess : kGuesses) {
      const std::optional<Exception>& failure = failure_of(alone(node, opsets_, guess));
      if (!failure) return "";
      failures.push_back(*failure);
    }
  } catch (const Exception& unwritable) {
    return unwritable.what();
  }
  const std::string first = failures.front().what();
  const bool is_real = std::ranges::all_of(failures, [&](const Exception& failure) {
    return failure.status() == NNPASS_ERROR_UNSUPPORTED || failure.what() == first;
  });
  return is_real ? first : "";
}

const std::optional<Exception>& Support::failure_of(const std::string& onnx) {
  const auto [entry, is_new] = failures_.try_emplace(onnx);
  try {
    if (is_new) detail::check(nnpass_graph_check(parse_onnx(onnx.data(), onnx.size()).get(), options_.get()));
  } catch (const Exception& failure) {
    entry->second = failure;
  }
  return entry->second;
}

bool Support::has_float64() {
  if (has_float64_) return *has_float64_;
  const Graph graph;
  const Value x = graph.input("x", f64, {4});
  graph.output("y", x * x);
  try {
    device_.compile(graph);
    return has_float64_.emplace(true);
  } catch (const Exception&) {
    return has_float64_.emplace(false);
  }
}

bool is_heavy(const Node& node) {
  constexpr auto kFamilies =
      std::to_array<std::string_view>({"Attention", "Conv", "DFT", "Einsum", "GRU", "Gemm", "GridSample",
                                       "LSTM", "MatMul", "MoE", "RNN", "STFT"});
  // A model's own function, whatever its name, comes back as the nodes that it is made of.
  return (node.domain.empty() || node.domain.starts_with("com.microsoft")) &&
         std::ranges::any_of(kFamilies,
                             [&](auto family) { return node.op_type.find(family) != std::string::npos; });
}

std::vector<std::vector<const OrtNode*>> group_nodes(std::span<const Node> nodes,
                                                     const std::vector<bool>& taken) {
  struct Source {
    size_t group = 0;
    bool is_taken = false;
  };
  std::unordered_map<std::string, Source> sources;
  std::vector<std::vector<const OrtNode*>> groups;
  for (size_t i = 0; i < nodes.size(); ++i) {
    std::vector<std::string> names = nodes[i].implicit_inputs();
    for (const Edge& input : nodes[i].inputs) names.push_back(input.name);
    // The earliest group that can read the node's outputs. Leaving a group means coming back to a later one.
    size_t group = 0;
    for (const std::string& name : names) {
      const Source source = sources[name];
      group = std::max(group, source.group + (source.is_taken && !taken[i] ? 1 : 0));
    }
    for (const Edge& output : nodes[i].outputs) {
      if (!output.name.empty()) sources[output.name] = {group, taken[i]};
    }
    if (!taken[i]) continue;
    groups.resize(std::max(groups.size(), group + 1));
    groups[group].push_back(nodes[i].handle);
  }
  return groups;
}

}  // namespace nnpass::ort
