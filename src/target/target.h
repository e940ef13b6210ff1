#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace nnpass {

enum class Api : uint8_t { cpu, cuda, vulkan, d3d12 };

/// What a device can do. Plans depend on this alone, so compiling needs no device.
struct Target {
  Api api = Api::cpu;
  /// What code is generated for: "sm_90a", "avx2".
  std::string architecture;
  /// Multiprocessors of a GPU; threads of a CPU.
  int processors = 1;

  // GPUs.
  int subgroup_size = 32;
  int max_workgroup_size = 1024;
  int max_shared_bytes = 48 * 1024;  ///< For one workgroup.
  bool has_float64 = true;

  /// CUDA: 10 * major + minor.
  int compute_capability = 0;
};

/// "cpu", "cuda", ...
std::string_view to_string(Api api);

}  // namespace nnpass
