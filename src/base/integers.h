#pragma once

#include <cstdint>

namespace nnpass {

/// Rounds toward minus infinity. A zero divisor gives zero.
constexpr int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<int64_t>(0 - static_cast<uint64_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// Has the divisor's sign. A zero divisor gives zero.
constexpr int64_t floor_mod(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  const int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return floor_div(a + b - 1, b); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// Stops at the ends of int64 instead of wrapping.
constexpr int64_t saturating_add(int64_t a, int64_t b) {
  if (b > 0 && a > INT64_MAX - b) return INT64_MAX;
  if (b < 0 && a < INT64_MIN - b) return INT64_MIN;
  return a + b;
}

constexpr int64_t saturating_mul(int64_t a, int64_t b) {
  const auto magnitude = [](int64_t x) { return x < 0 ? 0 - static_cast<uint64_t>(x) : uint64_t(x); };
  const bool small = (magnitude(a) | magnitude(b)) < (uint64_t{1} << 31);
  if (small || a == 0 || magnitude(b) <= uint64_t{INT64_MAX} / magnitude(a)) return a * b;
  return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
}

}  // namespace nnpass
