// The micro-kernel for a recurrent layer's product. With one row, the usual register tile would leave too few
// independent accumulators.
#pragma once

#include <cstdint>

#include "kernels/cpu/simd/isa.h"

namespace nnpass::cpu {

/// The width of a panel.
inline constexpr int kFewRowsVectors = 8;

/// Rows of input times one panel, which has a line of weights for each k.
struct FewRowsProduct {
  const float* input = nullptr;
  int64_t rows = 0;
  /// Of both the input's rows and the output's.
  int64_t stride = 0;
  int64_t k_size = 0;
  const float* panel = nullptr;
  float* out = nullptr;
  /// For each vector of a line, where in `out` its first row goes.
  const int64_t* offsets = nullptr;
};

using MultiplyFewRows = void (*)(const FewRowsProduct& product);
MultiplyFewRows few_rows_kernel(Isa isa);

}  // namespace nnpass::cpu
