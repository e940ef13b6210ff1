// Attention with an online softmax. Scores never leave the registers.
//
// A block takes some queries of one batch through all their keys, a step at a time, in a ring of `Stages`
// slots. Each warp has `RowTiles` tiles of 16 queries and `WarpKeys` keys of a step. Where there are too few
// queries to fill the device, `KeyWarps` warps share the same ones, and join their results at the end.
#pragma once

#include "attention_products.cuh"
#include "epilogue.cuh"

constexpr float kLog2OfE = 1.44269504f;

NNPASS_INLINE float minus_infinity() { return __uint_as_float(0xff800000); }

/// A row that is masked so far must give weights of zero, not NaN.
NNPASS_INLINE float shift_for(float largest) { return largest == minus_infinity() ? 0 : largest; }

template <class C>
struct AttentionBlock {
  using Cores = TensorCores<C::Type, C::UsesWgmma>;
  using Products = AttentionProducts<C::Type, C::UsesWgmma, C::RowTiles, C::Chunks>;
  static constexpr int Threads = C::QueryWarps * C::KeyWarps * 32;
  static constexpr int Tiles = C::RowTiles;
  static constexpr int Queries = C::QueryWarps * Tiles * 16;
  static constexpr int StepKeys = C::KeyWarps * C::WarpKeys;
  /// A row more, where neighbouring threads copy the chunks of one row, puts those in different banks.
  static constexpr int QueryPitch = (Queries + (C::QueriesAdjoin ? 0 : 1)) * kChunkBytes;
  static constexpr int KeyPitch = (StepKeys + (C::KeysAdjoin ? 0 : 1)) * kChunkBytes;
  static constexpr int QueryBytes = C::Chunks * QueryPitch;
  static constexpr int StageBytes = (C::Chunks + C::ValueChunks) * KeyPitch;
  static constexpr int Ahead = C::Stages == 1 ? 1 : C::Stages - 1;
  /// Scores are kept in units that the generated `Scale` turns into real ones.
  static constexpr float ToExponent = C::Scale * kLog2OfE;

  const typename C::Arguments& a;
  const unsigned memory = shared_address(dynamic_shared());
  const int lane = threadIdx.x % 32;
  const int warp = warp_number();
  const int warp_row = warp % C::QueryWarps * Tiles * 16;
  const int key_warp = warp / C::QueryWarps;
  const int batch = blockIdx.x % C::batches(a);
  // The last queries go first, since a causal mask leaves them the most work.
  const int first_query = (gridDim.x - 1 - blockIdx.x) / C::batches(a) * Queries;
  const int end = C::key_end(a, batch, min(first_query + Queries, C::queries(a)) - 1);

  // A thread has two rows of each tile, and of each eight keys or features two neighbours.
  float sums[Tiles][C::ValueChunks][4] = {};
  float totals[Tiles][2] = {};
  float largest[Tiles][2];

  NNPASS_INLINE int query_of(int tile, int half) const {
    return first_query + warp_row + tile * 16 + half * 8 + lane / 4;
  }

  /// Neighbouring threads follow memory: they take eight rows if those adjoin, and then the next chunk.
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

  /// The values' chunks follow those of the keys.
  NNPASS_INLINE Matrix keys_of(unsigned step) const {
    return {memory + QueryBytes + step % C::Stages * StageBytes, KeyPitch};
  }

  NNPASS_INLINE void load(int step) const {
    if (step * StepKeys < end) {
      copy<StepKeys, C::Chunks, C::KeysAdjoin>(keys_of(step), step * StepKeys, end,
                                               [](const auto&... where) { return C::locate_key(where...); });
      copy<StepKeys, C::ValueChunks, C::KeysAdjoin>(
          keys_of(step).from(C::Chunks, 0), step * StepKeys, end,
          [](const auto&... where) { return C::locate_value(where...); });
    }
    commit_copies();
  }

  using Scores = TileSums<Tiles, C::WarpKeys>;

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

  /// Turns scores into weights, and shrinks what has been summed if a row has a new largest score.
  NNPASS_INLINE void weigh(Scores& scores) {
#pragma unroll
    for (int row = 0; row < 2 * Tiles; ++row) {
      const int tile = row / 2, half = row % 2;
      float most = largest[tile][half];
#pragma unroll
      for (auto& eight : scores[tile]) most = fmaxf(most, fmaxf(eight[2 * half], eight[2 * half + 1]));
      most = fmaxf(most, shuffle_xor(most, 1));
      most = fmaxf(most, shuffle_xor(most, 2));
      const float shift = shift_for(most);
      const float shrink = quick_exp2((largest[tile][half] - shift) * ToExponent);
      largest[tile][half] = most;
      float total = 0;
#pragma unroll
      for (int i = 0; i < C::WarpKeys / 4; ++i) {
        float& score = scores[tile][i / 2][2 * half + i % 2];
        // A mask can make scores so large that only their difference is exact.
        score =
            quick_exp2(C::IsMasked ? (score - shift) * ToExponent : score * ToExponent - shift * ToExponent);
        total += score;
      }
      totals[tile][half] = totals[tile][half] * shrink + total;
#pragma unroll
      for (auto& eight : sums[tile]) eight[2 * half] *= shrink, eight[2 * half + 1] *= shrink;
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
    Products::add_values(sums, rounded, values);
  }

  NNPASS_INLINE void attend() {
    copy<Queries, C::Chunks, C::QueriesAdjoin>(
        {memory, QueryPitch}, first_query, C::queries(a),
        [](const auto&... where) { return C::locate_query(where...); });
    commit_copies();
#pragma unroll
    for (int step = 0; step < Ahead; ++step) load(step);
    wait_for_copies<Ahead>();
    __syncthreads();
    const int team_row = warp_row / (16 * Cores::Warps) * 16 * Cores::Warps;
    Products products(Matrix{memory, QueryPitch}.from(0, team_row));
#pragma unroll
    for (auto& pair : largest) pair[0] = pair[1] = minus_infinity();

#pragma unroll 1
    for (int step = 0; step * StepKeys < end; ++step) {
      wait_for_copies<Ahead - 1>();
      Cores::publish_copies();
      __syncthreads();
      if (C::Stages > 1) load(step + Ahead);
      const int first_key = step * StepKeys + key_warp * C::WarpKeys;
      if (first_key >= end || first_query + team_row >= C::queries(a)) continue;
      const Matrix keys = keys_of(step).from(0, key_warp * C::WarpKeys);
      Scores scores = {};
      products.add_scores(scores, keys);
      if (first_key + C::WarpKeys > end) {
        mask<true>(scores, first_key);
      } else {
        mask<false>(scores, first_key);
      }
      weigh(scores);
      add_values(scores, keys.from(C::Chunks, 0));
    }
    wait_for_copies<0>();
#pragma unroll
    for (int row = 0; row < 2 * Tiles; ++row) {
      float& total = totals[row / 2][row % 2];
      total += shuffle_xor(total, 1);
      total += shuffle_xor(total, 2);
    }
  }

  NNPASS_INLINE void finish(int tile, int chunk, const float (&four)[4]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = query_of(tile, half);
      C::finish(a, batch, query, chunk * 4 + lane % 4, query < C::queries(a), four + 2 * half,
                totals[tile][half], largest[tile][half] * C::Scale);
    }
  }

  /// Where a warp leaves a chunk of its sums, or after the last of those its statistics.
  NNPASS_INLINE float4& outbox(int from_key_warp, int tile, int chunk) const {
    const int from = from_key_warp * C::QueryWarps + warp % C::QueryWarps;
    return reinterpret_cast<float4*>(
        dynamic_shared())[((from * Tiles + tile) * (C::ValueChunks + 1) + chunk) * 32 + lane];
  }

  NNPASS_INLINE void publish() const {
    __syncthreads();
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile) {
#pragma unroll
      for (int chunk = 0; chunk < C::ValueChunks; ++chunk) {
        const float* four = sums[tile][chunk];
        outbox(key_warp, tile, chunk) = make_float4(four[0], four[1], four[2], four[3]);
      }
      outbox(key_warp, tile, C::ValueChunks) =
          make_float4(largest[tile][0], largest[tile][1], totals[tile][0], totals[tile][1]);
    }
    __syncthreads();
  }

  /// The warps that shared a tile take turns at its chunks.
  NNPASS_INLINE void join(int tile) {
    float4 parts[C::KeyWarps];
    float factors[C::KeyWarps][2];
#pragma unroll
    for (int from = 0; from < C::KeyWarps; ++from) parts[from] = outbox(from, tile, C::ValueChunks);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float& most = largest[tile][half];
#pragma unroll
      for (const float4& part : parts) most = fmaxf(most, half == 0 ? part.x : part.y);
      totals[tile][half] = 0;
#pragma unroll
      for (int from = 0; from < C::KeyWarps; ++from) {
        factors[from][half] =
            quick_exp2(((half == 0 ? parts[from].x : parts[from].y) - shift_for(most)) * ToExponent);
        totals[tile][half] += factors[from][half] * (half == 0 ? parts[from].z : parts[from].w);
      }
    }
#pragma unroll
    for (int first = 0; first < C::ValueChunks; first += C::KeyWarps) {
      const int chunk = first + key_warp;
      if (C::ValueChunks % C::KeyWarps != 0 && chunk >= C::ValueChunks) break;
      float four[4] = {};
#pragma unroll
      for (int from = 0; from < C::KeyWarps; ++from) {
        const float4 part = outbox(from, tile, chunk);
        four[0] += part.x * factors[from][0], four[1] += part.y * factors[from][0];
        four[2] += part.z * factors[from][1], four[3] += part.w * factors[from][1];
      }
      finish(tile, chunk, four);
    }
  }

  NNPASS_INLINE void run() {
    attend();
    if (C::KeyWarps > 1) publish();
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile) {
      if constexpr (C::KeyWarps > 1) {
        join(tile);
      } else {
#pragma unroll
        for (int chunk = 0; chunk < C::ValueChunks; ++chunk) finish(tile, chunk, sums[tile][chunk]);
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
