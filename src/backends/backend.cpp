#include "backends/backend.h"

#include "backends/cpu/backend.h"

namespace nnpass::backends {

std::span<const Backend> all() {
  static const std::vector<Backend> backends = {
      cpu::backend(),
  };
  return backends;
}

}  // namespace nnpass::backends
