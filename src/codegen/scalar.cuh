// The operations of ir/op.h that C++ has no total operator for. Generated code calls them by name.
#pragma once

#include "ptx.cuh"

namespace scalar {

template <class T>
constexpr bool kIsSigned = T(-1) < T(0);
template <class T>
constexpr int kBits = 8 * sizeof(T);

template <int kBytes>
struct UnsignedOf {
  using Type = unsigned;
};
template <>
struct UnsignedOf<8> {
  using Type = unsigned long long;
};
/// Arithmetic in this type wraps, and is never promoted to a signed one.
template <class T>
using Wrapping = typename UnsignedOf<sizeof(T)>::Type;

template <class To, class From>
NNPASS_INLINE To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast keeps the size");
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

/// What one access of 8 or 16 bytes moves.
template <int kCount>
struct alignas(4 * kCount) Words {
  unsigned word[kCount];
};

NNPASS_INLINE float round_f16(float x) { return f16_to_float(float_to_f16(x)); }
NNPASS_INLINE float round_bf16(float x) { return bf16_to_float(float_to_bf16(x)); }

NNPASS_INLINE float add_f16_dot_product(unsigned left, unsigned right, float sum) {
  sum += f16_of_pair(left, 0) * f16_of_pair(right, 0);
  return sum + f16_of_pair(left, 1) * f16_of_pair(right, 1);
}

template <class To, class Float>
NNPASS_INLINE To to_integer(Float x) {
  constexpr int kDigits = kBits<To> - (kIsSigned<To> ? 1 : 0);
  constexpr To kLargest = To(~0ULL >> (64 - kDigits));
  constexpr To kSmallest = To(~kLargest);
  constexpr Float kLimit = Float(1ULL << (kDigits - 1)) * 2;
  return x != x ? To(0) : x >= kLimit ? kLargest : x <= Float(kSmallest) ? kSmallest : To(x);
}

template <class T>
NNPASS_INLINE T min(T a, T b) {
  return a != a || a < b ? a : b;
}
template <class T>
NNPASS_INLINE T max(T a, T b) {
  return a != a || a > b ? a : b;
}
template <>
NNPASS_INLINE float min(float a, float b) {
  return min_or_nan(a, b);
}
template <>
NNPASS_INLINE float max(float a, float b) {
  return max_or_nan(a, b);
}

// Integers.

template <class T>
NNPASS_INLINE T add(T a, T b) {
  return T(Wrapping<T>(a) + Wrapping<T>(b));
}
template <class T>
NNPASS_INLINE T sub(T a, T b) {
  return T(Wrapping<T>(a) - Wrapping<T>(b));
}
template <class T>
NNPASS_INLINE T mul(T a, T b) {
  return T(Wrapping<T>(a) * Wrapping<T>(b));
}
template <class T>
NNPASS_INLINE T neg(T a) {
  return sub<T>(0, a);
}
template <class T>
NNPASS_INLINE T abs(T a) {
  return a > T(0) || !kIsSigned<T> ? a : neg(a);
}

template <class T>
NNPASS_INLINE T div(T a, T b) {
  return b == T(0) ? T(0) : kIsSigned<T> && b == T(-1) ? neg(a) : T(a / b);
}
template <class T>
NNPASS_INLINE T mod(T a, T b) {
  return b == T(0) || (kIsSigned<T> && b == T(-1)) ? T(0) : T(a % b);
}
template <class T>
NNPASS_INLINE T floor_div(T a, T b) {
  return div(a, b) - (mod(a, b) != 0 && (a < 0) != (b < 0) ? 1 : 0);
}
template <class T>
NNPASS_INLINE T floor_mod(T a, T b) {
  const T rest = mod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
NNPASS_INLINE T shift_left(T a, T count) {
  return Wrapping<T>(count) >= kBits<T> ? T(0) : T(Wrapping<T>(a) << count);
}
template <class T>
NNPASS_INLINE T shift_right(T a, T count) {
  if (Wrapping<T>(count) < kBits<T>) return T(a >> count);
  return kIsSigned<T> ? T(a >> (kBits<T> - 1)) : T(0);
}

}  // namespace scalar
