#include "kernels/cpu/simd/four_bit.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/four_bit.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nnpass::cpu::HWY_NAMESPACE {
namespace {

constexpr int kVectorsInLine = kFourBitColumns / kLanes;
constexpr int kInWord = 8;
/// Weight 2 * i + half is nibble i of that half of its word. It is masked out but not shifted down, so it is
/// 16 to the power of i too large.
constexpr std::array<float, 16> kNibbleFactors = {1, 1, 0x1p-4F, 0x1p-4F, 0x1p-8F, 0x1p-8F, 0x1p-12F, 0x1p-12F,
                                                  1, 1, 0x1p-4F, 0x1p-4F, 0x1p-8F, 0x1p-8F, 0x1p-12F, 0x1p-12F};

HWY_INLINE Vector nibble_in_place(hn::Vec<Integers> half, int i) {
  return hn::ConvertTo(Floats(), hn::And(half, hn::Set(Integers(), 15 << 4 * i)));
}

HWY_INLINE Vector zeros_at(const FourBitPanel& panel, int64_t offset) {
  return panel.zeros != nullptr ? load_vector(panel.zeros + offset) : splat(panel.common_zero);
}

/// The inputs take the nibbles' factors, which saves a shift for each vector of weights.
void prepare_row(const FourBitPanel& panel, const float* input, int64_t k_size, float* row) {
  const int64_t padded = panel.blocks * panel.block;
  std::fill(std::copy_n(input, k_size, row), row + padded, 0);
  for (int64_t k = 0; k < padded; k += kLanes)
    store_vector(load_vector(row + k) * load_vector(kNibbleFactors.data() + k % kInWord), row + k);
}

// NOLINTBEGIN(*-avoid-c-arrays): std::array would drop the attributes of the vector type.

void multiply_row(const FourBitPanel& panel, const float* row, float* sums) {
  constexpr int64_t kWordsAhead = 512;
  const int32_t* words = panel.words;
  std::fill_n(sums, kFourBitColumns, 0);
  // The zero points, as large as each nibble is.
  HWY_ALIGN float zeros[4][kFourBitColumns];
  for (int64_t block = 0; block < panel.blocks; ++block) {
    const int64_t line = block * kFourBitColumns;
    Vector acc[kVectorsInLine];
    HWY_UNROLL(8)
    for (Vector& sum : acc) sum = splat(0);
    for (int v = 0; v < kVectorsInLine && (block == 0 || panel.zeros != nullptr); ++v) {
      for (int i = 0; i < 4; ++i)
        store_vector(zeros_at(panel, line + v * kLanes) * splat(static_cast<float>(1 << 4 * i)), zeros[i] + v * kLanes);
    }
    hwy::Prefetch(panel.scales + line + kWordsAhead / 4);
    hwy::Prefetch(panel.scales + line + kWordsAhead / 4 + kFourBitColumns / 2);
    for (const float* end = row + panel.block; row < end; row += kInWord, words += kFourBitColumns) {
      hwy::Prefetch(words + kWordsAhead);
      hwy::Prefetch(words + kWordsAhead + kFourBitColumns / 2);
      hn::Vec<Integers> halves[kVectorsInLine];
      HWY_UNROLL(8)
      for (int step = 0; step < kInWord; ++step) {
        const Vector x = splat(row[step % 4 * 2 + step / 4]);
        HWY_UNROLL(8)
        for (int v = 0; v < kVectorsInLine; ++v) {
          if (step == 0) halves[v] = hn::LoadU(Integers(), words + v * kLanes);
          if (step == 4) halves[v] = hn::ShiftRight<16>(halves[v]);
          const Vector centred = nibble_in_place(halves[v], step % 4) - load_vector(zeros[step % 4] + v * kLanes);
          acc[v] = hn::MulAdd(x, centred, acc[v]);
        }
      }
    }
    HWY_UNROLL(8)
    for (int v = 0; v < kVectorsInLine; ++v) {
      float* const total = sums + v * kLanes;
      store_vector(hn::MulAdd(acc[v], load_vector(panel.scales + line + v * kLanes), load_vector(total)), total);
    }
  }
}

// NOLINTEND(*-avoid-c-arrays)

void unpack_columns(const FourBitPanel& panel, int64_t column, int64_t width, float* lines) {
  for (int64_t block = 0; block < panel.blocks; ++block) {
    for (int64_t own = 0; own < width; own += kLanes) {
      const Vector zero = zeros_at(panel, block * kFourBitColumns + column + own);
      const Vector scale = load_vector(panel.scales + block * kFourBitColumns + column + own);
      for (int64_t k = block * panel.block; k < (block + 1) * panel.block; k += kInWord) {
        const auto word = hn::LoadU(Integers(), panel.words + k / kInWord * kFourBitColumns + column + own);
        HWY_UNROLL(8)
        for (int i = 0; i < kInWord; ++i) {
          const Vector nibble = nibble_in_place(i % 2 == 0 ? word : hn::ShiftRight<16>(word), i / 2);
          store_vector(hn::MulSub(nibble, splat(kNibbleFactors[i]), zero) * scale, lines + (k + i) * width + own);
        }
      }
    }
  }
}

const FourBitKernels& own_four_bit_kernels() {
  static const FourBitKernels kKernels = {prepare_row, multiply_row, unpack_columns};
  return kKernels;
}

}  // namespace
}  // namespace nnpass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nnpass::cpu {

const FourBitKernels& four_bit_kernels(Isa isa) { return NNPASS_VERSION_FOR(isa, own_four_bit_kernels)(); }

}  // namespace nnpass::cpu
#endif
