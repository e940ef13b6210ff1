// The fused epilogue: what a kernel does with its accumulators. A run is the consecutive channels of one
// pixel that a thread finishes at once. The generated epilogue struct has:
//
//   Run                       the number of channels in a run
//   per_channel(a, place)     loads the operands that depend only on the channel (bias, slope)
//   per_pixel(a, place)       loads the other operands (a residual)
//   finish(a, place, per channel, per pixel, accumulators)    computes and stores
//
// The loads are separate from `finish` so that they can overlap the main loop.
#pragma once

#include "ptx.cuh"

/// The position of one run of channels at one pixel. A kernel with a linear pixel index puts it in x, and
/// leaves n and y at 0.
struct Place {
  int group, run, n, y, x;
  bool valid;  ///< False past the last pixel, where nothing is loaded or stored.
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

/// The bits of 2^23, whose unit in the last place is 1. A byte placed in its low bits becomes a float with
/// one subtraction.
constexpr unsigned kWholeFloat = 0x4b000000;

/// Returns byte `number` of the word minus its zero point, as a float.
template <bool IsSigned>
NNPASS_INLINE float byte_minus_zero_point(unsigned word, int number, int zero) {
  const unsigned bits = __byte_perm(IsSigned ? word ^ 0x80808080 : word, kWholeFloat, 0x7440 + number);
  return __uint_as_float(bits) - float(0x800000 + (IsSigned ? 128 : 0) + zero);
}

/// Rounds `x` to a uint8 with saturation, and returns that minus its zero point.
NNPASS_INLINE float quantize_minus_zero_point(float x, int zero) {
  // threadIdx.z is always 0, but hides two constants from CUDA 13.0's ptxas. A constant second argument makes
  // it emit a slow conversion, and a constant third can crash it.
  const unsigned hidden_zero = threadIdx.z;
  const unsigned bits = two_bytes<false>(x, __uint_as_float(hidden_zero), hidden_zero + (kWholeFloat >> 16));
  return __uint_as_float(bits) - float(0x800000 + zero);
}

template <bool IsSigned>
NNPASS_INLINE unsigned four_bytes(float a, float b, float c, float d) {
  return two_bytes<IsSigned>(a, b, two_bytes<IsSigned>(c, d, 0));
}

/// Extracts this thread's run `number` from accumulators in the mma layout. `half` picks the upper or lower 8
/// rows.
template <class Accumulator, int Run>
NNPASS_INLINE void take_run(Accumulator (&run)[Run], const Accumulator* acc, int number, int half) {
#pragma unroll
  for (int i = 0; i < Run; ++i) run[i] = acc[number * Run * 2 + i / 2 * 4 + half * 2 + i % 2];
}

/// The epilogue for a thread's share of a tensor-core tile: `Rows` pixels, each with `Runs` runs that lie
/// four runs apart. `place(row, number)` gives each run's position.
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

  /// `acc` holds the rows in pairs, one pair for each mma tile of 16 rows.
  template <class Where, class Accumulator>
  NNPASS_INLINE void finish_run(const typename C::Arguments& a, Where place, const Accumulator* acc, int row,
                                int number, const typename E::PerChannel& channel) {
    Accumulator run[E::Run];
    take_run(run, acc + row / 2 * Runs * E::Run * 2, number, row % 2);
    E::finish(a, place(row, number), channel, pixels[row][number], run);
  }

  template <class Where, class Accumulator>
  NNPASS_INLINE void finish(const typename C::Arguments& a, Where place, const Accumulator* acc) {
#pragma unroll
    for (int row = 0; row < Rows; ++row) {
#pragma unroll
      for (int number = 0; number < Runs; ++number) finish_run(a, place, acc, row, number, channels[number]);
    }
  }
};
