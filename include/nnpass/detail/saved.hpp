// Part of nnpass.hpp: saved programs.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "nnpass/detail/device.hpp"
#include "nnpass/nnpass_saved.h"

namespace nnpass {
inline namespace NNPASS_WRAPPER {

/// What a saved program gets code for: an open device, or a list such as {"cuda:sm_90a", "d3d12:baseline"}.
struct Targets {
  Targets(const Device& open) : device(open) {}  // NOLINT(*-explicit-*)
  Targets(std::initializer_list<std::string> list) : names(list) {}
  Targets(std::vector<std::string> list = {}) : names(std::move(list)) {}  // NOLINT(*-explicit-*)

  Device device = Device(nullptr);
  std::vector<std::string> names;
};

namespace detail {

inline std::shared_ptr<nnpass_options> saving_options(const Targets& targets, CompileOptions options) {
  for (const std::string& name : targets.names) options.settings.emplace_back("target", name);
  return compile_options(options);
}

}  // namespace detail

inline void compile_to_file(const std::string& path, const Graph& graph, const Targets& targets,
                            const CompileOptions& options = {}) {
  detail::check(nnpass_compile_to_file(targets.device.get(), graph.get(),
                                       detail::saving_options(targets, options).get(), path.c_str()));
}

inline std::vector<std::byte> compile_to_memory(const Graph& graph, const Targets& targets,
                                                const CompileOptions& options = {}) {
  const auto blob = detail::make(nnpass_blob_release, nnpass_compile_to_memory, targets.device.get(),
                                 graph.get(), detail::saving_options(targets, options).get());
  const auto* data = static_cast<const std::byte*>(nnpass_blob_data(blob.get()));
  return {data, data + nnpass_blob_size(blob.get())};
}

/// A saved program holds code: trust it as you would a library. Give the graph to Device::compile.
inline Graph load_saved(const std::string& path) {
  return Graph(detail::make(nnpass_graph_release, nnpass_graph_load_saved, path.c_str()));
}

inline Graph parse_saved(const void* data, size_t bytes) {
  return Graph(detail::make(nnpass_graph_release, nnpass_graph_parse_saved, data, bytes));
}

}  // namespace NNPASS_WRAPPER
}  // namespace nnpass
