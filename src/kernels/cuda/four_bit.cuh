// Dequantises 4-bit weights, as match/four_bit.h packs them, to pairs of 16-bit floats.
#pragma once

#include "ptx.cuh"

template <Element E>
struct FourBit {
  static constexpr bool IsF16 = E == Element::f16;
  /// Pairs of the number whose unit in the last place is 1, and of 1.
  static constexpr unsigned Bases = IsF16 ? 0x64006400 : 0x43004300;
  static constexpr unsigned Ones = IsF16 ? 0x3c003c00 : 0x3f803f80;
  static constexpr unsigned Signs = 0x80008000;

  /// What `centred` takes for a pair of zero points.
  static NNPASS_INLINE unsigned offsets_for(unsigned zeros) {
    return fma_of_pairs<E>(zeros, Ones | Signs, Bases | Signs);
  }

  /// Pair `i` of a word's eight weights, minus their zero point. ORing a 4-bit value into the low bits of the
  /// base gives the float base + value. float16 has enough mantissa to take a byte's high nibble without a
  /// shift, at 16 times its value.
  static NNPASS_INLINE unsigned centred(unsigned word, int i, unsigned offsets) {
    constexpr unsigned kSixteenths = 0x2c002c00, kBaseLessItsSixteenth = 0x63806380;
    const bool is_high = IsF16 && i % 2 == 1;
    const unsigned raised =
        and_then_or(word >> 4 * (is_high ? i - 1 : i), is_high ? 0x00f000f0 : 0x000f000f, Bases);
    if (is_high) offsets = fma_of_pairs<E>(offsets, Ones, kBaseLessItsSixteenth);
    return fma_of_pairs<E>(raised, is_high ? kSixteenths : Ones, offsets);
  }

  static NNPASS_INLINE unsigned scaled(unsigned word, int i, unsigned offsets, unsigned scales) {
    return fma_of_pairs<E>(centred(word, i, offsets), scales, 0);
  }
};

/// One member of a pair, twice.
NNPASS_INLINE unsigned twice(unsigned pair, int member) {
  return __byte_perm(pair, 0, member == 0 ? 0x1010 : 0x3232);
}

NNPASS_INLINE unsigned word_of(const uint4& chunk, int i) {
  return i == 0 ? chunk.x : i == 1 ? chunk.y : i == 2 ? chunk.z : chunk.w;
}
