#pragma once

#include <vector>

#include "plan/kernel.h"

namespace nnpass::backends::cuda {

/// The hand-written kernels. They need no device.
std::vector<plan::Kernel> tuned_kernels();

}  // namespace nnpass::backends::cuda
