#include "kernels/cpu/simd/float_ops.h"

#include <cmath>

#include "base/half.h"
#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/float_ops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/integer_ops-inl.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nnpass::cpu::HWY_NAMESPACE {
namespace {

using ir::Op;

// The portable conversions of Highway 1.0 neither round to nearest nor keep infinities.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
constexpr bool kConvertsHalves = true;
#else
constexpr bool kConvertsHalves = false;
#endif
using Halves = hn::Rebind<hwy::float16_t, Floats>;

template <class Mask>
HWY_INLINE Vector as_bool(Mask mask) {
  return hn::IfThenElseZero(mask, hn::BitCast(Floats(), hn::Set(hn::RebindToSigned<Floats>(), 1)));
}

template <Op kOp>
HWY_INLINE Vector compute(Vector a, Vector b) {
  if constexpr (kOp == Op::add) return a + b;
  if constexpr (kOp == Op::sub) return a - b;
  if constexpr (kOp == Op::mul) return a * b;
  if constexpr (kOp == Op::div) return a / b;
  if constexpr (kOp == Op::min) return hn::IfThenElse(hn::Or(hn::IsNaN(a), a < b), a, b);
  if constexpr (kOp == Op::max) return hn::IfThenElse(hn::Or(hn::IsNaN(a), b < a), a, b);
  if constexpr (kOp == Op::eq) return as_bool(a == b);
  if constexpr (kOp == Op::lt) return as_bool(a < b);
  if constexpr (kOp == Op::le) return as_bool(a <= b);
  if constexpr (kOp == Op::neg) return hn::Neg(a);
  if constexpr (kOp == Op::abs) return hn::Abs(a);
  if constexpr (kOp == Op::floor) return hn::Floor(a);
  if constexpr (kOp == Op::ceil) return hn::Ceil(a);
  if constexpr (kOp == Op::round_even) return hn::Round(a);
  if constexpr (kOp == Op::sqrt) return hn::Sqrt(a);
  if constexpr (kOp == Op::exp) return vector_exp(a);
  if constexpr (kOp == Op::tanh) return vector_tanh(a);
  if constexpr (kOp == Op::erf) return vector_erf(a);
  if constexpr (kOp == Op::round_f16) return hn::PromoteTo(Floats(), hn::DemoteTo(Halves(), a));
}

template <Op kOp>
void unary_lanes(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector x = load_vector(static_cast<const float*>(a) + i);
    store_vector(compute<kOp>(x, x), static_cast<float*>(out) + i);
  }
}

template <Op kOp, Uniform kUniform>
void binary_lanes(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  const auto* first = static_cast<const float*>(a);
  const auto* second = static_cast<const float*>(b);
  const Vector shared = splat(kUniform == Uniform::first ? *first : *second);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector x = kUniform == Uniform::first ? shared : load_vector(first + i);
    const Vector y = kUniform == Uniform::second ? shared : load_vector(second + i);
    store_vector(compute<kOp>(x, y), static_cast<float*>(out) + i);
  }
}

template <Op kOp>
LaneFunction binary_form(Uniform uniform) {
  if (uniform == Uniform::first) return binary_lanes<kOp, Uniform::first>;
  return uniform == Uniform::second ? binary_lanes<kOp, Uniform::second>
                                    : binary_lanes<kOp, Uniform::neither>;
}

void select_lanes(void* out, const void* condition, const void* a, const void* b, int64_t count) {
  const hn::RebindToSigned<Floats> integers;
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto is_false =
        hn::LoadU(integers, static_cast<const int32_t*>(condition) + i) == hn::Zero(integers);
    const Vector chosen =
        hn::IfThenElse(hn::RebindMask(Floats(), is_false), load_vector(static_cast<const float*>(b) + i),
                       load_vector(static_cast<const float*>(a) + i));
    store_vector(chosen, static_cast<float*>(out) + i);
  }
}

template <int kLowest, bool kToNearest>
void byte_lanes(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    Vector x = load_vector(static_cast<const float*>(a) + i);
    if constexpr (kToNearest) {
      x = nearest_plus_rounder(x, kLowest, kLowest + 255) - splat(kRounder);
    } else {
      x = hn::Min(hn::Max(hn::IfThenZeroElse(hn::IsNaN(x), x), splat(kLowest)), splat(kLowest + 255));
      x = hn::ConvertTo(Floats(), hn::ConvertTo(Integers(), x));
    }
    store_vector(x, static_cast<float*>(out) + i);
  }
}

LaneFunction find_cast_to_byte(bool is_signed, bool to_nearest) {
  if (to_nearest) return is_signed ? byte_lanes<INT8_MIN, true> : byte_lanes<0, true>;
  return is_signed ? byte_lanes<INT8_MIN, false> : byte_lanes<0, false>;
}

LaneFunction find_float_op(Op op, Uniform uniform) {
  // Highway's portable rounding goes wrong on large values.
  constexpr bool kRounds = HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;
  switch (op) {
    case Op::add: return binary_form<Op::add>(uniform);
    case Op::sub: return binary_form<Op::sub>(uniform);
    case Op::mul: return binary_form<Op::mul>(uniform);
    case Op::div: return binary_form<Op::div>(uniform);
    case Op::min: return binary_form<Op::min>(uniform);
    case Op::max: return binary_form<Op::max>(uniform);
    case Op::eq: return binary_form<Op::eq>(uniform);
    case Op::lt: return binary_form<Op::lt>(uniform);
    case Op::le: return binary_form<Op::le>(uniform);
    case Op::select: return select_lanes;
    case Op::neg: return unary_lanes<Op::neg>;
    case Op::abs: return unary_lanes<Op::abs>;
    case Op::floor: return kRounds ? unary_lanes<Op::floor> : nullptr;
    case Op::ceil: return kRounds ? unary_lanes<Op::ceil> : nullptr;
    case Op::round_even: return kRounds ? unary_lanes<Op::round_even> : nullptr;
    case Op::sqrt: return unary_lanes<Op::sqrt>;
    case Op::exp: return unary_lanes<Op::exp>;
    case Op::tanh: return unary_lanes<Op::tanh>;
    case Op::erf: return unary_lanes<Op::erf>;
    case Op::round_f16: return kConvertsHalves ? unary_lanes<Op::round_f16> : nullptr;
    default: return nullptr;
  }
}

template <Op kOp>
HWY_INLINE float across_lanes(Vector x) {
  if constexpr (kOp == Op::add) return hn::GetLane(hn::SumOfLanes(Floats(), x));
  if (!hn::AllFalse(Floats(), hn::IsNaN(x))) return NAN;
  // Highway's portable versions start from the largest finite float, not from infinity.
  if (hn::AllTrue(Floats(), x == splat(hn::GetLane(x)))) return hn::GetLane(x);
  return hn::GetLane(kOp == Op::max ? hn::MaxOfLanes(Floats(), x) : hn::MinOfLanes(Floats(), x));
}

template <Op kOp>
void reduce_rows(float* out, const float* tile, int64_t rows, int64_t columns) {
  const Vector identity = splat(kOp == Op::add ? 0 : kOp == Op::max ? -INFINITY : INFINITY);
  const int64_t whole = columns / kLanes * kLanes;
  const auto rest = hn::FirstN(Floats(), columns - whole);
  for (int64_t row = 0; row < rows; ++row, tile += columns) {
    Vector total = whole < columns ? hn::IfThenElse(rest, load_vector(tile + whole), identity) : identity;
    for (int64_t i = 0; i < whole; i += kLanes) total = compute<kOp>(total, load_vector(tile + i));
    out[row] = across_lanes<kOp>(total);
  }
}

RowReduction find_row_reduction(Op op) {
  switch (op) {
    case Op::add: return reduce_rows<Op::add>;
    case Op::min: return reduce_rows<Op::min>;
    case Op::max: return reduce_rows<Op::max>;
    default: return nullptr;
  }
}

void repeat_values(float* out, const float* values, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, out += columns) {
    const Vector value = splat(values[row]);
    for (int64_t i = 0; i < columns; i += kLanes) store_vector(value, out + i);
  }
}

void weigh_scores(const SoftmaxKeyTile& key_tile) {
  for (int64_t column = 0; column < key_tile.columns; column += kLanes) {
    float* const scores = key_tile.scores + column;
    const Vector before = load_vector(key_tile.largest + column);
    // A NaN need not win: it spoils the total anyway.
    Vector largest = before;
    for (int64_t row = 0; row < key_tile.rows; ++row)
      largest = at_least(largest, load_vector(scores + row * key_tile.columns));
    const Vector shift = hn::IfThenZeroElse(largest == splat(-INFINITY), largest);
    const Vector scale = splat(key_tile.scale);
    const Vector shrink = vector_exp((before - shift) * scale);
    Vector total = splat(0);
    for (int64_t row = 0; row < key_tile.rows; ++row) {
      const Vector weight = vector_exp((load_vector(scores + row * key_tile.columns) - shift) * scale);
      store_vector(weight, scores + row * key_tile.columns);
      total += weight;
    }
    store_vector(largest, key_tile.largest + column);
    store_vector(shrink, key_tile.shrink + column);
    store_vector(hn::MulAdd(load_vector(key_tile.totals + column), shrink, total), key_tile.totals + column);
  }
}

void widen_halves(float* out, const uint16_t* halves, int64_t count) {
  int64_t i = 0;
  for (; kConvertsHalves && i + kLanes <= count; i += kLanes) {
    const auto* from = reinterpret_cast<const hwy::float16_t*>(halves + i);
    store_vector(hn::PromoteTo(Floats(), hn::LoadU(Halves(), from)), out + i);
  }
  for (; i < count; ++i) out[i] = f16_to_float(halves[i]);
}

void narrow_floats(uint16_t* halves, const float* in, int64_t count) {
  int64_t i = 0;
  for (; kConvertsHalves && i + kLanes <= count; i += kLanes) {
    auto* to = reinterpret_cast<hwy::float16_t*>(halves + i);
    hn::StoreU(hn::DemoteTo(Halves(), load_vector(in + i)), Halves(), to);
  }
  for (; i < count; ++i) halves[i] = float_to_f16(in[i]);
}

const FloatOps& float_table() {
  static constexpr FloatOps kTable = {find_float_op, find_row_reduction, find_cast_to_byte,
                                      repeat_values, weigh_scores,       widen_halves,
                                      narrow_floats, find_for_integers};
  return kTable;
}

}  // namespace
}  // namespace nnpass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nnpass::cpu {

const FloatOps& float_ops(Isa isa) { return NNPASS_VERSION_FOR(isa, float_table)(); }

}  // namespace nnpass::cpu
#endif
