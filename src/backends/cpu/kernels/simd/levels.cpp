#include "backends/cpu/kernels/simd/levels.h"

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/simd/levels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nnpass::cpu::HWY_NAMESPACE {
namespace {

using ByteLanes = hn::Rebind<uint8_t, Floats>;

HWY_INLINE Vector load_levels(const uint8_t* bytes, LevelCode code) {
  const auto whole = hn::PromoteTo(Integers(), hn::LoadU(ByteLanes(), bytes));
  return hn::ConvertTo(Floats(), hn::Xor(whole, hn::Set(Integers(), code.flip))) - splat(code.zero);
}

void widen_levels(const LevelRows& source, float* to, int64_t to_stride, int64_t rows, int64_t columns) {
  LevelRows from = source;
  for (int64_t row = 0; row < rows; ++row, from.bytes += from.stride, to += to_stride) {
    int64_t i = 0;
    for (; i + kLanes <= columns; i += kLanes) store_vector(load_levels(from.bytes + i, from.code), to + i);
    for (; i < columns; ++i) to[i] = from.code.level_of(from.bytes[i]);
  }
}

HWY_INLINE Vector apply_term(Vector level, LevelTerm term) {
  return level * splat(term.factor) + splat(term.offset);
}

/// One vector of columns, in every row.
template <bool kHasResidual, bool kIsWhole>
void finish_strip(const float* sums, int64_t stride, const ByteFinish& finish, int64_t column) {
  const ByteFinish how = finish;
  const Vector factor = load_vector(how.factor + column);
  const Vector offset = load_vector(how.offset + column);
  std::array<uint8_t, kLanes> part = {};
  for (int64_t row = 0; row < how.rows; ++row) {
    Vector x = load_vector(sums + row * stride + column) * factor + offset;
    x = nearest_plus_rounder(x, how.range.low, how.range.high);
    if constexpr (kHasResidual) {
      const uint8_t* bytes = how.residual.bytes + row * how.residual.stride + column;
      if constexpr (!kIsWhole) std::copy_n(bytes, how.columns - column, part.data());
      x = apply_term(x - splat(kRounder + how.own_zero), how.own_term) +
          apply_term(load_levels(kIsWhole ? bytes : part.data(), how.residual.code), how.residual_term);
      x = nearest_plus_rounder(x, how.sum_range.low, how.sum_range.high);
    }
    uint8_t* out = how.out + row * how.out_stride + column;
    const auto low_bits = hn::And(hn::BitCast(Integers(), x), hn::Set(Integers(), UINT8_MAX));
    hn::StoreU(hn::DemoteTo(ByteLanes(), low_bits), ByteLanes(), kIsWhole ? out : part.data());
    if constexpr (!kIsWhole) std::copy_n(part.data(), how.columns - column, out);
  }
}

template <bool kHasResidual>
void finish_strips(const float* sums, int64_t stride, const ByteFinish& finish) {
  int64_t column = 0;
  for (; column + kLanes <= finish.columns; column += kLanes)
    finish_strip<kHasResidual, true>(sums, stride, finish, column);
  if (column < finish.columns) finish_strip<kHasResidual, false>(sums, stride, finish, column);
}

void finish_bytes(const float* sums, int64_t stride, const ByteFinish& finish) {
  (finish.residual.bytes != nullptr ? finish_strips<true> : finish_strips<false>)(sums, stride, finish);
}

const LevelKernels& level_table() {
  static constexpr LevelKernels kTable = {widen_levels, finish_bytes};
  return kTable;
}

}  // namespace
}  // namespace nnpass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nnpass::cpu {

const LevelKernels& level_kernels(Isa isa) { return NNPASS_VERSION_FOR(isa, level_table)(); }

}  // namespace nnpass::cpu
#endif
