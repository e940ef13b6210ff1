// What a kernel does with its sums. The generated struct that it gets has:
//
//   Run                       how many consecutive channels a thread finishes at once
//   per_channel(a, place)     loads the constants of a run (bias, slope); the pixel does not matter
//   per_pixel(a, place)       loads the rest (a residual)
//   finish(a, place, per channel, per pixel, sums)    computes and stores
//
// Loading is apart from finishing so that it can be issued while the sums are still being made.
#pragma once

#include "ptx.cuh"

/// One run of channels at one pixel. A kernel that counts pixels straight through leaves n and y at 0.
struct Place {
  int group, run, n, y, x;
  bool valid;  ///< False beyond the last pixel, where nothing is touched.
};

template <class T>
NNPASS_INLINE T load_if(bool wanted, const void* from) {
  T value = {};
  if (wanted) value = *static_cast<const T*>(from);
  return value;
}

template <class T>
NNPASS_INLINE void store_if(bool wanted, void* to, const T& value) {
  if (wanted) *static_cast<T*>(to) = value;
}

/// The float whose last place is worth 1. A byte in its low bits converts with one addition.
constexpr unsigned kWholeFloat = 0x4b000000;

/// Byte `number` of the word, less its zero point.
template <bool IsSigned>
NNPASS_INLINE float level_of_byte(unsigned word, int number, int zero) {
  const unsigned bits = __byte_perm(IsSigned ? word ^ 0x80808080 : word, kWholeFloat, 0x7440 + number);
  return __uint_as_float(bits) - float(0x800000 + (IsSigned ? 128 : 0) + zero);
}

/// `x` rounded to a uint8, less its zero point.
NNPASS_INLINE float level_of_rounded(float x, int zero) {
  // CUDA 13.0's assembler must not see constants here: the second would cost it a slow conversion, and the
  // third can crash it.
  const unsigned hidden_zero = threadIdx.z;
  const unsigned bits = two_bytes<false>(x, __uint_as_float(hidden_zero), hidden_zero + (kWholeFloat >> 16));
  return __uint_as_float(bits) - float(0x800000 + zero);
}

template <bool IsSigned>
NNPASS_INLINE unsigned four_bytes(float a, float b, float c, float d) {
  return two_bytes<IsSigned>(a, b, two_bytes<IsSigned>(c, d, 0));
}

/// 1 + erf(x), as GELU needs it, within 1e-6. The polynomial is a minimax fit to log2(erfc(x)).
NNPASS_INLINE float quick_one_plus_erf(float x) {
  const float size = fabsf(x);
  const float tail = quick_exp2(
      size *
      (-1.62788901f +
       size * (-0.918509366f + size * (-0.148665626f + size * (0.0295900392f - size * 0.0029441569f)))));
  return x < 0 ? tail : 2 - tail;
}

/// Of tensor-core sums, laid out as `mma` leaves them, the run that a thread has in one half of the rows.
template <class Sum, int Run>
NNPASS_INLINE void take_run(Sum (&run)[Run], const Sum* sums, int number, int half) {
#pragma unroll
  for (int i = 0; i < Run; ++i) run[i] = sums[number * Run * 2 + i / 2 * 4 + half * 2 + i % 2];
}

/// The epilogue of a thread's part of a tensor-core tile: `Rows` pixels, and every fourth run of channels
/// from its first. `place(row, number)` says where each of them is.
template <class C, class E, int Rows, int Runs>
struct TileEpilogue {
  typename E::PerChannel channels[Runs];
  typename E::PerPixel pixels[Rows][Runs];

  template <class Where>
  NNPASS_INLINE void fetch_channels(const typename C::Arguments& a, Where place) {
#pragma unroll
    for (int number = 0; number < Runs; ++number) channels[number] = E::per_channel(a, place(0, number));
  }

  template <class Where>
  NNPASS_INLINE void fetch_pixels(const typename C::Arguments& a, Where place) {
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
#pragma unroll
      for (int number = 0; number < Runs; ++number) pixels[row][number] = E::per_pixel(a, place(row, number));
    }
  }

  /// `sums` has the rows in twos, as tiles of 16 rows do.
  template <class Where, class Sum>
  NNPASS_INLINE void finish_run(const typename C::Arguments& a, Where place, const Sum* sums, int row,
                                int number, const typename E::PerChannel& channel) {
    Sum run[E::Run];
    take_run(run, sums + row / 2 * Runs * E::Run * 2, number, row % 2);
    E::finish(a, place(row, number), channel, pixels[row][number], run);
  }

  template <class Where, class Sum>
  NNPASS_INLINE void finish(const typename C::Arguments& a, Where place, const Sum* sums) {
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
#pragma unroll
      for (int number = 0; number < Runs; ++number) finish_run(a, place, sums, row, number, channels[number]);
    }
  }
};
