#include "kernels/cpu/simd/four_bit.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/four_bit.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nnpass::cpu::HWY_NAMESPACE {
namespace {

constexpr int kInWord = 8;

/// Weight `i` of each word, minus its zero point. It lies where match::shift_in_word says.
HWY_INLINE Vector centred_weight(hn::Vec<Integers> word, int i, Vector zero) {
  const auto bits = hn::ShiftRightSame(word, i / 2 * 4 + i % 2 * 16) & hn::Set(Integers(), 15);
  return hn::ConvertTo(Floats(), bits) - zero;
}

HWY_INLINE Vector zeros_at(const FourBitPanel& panel, int64_t offset) {
  return panel.zeros != nullptr ? load_vector(panel.zeros + offset) : splat(panel.common_zero);
}

// NOLINTBEGIN(*-avoid-c-arrays): std::array would drop the attributes of the vector type.

/// Asks for a line that lies some way after this one.
HWY_INLINE void prefetch_after(const int32_t* line) {
  constexpr int64_t kAhead = 512;
  hwy::Prefetch(line + kAhead);
  hwy::Prefetch(line + kAhead + kFourBitColumns / 2);
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

// Byte products take half the instructions of float ones. A run of inputs becomes integers of 23 bits, in
// units that follow from its largest, and each of their three bytes is multiplied by itself. That rounds
// about as much as summing the run in float32 does.

using Words = hn::Vec<Integers>;
using Halves = hn::Repartition<int16_t, Integers>;
constexpr int kDigits = 3;
/// With more, sums of products would overflow 16 bits.
constexpr int64_t kLongestRun = 32;

/// Unsigned bytes times signed ones, added in pairs. Highway 1.0 has neither this nor the next.
HWY_INLINE hn::Vec<Halves> byte_products(Words weights, Words inputs) {
#if HWY_TARGET <= HWY_AVX3
  return {_mm512_maddubs_epi16(weights.raw, inputs.raw)};
#else
  return {_mm256_maddubs_epi16(weights.raw, inputs.raw)};
#endif
}

HWY_INLINE Words scaled_pairs(hn::Vec<Halves> sums, int16_t factor) {
#if HWY_TARGET <= HWY_AVX3
  return {_mm512_madd_epi16(sums.raw, hn::Set(Halves(), factor).raw)};
#else
  return {_mm256_madd_epi16(sums.raw, hn::Set(Halves(), factor).raw)};
#endif
}

/// Four inputs become a word for each digit, and one that is spare. The spare ones of a run's first eight
/// hold its unit and its sum, which is multiplied by the zero point if the blocks have but one.
void prepare_row(const FourBitPanel& panel, const float* input, int64_t k_size, float* row) {
  const hn::Full128<float> floats;
  const hn::Full128<int32_t> integers;
  const hn::Full128<uint8_t> bytes;
  constexpr float kLargestInteger = 0x1p22F;
  HWY_ALIGN constexpr uint8_t kByDigit[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14};
  const int64_t run = std::min(panel.block, kLongestRun);
  float* const end = row + panel.blocks * panel.block;
  std::fill(std::copy_n(input, k_size, row), end, 0);
  for (; row < end; row += run) {
    auto most = hn::Zero(floats);
    auto nan_unless_finite = hn::Zero(floats);
    for (int64_t k = 0; k < run; k += 4) {
      const auto x = hn::LoadU(floats, row + k);
      most = hn::Max(most, hn::Abs(x));
      nan_unless_finite += x * hn::Zero(floats);
    }
    most = hn::Max(hn::MaxOfLanes(floats, most), hn::Set(floats, 0x1p-104F));
    const auto factor = hn::Set(floats, kLargestInteger) / most;
    auto sum = hn::Zero(integers);
    for (int64_t k = 0; k < run; k += kInWord) {
      const auto first = hn::NearestInt(hn::LoadU(floats, row + k) * factor);
      const auto second = hn::NearestInt(hn::LoadU(floats, row + k + 4) * factor);
      sum += first + second;
      // This is the order of the low nibbles in a word of weights, and then of the high ones.
      const hn::Vec128<int32_t> ordered[2] = {hn::InterleaveLower(integers, first, second),
                                              hn::InterleaveUpper(integers, first, second)};
      for (int64_t i = 0; i < 2; ++i) {
        const auto signs = hn::Set(integers, 0x8080);
        const auto digits =
            hn::TableLookupBytes(hn::BitCast(bytes, (ordered[i] + signs) ^ signs), hn::Load(bytes, kByDigit));
        hn::StoreU(hn::BitCast(floats, digits), floats, row + k + 4 * i);
      }
    }
    row[kDigits] =
        hn::GetLane(most) / kLargestInteger + hn::GetLane(hn::SumOfLanes(floats, nan_unless_finite));
    const int32_t total = hn::GetLane(hn::SumOfLanes(integers, sum)) *
                          (panel.zeros == nullptr ? static_cast<int32_t>(panel.common_zero) : 1);
    std::memcpy(row + 4 + kDigits, &total, sizeof(total));
  }
}

HWY_INLINE Words word_at(const float* place) {
  int32_t word = 0;
  std::memcpy(&word, place, sizeof(word));
  return hn::Set(Integers(), word);
}

template <int kRun>
HWY_INLINE void multiply_runs(const FourBitPanel& panel, const float* row, float* sums) {
  const Words nibbles = hn::Set(Integers(), 0x0f0f0f0f);
  const int32_t* words = panel.words;
  for (int64_t line = 0; line < panel.blocks * kFourBitColumns; line += kFourBitColumns) {
    prefetch_after(reinterpret_cast<const int32_t*>(panel.scales + line));
    for (const float* end = row + panel.block; row < end;
         row += kRun, words += kRun / kInWord * kFourBitColumns) {
      for (int64_t column = 0; column < kFourBitColumns; column += 2 * kLanes) {
        hn::Vec<Halves> acc[2][kDigits];
        HWY_UNROLL(8)
        for (int64_t step = 0; step < kRun / 4; ++step) {
          const int32_t* const from = words + step / 2 * kFourBitColumns;
          if (column == 0 && step % 2 == 0) prefetch_after(from);
          HWY_UNROLL(2)
          for (int v = 0; v < 2; ++v) {
            const Words word = hn::LoadU(Integers(), from + column + v * kLanes);
            const Words weights = (step % 2 == 0 ? word : hn::ShiftRight<4>(word)) & nibbles;
            HWY_UNROLL(3)
            for (int digit = 0; digit < kDigits; ++digit) {
              const auto products = byte_products(weights, word_at(row + 4 * step + digit));
              acc[v][digit] = step == 0 ? products : acc[v][digit] + products;
#ifdef __GNUC__
              // GCC would otherwise compute all the products first, and spill them.
              asm("" : "+v"(acc[v][digit].raw));
#endif
            }
          }
        }
        HWY_UNROLL(2)
        for (int v = 0; v < 2; ++v) {
          const int64_t own = column + v * kLanes;
          Words of_zeros = word_at(row + 4 + kDigits);
          if (panel.zeros != nullptr)
            of_zeros *= hn::ConvertTo(Integers(), load_vector(panel.zeros + line + own));
          const Words exact = scaled_pairs(acc[v][0], 1) + scaled_pairs(acc[v][1], 256) +
                              hn::ShiftLeft<16>(scaled_pairs(acc[v][2], 1)) - of_zeros;
          const Vector sum = hn::ConvertTo(Floats(), exact) * splat(row[kDigits]);
          store_vector(hn::MulAdd(sum, load_vector(panel.scales + line + own), load_vector(sums + own)),
                       sums + own);
        }
      }
    }
  }
}

void multiply_row(const FourBitPanel& panel, const float* row, float* sums) {
  std::fill_n(sums, kFourBitColumns, 0);
  panel.block < kLongestRun ? multiply_runs<kLongestRun / 2>(panel, row, sums)
                            : multiply_runs<kLongestRun>(panel, row, sums);
}

#else

void prepare_row(const FourBitPanel& panel, const float* input, int64_t k_size, float* row) {
  std::fill(std::copy_n(input, k_size, row), row + panel.blocks * panel.block, 0);
}

void multiply_row(const FourBitPanel& panel, const float* row, float* sums) {
  std::fill_n(sums, kFourBitColumns, 0);
  for (int64_t k = 0; k < panel.blocks * panel.block; k += kInWord) {
    const int32_t* const words = panel.words + k / kInWord * kFourBitColumns;
    const int64_t line = k / panel.block * kFourBitColumns;
    prefetch_after(words);
    for (int64_t column = 0; column < kFourBitColumns; column += kLanes) {
      const auto word = hn::LoadU(Integers(), words + column);
      const Vector zero = zeros_at(panel, line + column);
      Vector sum = splat(0);
      HWY_UNROLL(8)
      for (int i = 0; i < kInWord; ++i)
        sum = hn::MulAdd(splat(row[k + i]), centred_weight(word, i, zero), sum);
      store_vector(hn::MulAdd(sum, load_vector(panel.scales + line + column), load_vector(sums + column)),
                   sums + column);
    }
  }
}

#endif

// NOLINTEND(*-avoid-c-arrays)

void unpack_columns(const FourBitPanel& panel, int64_t column, int64_t width, float* lines) {
  for (int64_t block = 0; block < panel.blocks; ++block) {
    for (int64_t own = 0; own < width; own += kLanes) {
      const Vector zero = zeros_at(panel, block * kFourBitColumns + column + own);
      const Vector scale = load_vector(panel.scales + block * kFourBitColumns + column + own);
      for (int64_t k = block * panel.block; k < (block + 1) * panel.block; k += kInWord) {
        const auto word = hn::LoadU(Integers(), panel.words + k / kInWord * kFourBitColumns + column + own);
        HWY_UNROLL(8)
        for (int i = 0; i < kInWord; ++i)
          store_vector(centred_weight(word, i, zero) * scale, lines + (k + i) * width + own);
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
