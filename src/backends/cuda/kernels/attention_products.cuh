// The two products of attention.cuh, by one warp on mma.sync or by four on wgmma.
#pragma once

#include "tensor_cores.cuh"

/// Sums as `mma` leaves them: for each tile of 16 rows and each eight columns, four.
template <int Tiles, int Columns>
using TileSums = float[Tiles][Columns / 8][4];
/// For each tile and each 16 of the depth, a left operand of `mma`.
template <int Tiles, int Depth>
using TileOperands = unsigned[Tiles][Depth / 16][4];

/// sums += left * right. The rows of `right` are the columns or, if it is transposed, the depth.
template <Element E, bool IsTransposed, int Tiles, int Eights, int Steps>
NNPASS_INLINE void multiply_by_warp(float (&sums)[Tiles][Eights][4], unsigned (&left)[Tiles][Steps][4],
                                    Matrix right) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int step = 0; step < Steps; ++step) {
#pragma unroll
    for (int eight = 0; eight < Eights; eight += 2) {
      unsigned parts[4];
      if constexpr (IsTransposed) {
        load_transposed_matrices(parts, right.from(eight + lane / 16, step * 16 + lane % 16).address());
      } else {
        load_matrices(parts,
                      right.from(2 * step + lane / 8 % 2, (eight + lane / 16) * 8 + lane % 8).address());
      }
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile) {
        mma<E>(sums[tile][eight], left[tile][step], parts[0], parts[1]);
        mma<E>(sums[tile][eight + 1], left[tile][step], parts[2], parts[3]);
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

  template <int Eights, int Steps>
  static NNPASS_INLINE void add_values(float (&sums)[Tiles][Eights][4], unsigned (&weights)[Tiles][Steps][4],
                                       Matrix values) {
    multiply_by_warp<E, true>(sums, weights, values);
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
  static NNPASS_INLINE void start_columns(float* sums, unsigned (&weights)[4], Matrix values) {
    constexpr int kWidth = Columns >= 64 ? 64 : Columns >= 32 ? 32 : 16;
    wgmma_from_registers<E, kWidth>(sums, weights, values.address(), values.bytes_to_next_chunk);
    if constexpr (Columns > kWidth)
      start_columns<Columns - kWidth>(sums + kWidth / 2, weights, values.from(kWidth / 8, 0));
  }

  template <int Eights, int Steps>
  static NNPASS_INLINE void add_values(float (&sums)[1][Eights][4], unsigned (&weights)[1][Steps][4],
                                       Matrix values) {
    auto& all = reinterpret_cast<float(&)[Eights * 4]>(sums);
    Cores::begin(all);
#pragma unroll
    for (int step = 0; step < Steps; ++step)
      start_columns<Eights * 8>(all, weights[0][step], values.from(0, step * 16));
    Cores::commit();
    Cores::template wait<0>(all);
  }
};

#endif
