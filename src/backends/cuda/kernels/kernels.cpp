#include "backends/cuda/kernels/kernels.h"

namespace nnpass::backends::cuda {

std::vector<plan::Kernel> tuned_kernels() { return {}; }

}  // namespace nnpass::backends::cuda
