// float32 on tensor cores, as three bfloat16 parts. kernels/portable/parts/float32_parts.h gives the method.
//
// A step is 16 terms along K. Its inputs are four chunks of float32 in shared memory, which each warp splits
// in its registers. Its weights are two chunks for each part. With t as a lane's place in its quad, word t of
// a weight's chunk h goes with element t of the inputs' chunks 2h and 2h + 1.
#pragma once

#include "tensor_cores.cuh"

constexpr int kParts = 3;
constexpr int kInputChunksInStep = 4;
constexpr int kWeightChunksInStep = 2 * kParts;

/// The A fragments of one step.
struct InputParts {
  unsigned words[kParts][4];
};

/// For each of the lane's two rows, `rests` gathers the bits of the last parts. Their low half stays zero
/// while every input is the sum of its parts.
NNPASS_INLINE void load_and_split(InputParts& to, Matrix rows, unsigned* rests) {
  const int lane = threadIdx.x % 32;
  const auto without_upper_half = [](unsigned bits) {
    return __float_as_uint(__uint_as_float(bits) - __uint_as_float(bits & 0xffff0000));
  };
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    unsigned floats[4];
    load_matrices(floats, rows.from(2 * half + lane / 16, lane % 16).address());
#pragma unroll
    for (int eight = 0; eight < 2; ++eight) {
      unsigned low = floats[eight], high = floats[eight + 2];
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        if (part > 0) low = without_upper_half(low), high = without_upper_half(high);
        to.words[part][2 * half + eight] = __byte_perm(low, high, 0x7632);
      }
      rests[eight] |= low | high;
    }
  }
}

/// Calls `multiply(part of the input, part of the weight)` for the five small products, smallest first.
template <class Multiply>
NNPASS_INLINE void for_each_small_product(Multiply multiply) {
  multiply(2, 0), multiply(0, 2), multiply(1, 1), multiply(1, 0), multiply(0, 1);
}

/// Adds `Steps` steps to `acc`, for `Tiles` tiles of rows. `inputs(step)` and `weights(step)` give their
/// places. `meanwhile` is called once, where the tensor cores hide it best.
template <class C, int Tiles, int Columns, int Steps, class Inputs, class Weights, class Meanwhile>
NNPASS_INLINE void multiply_parts_by_mma(float* acc, unsigned* rests, Inputs inputs, Weights weights,
                                         Meanwhile meanwhile) {
  const int lane = threadIdx.x % 32;
  meanwhile();
#pragma unroll
  for (int step = 0; step < Steps; ++step) {
    InputParts rows[Tiles];
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile)
      load_and_split(rows[tile], inputs(step).from(0, tile * 16), rests + 2 * tile);
#pragma unroll
    for (int column = 0; column < Columns; column += 16) {
      const bool has_second = column + 8 < Columns;
      const int line = column + (has_second ? lane / 16 * 8 : 0) + lane % 8;
      unsigned columns[kParts][4];
#pragma unroll
      for (int part = 0; part < kParts; ++part)
        load_matrices(columns[part], weights(step).from(2 * part + lane / 8 % 2, line).address());
      float sums[Tiles][8] = {};
      const auto multiply = [&](int of_input, int of_weight) {
        const unsigned* b = columns[of_weight];
#pragma unroll
        for (int tile = 0; tile < Tiles; ++tile) {
          mma<Element::bf16>(sums[tile], rows[tile].words[of_input], b[0], b[1]);
          if (has_second) mma<Element::bf16>(sums[tile] + 4, rows[tile].words[of_input], b[2], b[3]);
        }
      };
      for_each_small_product(multiply);
      multiply(0, 0);
#pragma unroll
      for (int i = 0; i < Tiles * 8; ++i) {
        if (has_second || i % 8 < 4) acc[(i / 8 * Columns + column) / 2 + i % 8] += sums[i / 8][i % 8];
      }
    }
  }
}

#if __CUDA_ARCH__ >= 900

/// The same with wgmma, which sums `C::StepsInSum` steps at a time. With `C::SplitsAhead`, the next steps'
/// inputs are split while it runs.
template <class C, int Tiles, int Columns, int Steps, class Inputs, class Weights, class Meanwhile>
NNPASS_INLINE void multiply_parts_by_wgmma(float* acc, unsigned* rests, Inputs inputs, Weights weights,
                                           Meanwhile meanwhile) {
  using Cores = TensorCores<Element::bf16, true>;
  constexpr int kSumsOfTile = (Steps + C::StepsInSum - 1) / C::StepsInSum;
  constexpr int kBuffers = C::SplitsAhead ? 2 : 1;
  InputParts rows[kBuffers][C::StepsInSum];
  const auto for_each_step = [&](int sum, auto visit) {
#pragma unroll
    for (int i = 0; i < C::StepsInSum; ++i) {
      const int step = sum % kSumsOfTile * C::StepsInSum + i;
      if (step < Steps) visit(step, rows[sum % kBuffers][i]);
    }
  };
  const auto split = [&](int sum) {
    if (sum == Tiles * kSumsOfTile) return;
    for_each_step(sum, [&](int step, InputParts& parts) {
      load_and_split(parts, inputs(step).from(0, sum / kSumsOfTile * 64 + threadIdx.x / 32 % 4 * 16),
                     rests + sum / kSumsOfTile * 2);
#pragma unroll
      for (int i = 0; i < kParts * 4; ++i) pin(parts.words[i / 4][i % 4]);
    });
  };

  split(0);
#pragma unroll
  for (int sum = 0; sum < Tiles * kSumsOfTile; ++sum) {
    float sums[Columns / 2];
    bool is_begun = false;
    const auto multiply = [&](int of_input, int of_weight) {
      for_each_step(sum, [&](int step, const InputParts& parts) {
        wgmma_of_parts<Columns>(sums, parts.words[of_input],
                                Cores::descriptor(weights(step).from(2 * of_weight, 0)), is_begun);
        is_begun = true;
      });
    };
    Cores::begin(sums);
    for_each_small_product(multiply);
    multiply(0, 0);
    Cores::commit();
    if (sum == 0) meanwhile();
    if (C::SplitsAhead) split(sum + 1);
    Cores::template wait<0>(sums);
#pragma unroll
    for (int i = 0; i < Columns / 2; ++i) acc[sum / kSumsOfTile * Columns / 2 + i] += sums[i];
    if (!C::SplitsAhead) split(sum + 1);
  }
}

#endif

template <class C, int Tiles, int Columns, int Steps, class... Arguments>
NNPASS_INLINE void multiply_parts(float* acc, unsigned* rests, Arguments... arguments) {
#if __CUDA_ARCH__ >= 900
  if constexpr (C::UsesWgmma) multiply_parts_by_wgmma<C, Tiles, Columns, Steps>(acc, rests, arguments...);
#endif
  if constexpr (!C::UsesWgmma) multiply_parts_by_mma<C, Tiles, Columns, Steps>(acc, rests, arguments...);
}

/// Replaces each sum that an input which did not split may have spoilt with `plain_sum(eight, column)`, if
/// `is_wanted(eight)`. `eight` counts the lane's rows, and `column` the columns of the warp's tile.
template <int Tiles, int Columns, class IsWanted, class PlainSum>
NNPASS_INLINE void recompute_unsure_sums(float* acc, const unsigned* rests, float least_sure_sum,
                                         IsWanted is_wanted, PlainSum plain_sum) {
  static_assert(Columns / 4 <= 32);
  unsigned lossy_rows = 0;
#pragma unroll
  for (int eight = 0; eight < Tiles * 2; ++eight)
    lossy_rows |= unsigned((rests[eight] & 0xffff) != 0) << eight;
  lossy_rows |= shuffle_xor(lossy_rows, 1);
  lossy_rows |= shuffle_xor(lossy_rows, 2);
  float nan_unless_finite = 0;
#pragma unroll
  for (int i = 0; i < Tiles * Columns / 2; ++i) nan_unless_finite += acc[i] * 0;
  if (lossy_rows == 0 && nan_unless_finite == 0) return;

#pragma unroll
  for (int eight = 0; eight < Tiles * 2; ++eight) {
    const auto sum = [&](int i) -> float& {
      return acc[eight / 2 * Columns / 2 + i / 2 * 4 + eight % 2 * 2 + i % 2];
    };
    if (!is_wanted(eight)) continue;
    const float least_sure = (lossy_rows >> eight & 1) != 0 ? least_sure_sum : 0;
    unsigned unsure = 0;
#pragma unroll
    for (int i = 0; i < Columns / 4; ++i)
      unsure |= unsigned(!(fabsf(sum(i)) >= least_sure && sum(i) * 0 == 0)) << i;
#pragma unroll 1
    for (int number = 0; unsure != 0; ++number, unsure >>= 1) {
      if ((unsure & 1) == 0) continue;
      const float plain = plain_sum(eight, number / 2 * 8 + threadIdx.x % 4 * 2 + number % 2);
#pragma unroll
      for (int i = 0; i < Columns / 4; ++i) sum(i) = i == number ? plain : sum(i);
    }
  }
}
