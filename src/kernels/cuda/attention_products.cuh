// The two GEMMs of flash attention (Q K^T and P V), by a warp on mma.sync or by a warpgroup on wgmma.
#pragma once

#include "tensor_cores.cuh"

/// A thread's accumulator fragments: four floats for each mma tile of 16 rows by 8 columns.
template <int Tiles, int Columns>
using TileAccumulators = float[Tiles][Columns / 8][4];
/// A thread's A fragments: four registers for each mma tile of 16 rows by 16 along K.
template <int Tiles, int K>
using TileOperands = unsigned[Tiles][K / 16][4];

/// acc += left * right. `right` is stored with one row for each column of the result, or, if `IsTransposed`,
/// with one row for each k.
template <Element E, bool IsTransposed, int Tiles, int Eights, int KSteps>
NNPASS_INLINE void multiply_by_warp(float (&acc)[Tiles][Eights][4], unsigned (&left)[Tiles][KSteps][4],
                                    Matrix right) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int k_step = 0; k_step < KSteps; ++k_step) {
#pragma unroll
    for (int eight = 0; eight < Eights; eight += 2) {
      unsigned parts[4];
      if constexpr (IsTransposed) {
        load_transposed_matrices(parts, right.from(eight + lane / 16, k_step * 16 + lane % 16).address());
      } else {
        load_matrices(parts,
                      right.from(2 * k_step + lane / 8 % 2, (eight + lane / 16) * 8 + lane % 8).address());
      }
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile) {
        mma<E>(acc[tile][eight], left[tile][k_step], parts[0], parts[1]);
        mma<E>(acc[tile][eight + 1], left[tile][k_step], parts[2], parts[3]);
      }
    }
  }
}

template <Element E, bool UsesWgmma, int Tiles, int Chunks>
struct AttentionProducts;

template <Element E, int Tiles, int Chunks>
struct AttentionProducts<E, false, Tiles, Chunks> {
  TileOperands<Tiles, Chunks * 8> queries;

  NNPASS_INLINE explicit AttentionProducts(Matrix rows) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < Tiles * Chunks / 2; ++i) {
      load_matrices(queries[i % Tiles][i / Tiles],
                    rows.from(i / Tiles * 2 + lane / 16, i % Tiles * 16 + lane % 16).address());
    }
  }

  template <int Eights>
  NNPASS_INLINE void add_scores(float (&scores)[Tiles][Eights][4], Matrix keys) {
    multiply_by_warp<E, false>(scores, queries, keys);
  }

  template <int Eights, int KSteps>
  static NNPASS_INLINE void add_values(float (&acc)[Tiles][Eights][4], unsigned (&weights)[Tiles][KSteps][4],
                                       Matrix values) {
    multiply_by_warp<E, true>(acc, weights, values);
  }
};

#if __CUDA_ARCH__ >= 900

template <Element E, int Chunks>
struct AttentionProducts<E, true, 1, Chunks> {
  using Cores = TensorCores<E, true>;
  Matrix queries;

  NNPASS_INLINE explicit AttentionProducts(Matrix rows) : queries(rows) {}

  template <int Eights>
  NNPASS_INLINE void add_scores(float (&scores)[1][Eights][4], Matrix keys) {
    auto& all = reinterpret_cast<float(&)[Eights * 4]>(scores);
    Cores::begin(all);
#pragma unroll
    for (int chunk = 0; chunk < Chunks; chunk += 2)
      Cores::template multiply<1, Eights * 8>(all, queries.from(chunk, 0), keys.from(chunk, 0));
    Cores::commit();
    Cores::template wait<0>(all);
  }

  template <int Columns>
  static NNPASS_INLINE void start_columns(float* acc, unsigned (&weights)[4], Matrix values) {
    constexpr int kWidth = Columns >= 64 ? 64 : Columns;
    wgmma_from_registers<E, kWidth>(acc, weights, values.start, values.bytes_to_next_chunk, values.offset);
    if constexpr (Columns > kWidth)
      start_columns<Columns - kWidth>(acc + kWidth / 2, weights, values.from(kWidth / 8, 0));
  }

  template <int Eights, int KSteps>
  static NNPASS_INLINE void add_values(float (&acc)[1][Eights][4], unsigned (&weights)[1][KSteps][4],
                                       Matrix values) {
    auto& all = reinterpret_cast<float(&)[Eights * 4]>(acc);
    Cores::begin(all);
#pragma unroll
    for (int k_step = 0; k_step < KSteps; ++k_step)
      start_columns<Eights * 8>(all, weights[0][k_step], values.from(0, k_step * 16));
    Cores::commit();
    Cores::template wait<0>(all);
  }
};

#endif
