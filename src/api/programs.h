#pragma once

#include "api/handles.h"
#include "compile/options.h"

namespace nnpass::api {

/// The graph's own layouts, then the options, then the environment's.
compile::Options compile_options(const nnpass_graph& graph, const nnpass_options* options);

}  // namespace nnpass::api
