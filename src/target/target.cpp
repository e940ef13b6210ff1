#include "target/target.h"

#include <array>

namespace nnpass {

std::string_view to_string(Api api) {
  constexpr auto kNames = std::to_array<std::string_view>({"cpu", "cuda", "vulkan", "d3d12"});
  return kNames.at(static_cast<size_t>(api));
}

}  // namespace nnpass
