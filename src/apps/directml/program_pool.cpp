#include "apps/directml/program_pool.h"

#include <fmt/ranges.h>

#include <bit>

#include "base/hash.h"
#include "base/system.h"

namespace nnpass::directml {
namespace {

std::string text_of(const Description& description) {
  std::string text = fmt::format("({} {} {}", description.type, description.integers, description.reals);
  for (const auto& [field, scalar] : description.scalars)
    text += fmt::format(" {} {}", field, std::bit_cast<uint64_t>(scalar));
  for (const std::vector<Slot>* slots : {&description.inputs, &description.outputs}) {
    for (const auto& [field, tensor] : *slots) {
      if (!tensor) continue;
      text += fmt::format(" {} {} {} {} {} {} {} {}", field, to_string(tensor->type), tensor->four_bit,
                          tensor->is_float64, tensor->sizes, tensor->strides, tensor->is_owned,
                          tensor->total_bytes);
    }
  }
  for (const Description& activation : description.activations) text += text_of(activation);
  return text + ")";
}

std::string text_of(const std::vector<Source>& sources) {
  std::string text = "(";
  for (const Source& source : sources)
    text += fmt::format("{} {} {},", static_cast<int>(source.kind), source.index, source.slot);
  return text + ")";
}

/// Of all that a program depends on. Nodes' names count, because options may name them.
std::string key_of(const Graph& graph, uint32_t flags) {
  std::string text =
      fmt::format("{} {} {} {}", flags, digest(environment_variable("NNPASS_OPTIONS").value_or("")),
                  graph.input_count, text_of(graph.outputs));
  for (const Bytes& constant : graph.constants) text += digest({constant.as<char>().data(), constant.size()});
  for (const Graph::Node& node : graph.nodes)
    text += digest(node.name) + text_of(*node.description) + text_of(node.inputs);
  return digest(text);
}

}  // namespace

std::shared_ptr<const Program> ProgramPool::find_or_compile(Compiler& compiler, const Graph& graph,
                                                            uint32_t flags, std::string_view title) {
  const auto compile = [&] { return std::make_shared<const Program>(compiler, graph, flags, title); };
  if (is_each_compile_wanted()) return compile();
  const std::string key = key_of(graph, flags);
  std::unique_lock lock(mutex_);
  if (auto known = known_[key].lock()) return known;
  lock.unlock();
  auto made = compile();
  lock.lock();
  std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
  // Evicting one operator must leave the others as they are.
  if (made->pageables().empty()) known_[key] = made;
  return made;
}

}  // namespace nnpass::directml
