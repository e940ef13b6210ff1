#pragma once

#include "api/common/handles.h"
#include "base/progress.h"
#include "compile/options.h"

namespace nnpass::api {

/// The graph's own layouts, then the options, then the environment's.
compile::Options compile_options(const nnpass_graph& graph, const nnpass_options* options);
compile::Options options_without_environment(const nnpass_graph& graph, const nnpass_options* options);

/// Empty if the options have no progress function.
Progress::Listener progress_listener(const nnpass_options* options);

/// Gives the reason if the model cannot be compiled ahead.
std::optional<std::string> lower_or_defer(const ops::Model& model, const compile::Options& options,
                                          ir::Graph& lowered);

/// Compiles it ahead, or else defers it. `note` is added to the program's notes.
nnpass_program compiled_handle(const nnpass_device& device, const ops::Model& model,
                               const compile::Options& options, const std::string& note = {});

/// For nnpass_program_info.
int64_t compiles_of(const nnpass_program& program);

}  // namespace nnpass::api
