#include "backends/backend.h"

#include "backends/cpu/backend.h"
#include "backends/cuda/backend.h"

namespace nnpass::backends {

std::span<const Backend> all() {
  static const std::vector<Backend> backends = {
#ifdef NNPASS_HAS_CUDA
      cuda::backend(),
#endif
      cpu::backend(),
  };
  return backends;
}

}  // namespace nnpass::backends
