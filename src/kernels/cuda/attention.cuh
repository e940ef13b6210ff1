// Flash attention: softmax(Q K^T) V with an online softmax, so that the scores never leave the registers.
//
// Tiling: a block takes a tile of one batch's queries and loops over the key tiles, which cp.async brings
// into a pipeline of `Stages` stages. Each warp has `RowTiles` tiles of 16 queries, and `WarpKeys` keys of
// each key tile. When there are too few queries to fill the device, `KeyWarps` warps split the keys for the
// same queries, and merge their partial results through shared memory at the end.
#pragma once

#include "attention_products.cuh"
#include "epilogue.cuh"

constexpr float kLog2OfE = 1.44269504f;

NNPASS_INLINE float minus_infinity() { return __uint_as_float(0xff800000); }

/// What to subtract from a row's scores. A row whose keys have all been masked so far must give weights of
/// zero, not NaN.
NNPASS_INLINE float shift_for(float largest) { return largest == minus_infinity() ? 0 : largest; }

template <class C>
struct AttentionBlock {
  using Cores = TensorCores<C::Type, C::UsesWgmma>;
  using Products = AttentionProducts<C::Type, C::UsesWgmma, C::RowTiles, C::Chunks>;
  static constexpr int Threads = C::QueryWarps * C::KeyWarps * 32;
  static constexpr int Tiles = C::RowTiles;
  static constexpr int Queries = C::QueryWarps * Tiles * 16;
  static constexpr int TileKeys = C::KeyWarps * C::WarpKeys;
  /// When neighbouring threads copy the chunks of one row, one row of padding avoids bank conflicts.
  static constexpr int QueryPitch = (Queries + (C::QueriesAdjoin ? 0 : 1)) * kChunkBytes;
  static constexpr int KeyPitch = (TileKeys + (C::KeysAdjoin ? 0 : 1)) * kChunkBytes;
  static constexpr int QueryBytes = C::Chunks * QueryPitch;
  static constexpr int StageBytes = (C::Chunks + C::ValueChunks) * KeyPitch;
  static constexpr int Prefetched = C::Stages == 1 ? 1 : C::Stages - 1;
  /// Scores are kept unscaled. This applies the generated `Scale` and converts to a base-2 exponent in one
  /// product.
  static constexpr float ToExponent = C::Scale * kLog2OfE;

  const typename C::Arguments& a;
  const unsigned memory = shared_address(dynamic_shared());
  const int lane = threadIdx.x % 32;
  const int warp = warp_number();
  const int warp_row = warp % C::QueryWarps * Tiles * 16;
  const int key_warp = warp / C::QueryWarps;
  const int batch = blockIdx.x % C::batches(a);
  // The last queries are scheduled first, because a causal mask leaves them the most work.
  const int first_query = (gridDim.x - 1 - blockIdx.x) / C::batches(a) * Queries;
  const int end = C::key_end(a, batch, min(first_query + Queries, C::queries(a)) - 1);

  // The mma accumulator layout: a thread has two rows of each tile, and two adjacent columns in every eight.
  float acc[Tiles][C::ValueChunks][4] = {};
  float row_sums[Tiles][2] = {};
  float largest[Tiles][2];

  NNPASS_INLINE int query_of(int tile, int half) const {
    return first_query + warp_row + tile * 16 + half * 8 + lane / 4;
  }

  /// Starts a coalesced copy to shared memory. If rows are adjacent in global memory, neighbouring threads
  /// take eight rows before the next chunk; otherwise they take the chunks of one row.
  template <unsigned Rows, unsigned Chunks, bool RowsAdjoin, class Locate>
  NNPASS_INLINE void copy(Matrix to, int first, int limit, Locate locate) const {
    constexpr unsigned kTogether = RowsAdjoin ? 8 : 1;
#pragma unroll
    for (unsigned done = 0; done < Rows * Chunks; done += Threads) {
      const unsigned i = done + threadIdx.x % Threads;
      if (Rows * Chunks % Threads != 0 && i >= Rows * Chunks) break;
      const int row = i % kTogether + i / (kTogether * Chunks) * kTogether;
      const int chunk = i / kTogether % Chunks;
      const Chunk source = locate(a, batch, first + row, chunk);
      copy_async<C::ReadsThroughL1 || !RowsAdjoin>(to.from(chunk, row).address(), source.from,
                                                   source.wanted && first + row < limit);
    }
  }

  /// In a stage, the values' chunks follow the keys'.
  NNPASS_INLINE Matrix keys_in(unsigned stage) const {
    return {memory, KeyPitch, QueryBytes / kChunkBytes + stage * (StageBytes / kChunkBytes)};
  }

  NNPASS_INLINE void load(int key_tile, unsigned stage) const {
    if (key_tile * TileKeys < end) {
      copy<TileKeys, C::Chunks, C::KeysAdjoin>(keys_in(stage), key_tile * TileKeys, end,
                                               [](const auto&... where) { return C::locate_key(where...); });
      copy<TileKeys, C::ValueChunks, C::KeysAdjoin>(
          keys_in(stage).from(C::Chunks, 0), key_tile * TileKeys, end,
          [](const auto&... where) { return C::locate_value(where...); });
    }
    commit_copies();
  }

  using Scores = TileAccumulators<Tiles, C::WarpKeys>;

  template <bool PassesEnd>
  NNPASS_INLINE void mask(Scores& scores, int first_key) const {
#pragma unroll
    for (int row = 0; row < 2 * Tiles; ++row) {
      const int query = min(query_of(row / 2, row % 2), C::queries(a) - 1);
#pragma unroll
      for (int i = 0; i < C::WarpKeys / 4; ++i) {
        const int key = first_key + i / 2 * 8 + lane % 4 * 2 + i % 2;
        float& score = scores[row / 2][i / 2][row % 2 * 2 + i % 2];
        score = C::score(a, batch, query, PassesEnd ? min(key, end - 1) : key, score);
        if (PassesEnd && key >= end) score = minus_infinity();
      }
    }
  }

  /// Turns scores into unnormalised weights, and rescales a row's accumulators when its maximum grows.
  NNPASS_INLINE void online_softmax(Scores& scores) {
#pragma unroll
    for (int row = 0; row < 2 * Tiles; ++row) {
      const int tile = row / 2, half = row % 2;
      float most = largest[tile][half];
#pragma unroll
      for (auto& eight : scores[tile]) most = fmaxf(most, fmaxf(eight[2 * half], eight[2 * half + 1]));
      most = fmaxf(most, shuffle_xor(most, 1));
      most = fmaxf(most, shuffle_xor(most, 2));
      const float shift = shift_for(most);
      const float rescale = quick_exp2((largest[tile][half] - shift) * ToExponent);
      largest[tile][half] = most;
      float total = 0;
#pragma unroll
      for (int i = 0; i < C::WarpKeys / 4; ++i) {
        float& score = scores[tile][i / 2][2 * half + i % 2];
        // A mask can make scores so large that scaling them before the subtraction would lose their
        // difference.
        score =
            quick_exp2(C::IsMasked ? (score - shift) * ToExponent : score * ToExponent - shift * ToExponent);
        total += score;
      }
      row_sums[tile][half] = row_sums[tile][half] * rescale + total;
#pragma unroll
      for (auto& eight : acc[tile]) eight[2 * half] *= rescale, eight[2 * half + 1] *= rescale;
    }
  }

  NNPASS_INLINE void add_values(const Scores& weights, Matrix values) {
    TileOperands<Tiles, C::WarpKeys> rounded;
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile) {
#pragma unroll
      for (int i = 0; i < C::WarpKeys / 4; ++i) {
        const float* pair = weights[tile][i / 2] + i % 2 * 2;
        rounded[tile][i / 4][i % 4] =
            C::Type == Element::f16 ? f16_pair(pair[0], pair[1]) : bf16_pair(pair[0], pair[1]);
      }
    }
    Products::add_values(acc, rounded, values);
  }

  NNPASS_INLINE void attend() {
    copy<Queries, C::Chunks, C::QueriesAdjoin>(
        {memory, QueryPitch}, first_query, C::queries(a),
        [](const auto&... where) { return C::locate_query(where...); });
    commit_copies();
#pragma unroll
    for (int key_tile = 0; key_tile < Prefetched; ++key_tile) load(key_tile, key_tile);
    wait_for_copies<Prefetched>();
    __syncthreads();
    const int warp_tile_row = warp_row / (16 * Cores::Warps) * 16 * Cores::Warps;
    Products products(Matrix{memory, QueryPitch}.from(0, warp_tile_row));
#pragma unroll
    for (auto& pair : largest) pair[0] = pair[1] = minus_infinity();

    // The softmax leaves few issue slots, so the stages are counted round, with no division.
    unsigned stage = C::Stages - 1;
#pragma unroll 1
    for (int key_tile = 0; key_tile * TileKeys < end; ++key_tile) {
      wait_for_copies<Prefetched - 1>();
      Cores::fence_copies();
      __syncthreads();
      if (C::Stages > 1) load(key_tile + Prefetched, stage);
      stage = stage == C::Stages - 1 ? 0 : stage + 1;
      const int first_key = key_tile * TileKeys + key_warp * C::WarpKeys;
      if (first_key >= end || first_query + warp_tile_row >= C::queries(a)) continue;
      const Matrix keys = keys_in(stage).from(0, key_warp * C::WarpKeys);
      Scores scores = {};
      products.add_scores(scores, keys);
      if (first_key + C::WarpKeys > end) {
        mask<true>(scores, first_key);
      } else {
        mask<false>(scores, first_key);
      }
      online_softmax(scores);
      add_values(scores, keys.from(C::Chunks, 0));
    }
    wait_for_copies<0>();
#pragma unroll
    for (int row = 0; row < 2 * Tiles; ++row) {
      float& total = row_sums[row / 2][row % 2];
      total += shuffle_xor(total, 1);
      total += shuffle_xor(total, 2);
    }
  }

  NNPASS_INLINE void finish(int tile, int chunk, const float (&four)[4]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = query_of(tile, half);
      C::finish(a, batch, query, chunk * 4 + lane % 4, query < C::queries(a), four + 2 * half,
                row_sums[tile][half], largest[tile][half] * C::Scale);
    }
  }

  /// A warp's place in shared memory for one chunk of its accumulators. The chunk after the last holds its
  /// row maxima and row sums.
  NNPASS_INLINE float4& partial_of(int from_key_warp, int tile, int chunk) const {
    const int from = from_key_warp * C::QueryWarps + warp % C::QueryWarps;
    return reinterpret_cast<float4*>(
        dynamic_shared())[((from * Tiles + tile) * (C::ValueChunks + 1) + chunk) * 32 + lane];
  }

  NNPASS_INLINE void stage_partials() const {
    __syncthreads();
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile) {
#pragma unroll
      for (int chunk = 0; chunk < C::ValueChunks; ++chunk) {
        const float* four = acc[tile][chunk];
        partial_of(key_warp, tile, chunk) = make_float4(four[0], four[1], four[2], four[3]);
      }
      partial_of(key_warp, tile, C::ValueChunks) =
          make_float4(largest[tile][0], largest[tile][1], row_sums[tile][0], row_sums[tile][1]);
    }
    __syncthreads();
  }

  /// Merges the partial results of the warps that split the keys. They divide the tile's chunks among them.
  NNPASS_INLINE void merge_partials(int tile) {
    float4 parts[C::KeyWarps];
    float factors[C::KeyWarps][2];
#pragma unroll
    for (int from = 0; from < C::KeyWarps; ++from) parts[from] = partial_of(from, tile, C::ValueChunks);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float& most = largest[tile][half];
#pragma unroll
      for (const float4& part : parts) most = fmaxf(most, half == 0 ? part.x : part.y);
      row_sums[tile][half] = 0;
#pragma unroll
      for (int from = 0; from < C::KeyWarps; ++from) {
        factors[from][half] =
            quick_exp2(((half == 0 ? parts[from].x : parts[from].y) - shift_for(most)) * ToExponent);
        row_sums[tile][half] += factors[from][half] * (half == 0 ? parts[from].z : parts[from].w);
      }
    }
#pragma unroll
    for (int first = 0; first < C::ValueChunks; first += C::KeyWarps) {
      const int chunk = first + key_warp;
      if (C::ValueChunks % C::KeyWarps != 0 && chunk >= C::ValueChunks) break;
      float four[4] = {};
#pragma unroll
      for (int from = 0; from < C::KeyWarps; ++from) {
        const float4 part = partial_of(from, tile, chunk);
        four[0] += part.x * factors[from][0], four[1] += part.y * factors[from][0];
        four[2] += part.z * factors[from][1], four[3] += part.w * factors[from][1];
      }
      finish(tile, chunk, four);
    }
  }

  NNPASS_INLINE void run() {
    attend();
    if (C::KeyWarps > 1) stage_partials();
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile) {
      if constexpr (C::KeyWarps > 1) {
        merge_partials(tile);
      } else {
#pragma unroll
        for (int chunk = 0; chunk < C::ValueChunks; ++chunk) finish(tile, chunk, acc[tile][chunk]);
      }
    }
  }
};

template <class C>
NNPASS_INLINE void attention(const typename C::Arguments& a) {
  allow_next_kernel();
  wait_for_previous_kernel();
  AttentionBlock<C>{a}.run();
}
