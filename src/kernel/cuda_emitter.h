#pragma once

#include <string>

#include "kernel/function.h"

namespace nnpass::kernel {

/// CUDA C++ for NVRTC. The kernel waits for the one before it, so it may be started early. It has no tiles.
std::string emit_cuda(const Function& function);

}  // namespace nnpass::kernel
