#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/device/context.h"
#include "backends/cuda/device/modules.h"
#include "runtime/device.h"

namespace nnpass::backends::cuda {

/// `functions` has one entry for each step. A whole run of several steps is one launch of a CUDA graph.
std::unique_ptr<runtime::Executable> make_executable(Context& context,
                                                     std::shared_ptr<const plan::Program> program,
                                                     std::vector<Function> functions);

}  // namespace nnpass::backends::cuda
