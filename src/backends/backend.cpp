#include "backends/backend.h"

#include "backends/cpu/backend.h"
#include "backends/cuda/backend.h"
#include "backends/d3d12/backend.h"
#include "backends/vulkan/backend.h"

namespace nnpass::backends {

std::span<const Backend> all() {
  static const std::vector<Backend> backends = {
#ifdef NNPASS_HAS_CUDA
      cuda::backend(),
#endif
#ifdef NNPASS_HAS_VULKAN
      vulkan::backend(),
#endif
#ifdef NNPASS_HAS_D3D12
      d3d12::backend(),
#endif
      cpu::backend(),
  };
  return backends;
}

}  // namespace nnpass::backends
