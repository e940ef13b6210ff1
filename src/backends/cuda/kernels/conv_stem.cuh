// Convolution of a few channels, as in a network's first layer, straight from the caller's layout.
//
// A block stages its input in shared memory as quads: four channels of one pixel. Each thread's operand
// of an mma is then one quad at one tap, so the depth is padded to a multiple of 4 channels, not of 16.
#pragma once

#include "epilogue.cuh"

template <class C>
NNPASS_INLINE void conv_stem(const typename C::Arguments& a) {
  using Epilogue = typename C::Epilogue;
  constexpr int kThreads = C::Warps * 32;
  constexpr int kInputWidth =
      (C::TileWidth - 1) * C::StrideAcross + (C::TapsAcross - 1) * C::DilationAcross + 1;
  constexpr int kInputHeight = (C::TileHeight - 1) * C::StrideDown + (C::TapsDown - 1) * C::DilationDown + 1;
  constexpr int kPlane = kInputWidth * kInputHeight;
  constexpr int kTaps = C::TapsDown * C::TapsAcross;
  constexpr int kDepth = C::Quads * kTaps;
  constexpr int kSteps = (kDepth + 3) / 4;
  constexpr int kPairs = C::Columns / 16;
  constexpr int kWeightChunks = kSteps * kPairs * 32;
  constexpr int kRuns = C::Columns / (4 * Epilogue::Run);
  // A warp takes `Segments` stretches of 16 pixels at a time, to share the reading of the weights.
  constexpr int kSegmentsAcross = C::TileWidth / 16;

  uint4* const weights = reinterpret_cast<uint4*>(dynamic_shared());
  uint2* const input = reinterpret_cast<uint2*>(weights + kWeightChunks);
  const int lane = threadIdx.x % 32;
  const unsigned across = (C::width(a) + C::TileWidth - 1) / C::TileWidth;
  const unsigned down = (C::height(a) + C::TileHeight - 1) / C::TileHeight;
  const int n = blockIdx.x / across / down;
  const int top = blockIdx.x / across % down * C::TileHeight;
  const int left = blockIdx.x % across * C::TileWidth;
  const int column_tile = blockIdx.y;

  int segment = threadIdx.x / 32 * C::Segments;
  const auto place = [&](int eight, int number) {
    const unsigned mine = segment + eight / 2;
    const int y = top + mine / kSegmentsAcross;
    const int x = left + mine % kSegmentsAcross * 16 + eight % 2 * 8 + lane / 4;
    return Place{
        0, (column_tile * kRuns + number) * 4 + lane % 4, n, y, x, y < C::height(a) && x < C::width(a)};
  };

  allow_next_kernel();
  if (!C::HasConstantWeights) wait_for_previous_kernel();
  for (int i = threadIdx.x; i < kWeightChunks; i += kThreads) {
    copy_async(shared_address(weights + i), C::weights(a) + column_tile * kWeightChunks + i);
  }
  commit_copies();
  TileEpilogue<C, Epilogue, C::Segments * 2, kRuns> epilogue;
  epilogue.fetch_channels(a, place);
  wait_for_previous_kernel();

  // All of a batch of loads are issued before the first is used.
  constexpr int kRounds = (kPlane + kThreads - 1) / kThreads;
  constexpr int kBatch = kRounds * C::Quads <= 12 ? kRounds : (12 + C::Quads - 1) / C::Quads;
#pragma unroll 1
  for (int round = 0; round < kRounds; round += kBatch) {
    uint2 quads[kBatch][C::Quads];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const unsigned at = (round + i) * kThreads + threadIdx.x;
      C::load(a, n, top * C::StrideDown + at / kInputWidth, left * C::StrideAcross + at % kInputWidth,
              at < kPlane, quads[i]);
    }
#pragma unroll
    for (int i = 0; i < kBatch * C::Quads; ++i) {
      const int at = (round + i / C::Quads) * kThreads + threadIdx.x;
      if (at < kPlane) input[i % C::Quads * kPlane + at] = quads[i / C::Quads][i % C::Quads];
    }
  }
  int tap_offsets[kSteps];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const unsigned depth = (step * 4 + lane % 4) % unsigned(kDepth);
    tap_offsets[step] = depth / kTaps * kPlane +
                        depth % kTaps / C::TapsAcross * C::DilationDown * kInputWidth +
                        depth % C::TapsAcross * C::DilationAcross + lane / 4 * C::StrideAcross;
  }
  wait_for_copies<0>();
  __syncthreads();

#pragma unroll 1
  for (; segment < kSegmentsAcross * C::TileHeight; segment += C::Warps * C::Segments) {
    epilogue.fetch_pixels(a, place);
    float sums[C::Segments * C::Columns / 2] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const bool is_padding = kDepth % 4 != 0 && step == kSteps - 1 && lane % 4 >= kDepth % 4;
      unsigned rows[C::Segments][4];
#pragma unroll
      for (int i = 0; i < C::Segments; ++i) {
        const unsigned mine = segment + i;
        const uint2* quad = input + mine / kSegmentsAcross * C::StrideDown * kInputWidth +
                            mine % kSegmentsAcross * 16 * C::StrideAcross + tap_offsets[step];
        const uint2 upper = load_if<uint2>(!is_padding, quad);
        const uint2 lower = load_if<uint2>(!is_padding, quad + 8 * C::StrideAcross);
        rows[i][0] = upper.x, rows[i][1] = lower.x, rows[i][2] = upper.y, rows[i][3] = lower.y;
      }
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        const uint4 columns = weights[(step * kPairs + pair) * 32 + lane];
#pragma unroll
        for (int i = 0; i < C::Segments; ++i) {
          float* sum = sums + i * C::Columns / 2 + pair * 8;
          mma<C::Type>(sum, rows[i], columns.x, columns.y);
          mma<C::Type>(sum + 4, rows[i], columns.z, columns.w);
        }
      }
    }
    epilogue.finish(a, place, sums);
  }
}
