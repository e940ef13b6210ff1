// CUDA C++ as text that the host's compiler takes.
#pragma once

#include <string>
#include <string_view>

#include "plan/launch.h"

namespace nnpass::simulator {

/// The stand-ins, which come once before any number of kernels.
const std::string& host_prelude();

/// A kernel with all its headers, in a namespace of its own. It exports an EntryPoint named `symbol`.
std::string host_source(const plan::Code& code, std::string_view symbol);

}  // namespace nnpass::simulator
