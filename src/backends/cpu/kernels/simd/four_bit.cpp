#include "backends/cpu/kernels/simd/four_bit.h"

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd/four_bit.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nnpass::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kFourBitWidth = kFourBitVectors * kLanes;

// NOLINTBEGIN(*-avoid-c-arrays): std::array would drop the attributes of the vector type.

/// `kRows` rows from `input` on, times `kVectors` vectors of the panel from `column` on.
template <int kRows, int kVectors>
void multiply_levels(const FourBitProduct& product, const float* input, int64_t column, float* out) {
  Vector sums[kRows][kVectors];
  for (auto& row : sums) std::fill_n(row, kVectors, splat(0));
  const int32_t* words = product.words + column;
  for (int64_t first = 0, line = column; first < product.depth;
       first += product.block, line += kFourBitWidth) {
    Vector scale[kVectors];
    Vector offset[kVectors];
    HWY_UNROLL(4)
    for (int i = 0; i < kVectors; ++i) {
      const int64_t at = line + i * kLanes;
      scale[i] = load_vector(product.scales + at);
      offset[i] = scale[i] *
                  (product.zeros != nullptr ? load_vector(product.zeros + at) : splat(product.common_zero));
    }
    const int64_t end = std::min(first + product.block, product.depth);
    for (int64_t k = first; k < end; k += kLevelsInWord, words += kFourBitWidth) {
      HWY_UNROLL(8)
      for (int level = 0; level < kLevelsInWord; ++level) {
        HWY_UNROLL(4)
        for (int i = 0; i < kVectors; ++i) {
          const auto bits = hn::ShiftRightSame(hn::LoadU(Integers(), words + i * kLanes), 4 * level);
          const Vector whole = hn::ConvertTo(Floats(), hn::And(bits, hn::Set(Integers(), 15)));
          const Vector weight = hn::MulSub(whole, scale[i], offset[i]);
          HWY_UNROLL(4)
          for (int row = 0; row < kRows; ++row)
            sums[row][i] =
                hn::MulAdd(splat(input[row * product.input_stride + k + level]), weight, sums[row][i]);
        }
      }
    }
  }
  for (int row = 0; row < kRows; ++row) {
    for (int i = 0; i < kVectors; ++i)
      store_vector(sums[row][i], out + row * kFourBitWidth + column + i * kLanes);
  }
}

// NOLINTEND(*-avoid-c-arrays)

void multiply_four_bit(const FourBitProduct& product, float* sums) {
  // One row needs all the vectors, to have enough sums under way. More rows would not fit beside those.
  constexpr std::array kByRows = {multiply_levels<1, kFourBitVectors>, multiply_levels<2, 2>,
                                  multiply_levels<3, 2>, multiply_levels<4, 2>};
  for (int64_t row = 0; row < product.rows; row += std::ssize(kByRows)) {
    const int64_t rows = std::min<int64_t>(product.rows - row, std::ssize(kByRows));
    for (int64_t column = 0; column < kFourBitWidth; column += rows == 1 ? kFourBitWidth : 2 * kLanes)
      kByRows[rows - 1](product, product.input + row * product.input_stride, column,
                        sums + row * kFourBitWidth);
  }
}

}  // namespace
}  // namespace nnpass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nnpass::cpu {

MultiplyFourBit four_bit_kernel(Isa isa) { return NNPASS_VERSION_FOR(isa, multiply_four_bit); }

}  // namespace nnpass::cpu
#endif
