// Direct depthwise convolution on the CUDA cores, with no shared memory.
//
// Tiling: a thread computes a column of `Rows` pixels for one 16-byte chunk of channels, with its filter, or
// a column of it, in registers.
#pragma once

#include "epilogue.cuh"

/// Computes a thread's column of `Rows` outputs, for one chunk of channels. Each input is loaded once.
template <class C>
struct DepthwiseColumn {
  static constexpr int Taps = C::TapsDown * C::TapsAcross;
  static constexpr int InputRows = (C::Rows - 1) * C::StrideDown + (C::TapsDown - 1) * C::DilationDown + 1;

  /// A larger filter leaves no registers for other warps, so it is read a column at a time. Small pictures
  /// have few rows for each thread, and no other warps to make room for.
  static constexpr bool KeepsFilter = Taps <= 25 || C::Rows <= 2;

  uint4 weights[KeepsFilter ? Taps : 1];
  const uint4* filter;

  NNPASS_INLINE void fetch_weights(const typename C::Arguments& a, int chunk) {
    filter = C::weights(a) + chunk;
    if constexpr (KeepsFilter) {
#pragma unroll
      for (int tap = 0; tap < Taps; ++tap) weights[tap] = filter[tap * C::Chunks];
    }
  }

  /// `load(y, x, input)` gives the chunk at a position of the padded picture.
  template <class Load>
  NNPASS_INLINE void compute(int top, int x, Load load, float (&acc)[C::Rows][C::VectorWidth]) const {
#pragma unroll
    for (int i = 0; i < C::Rows * C::VectorWidth; ++i) acc[i / C::VectorWidth][i % C::VectorWidth] = 0;
    const auto add_input = [&](int row, int across, const uint4* taps, int pitch) {
      float input[C::VectorWidth];
      load(top * C::StrideDown + row, x * C::StrideAcross + across * C::DilationAcross, input);
#pragma unroll
      for (int out = 0; out < C::Rows; ++out) {
        const int distance = row - out * C::StrideDown;
        if (distance < 0 || distance % C::DilationDown != 0 || distance / C::DilationDown >= C::TapsDown)
          continue;
        const uint4& tap = taps[distance / C::DilationDown * pitch];
#pragma unroll
        for (int i = 0; i < C::VectorWidth; ++i) acc[out][i] += input[i] * weight(tap, i);
      }
    };
    if constexpr (KeepsFilter) {
#pragma unroll
      for (int row = 0; row < InputRows; ++row) {
#pragma unroll
        for (int across = 0; across < C::TapsAcross; ++across)
          add_input(row, across, weights + across, C::TapsAcross);
      }
    } else {
#pragma unroll 1
      for (int across = 0; across < C::TapsAcross; ++across) {
        uint4 column[C::TapsDown];
#pragma unroll
        for (int down = 0; down < C::TapsDown; ++down)
          column[down] = filter[(down * C::TapsAcross + across) * C::Chunks];
#pragma unroll
        for (int row = 0; row < InputRows; ++row) add_input(row, across, column, 1);
      }
    }
  }

 private:
  static NNPASS_INLINE float weight(const uint4& chunk, int i) {
    const unsigned words[] = {chunk.x, chunk.y, chunk.z, chunk.w};
    if constexpr (C::VectorWidth == 4) return __uint_as_float(words[i]);
    return C::IsBfloat ? bf16_of_pair(words[i / 2], i % 2) : f16_of_pair(words[i / 2], i % 2);
  }
};

/// The thread index runs, fastest first, over the `InnerChunks` chunks that are contiguous in memory, x,
/// bands of rows, the batch, and the remaining chunks.
template <class C>
NNPASS_INLINE void depthwise(const typename C::Arguments& a) {
  using Epilogue = typename C::Epilogue;
  const unsigned width = C::width(a);
  const unsigned bands = (C::height(a) + C::Rows - 1) / C::Rows;
  const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned column = thread / C::InnerChunks;
  const int x = column % width;
  const int top = column / width % bands * C::Rows;
  const int n = column / width / bands % C::batch(a);
  const int wanted_chunk = column / width / bands / C::batch(a) * C::InnerChunks + thread % C::InnerChunks;
  const int chunk = wanted_chunk < C::Chunks ? wanted_chunk : 0;
  const auto place = [&](int row) {
    return Place{0, chunk, n, top + row, x, wanted_chunk < C::Chunks && top + row < C::height(a)};
  };

  allow_next_kernel();
  if (!C::HasConstantWeights) wait_for_previous_kernel();
  DepthwiseColumn<C> filter;
  filter.fetch_weights(a, chunk);
  const auto channel = Epilogue::per_channel(a, place(0));
  wait_for_previous_kernel();

  float acc[C::Rows][C::VectorWidth];
  const auto load = [&](int y, int across, float* input) { C::load(a, n, chunk, y, across, input); };
  filter.compute(top, x, load, acc);
#pragma unroll
  for (int row = 0; row < C::Rows; ++row)
    Epilogue::finish(a, place(row), channel, Epilogue::per_pixel(a, place(row)), acc[row]);
}
