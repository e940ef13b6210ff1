// Epilogues for the application's CUDA kernels. docs/kernels.md describes the macros, which are promised for
// good.
#pragma once

#include <span>
#include <string>

#include "plan/kernel.h"

namespace nnpass::backends::cuda {

struct CustomStore {
  /// Of `result(0)` over the domain.
  std::vector<ir::Store> stores;
  ir::Shape domain;
  DataType type = DataType::f32;  ///< Of that result.
  /// A thread stores `count` neighbours along `axis` at once, from a multiple of `count`.
  int count = 1;
  int axis = 0;
};

/// The text that goes before the kernel's own. It adds the stores' buffers to the signature. `listed` has the
/// number there of each buffer in the kernel's own list, or -1 for its output.
std::string custom_store_prelude(plan::Signature& signature, const CustomStore& store,
                                 std::span<const int> listed);

}  // namespace nnpass::backends::cuda
