// A few rows times weights that stay 4-bit levels until they are in registers.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels/simd/isa.h"

namespace nnpass::cpu {

inline constexpr int kLevelsInWord = 8;
/// The width of a panel.
inline constexpr int kFourBitVectors = 4;

/// Each array of the weights has lines that are as wide as a panel.
struct FourBitProduct {
  const float* input = nullptr;
  int64_t input_stride = 0;
  int64_t rows = 0;
  /// These two are multiples of kLevelsInWord.
  int64_t depth = 0;
  int64_t block = 0;
  /// Level i of a word is at bit 4 * i.
  const int32_t* words = nullptr;
  /// These two have a line for each block. Without `zeros`, all are `common_zero`.
  const float* scales = nullptr;
  const float* zeros = nullptr;
  float common_zero = 0;
};

/// `sums` gets a line for each row.
using MultiplyFourBit = void (*)(const FourBitProduct& product, float* sums);
MultiplyFourBit four_bit_kernel(Isa isa);

}  // namespace nnpass::cpu
