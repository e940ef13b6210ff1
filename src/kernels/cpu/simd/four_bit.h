// The micro-kernels for 4-bit weights, in the panels of match/four_bit.h.
#pragma once

#include <cstdint>

#include "kernels/cpu/simd/isa.h"

namespace nnpass::cpu {

inline constexpr int64_t kFourBitColumns = 32;

/// Each array has lines of kFourBitColumns.
struct FourBitPanel {
  int64_t blocks = 0;
  int64_t block = 0;
  /// A line holds eight weights of each column.
  const int32_t* words = nullptr;
  /// These two have a line for each block. Without `zeros`, all are `common_zero`.
  const float* scales = nullptr;
  const float* zeros = nullptr;
  float common_zero = 0;
};

struct FourBitKernels {
  /// Makes `k_size` inputs into a row for `multiply`, which has a float for each weight of a column.
  void (*prepare)(const FourBitPanel& panel, const float* input, int64_t k_size, float* row);
  /// Writes one line of sums. The weights are dequantised in registers.
  void (*multiply)(const FourBitPanel& panel, const float* row, float* sums);
  /// Dequantises `width` columns from `column` on, into lines of that width. Both are whole vectors.
  void (*unpack)(const FourBitPanel& panel, int64_t column, int64_t width, float* lines);
};

const FourBitKernels& four_bit_kernels(Isa isa);

}  // namespace nnpass::cpu
