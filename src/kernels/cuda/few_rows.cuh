// Skinny GEMM (GEMV) for up to 16 rows, with 16-bit or 4-bit weights. Its speed is bound by reading the
// weights.
//
// Tiling: a block computes 16 columns of each of one or two matrices. The warps of a matrix split K by taking
// K tiles round-robin. Weights go straight from global memory to registers, `Prefetched` K tiles ahead, and
// are the A operand of mma.sync. In a K tile, each lane loads 16 bytes from each of two columns. That matches
// one chunk of input, or four chunks if the weights have 4 bits, which are dequantised in registers.
//
// Each block may compute a norm of the input as it stages it. The generated struct `Norm` then has:
//
//   fetch_constants(a, chunk), fetch_inputs(a, row, chunk)    the loads for one chunk
//   terms(a, row, chunk, constants, inputs, sums, sum)        the chunk's share of one of the row's `Sums`
//   normalized(a, row, chunk, constants, inputs, sums)        the chunk of input
#pragma once

#include "epilogue.cuh"
#include "four_bit.cuh"
#include "tensor_cores.cuh"

template <class C>
struct FewRowsBlock {
  using Epilogue = typename C::Epilogue;
  using Int4 = FourBit<C::Type>;
  static constexpr int Threads = C::Warps * 32;
  static constexpr int Slices = C::Warps / C::Matrices;
  static constexpr int LaneChunks = C::HasInt4Weights ? 4 : 1;
  static constexpr unsigned Chunks = C::KTiles * LaneChunks * 4;
  static constexpr int Steps = (C::KTiles + Slices - 1) / Slices;
  static constexpr int Prefetched = C::Prefetched < Steps ? C::Prefetched : Steps;
  /// With at most two rows, the mma's unused columns keep the partial sums of a quad's four lanes apart. Each
  /// lane can then apply its scale to its accumulators instead of to every weight.
  static constexpr bool ScalesAccumulators = C::HasInt4Weights && C::MostRows <= 2;
  static constexpr int PartialsBytes = C::Warps * C::RowTiles * 8 * 16 * 4;

  struct WeightTile {
    uint4 columns[2];
    /// Each holds two 16-bit floats, one for each column.
    unsigned scales, zeros;
  };

  const typename C::Arguments& a;
  const int lane = threadIdx.x % 32;
  const int warp = warp_number();
  const int matrix = C::Matrices == 1 ? 0 : warp / Slices;
  const int slice = C::Matrices == 1 ? warp : warp % Slices;
  float acc[C::RowTiles][4] = {};

  NNPASS_INLINE bool exists(int step) const {
    return step < Steps && (C::KTiles % Slices == 0 || step * Slices + slice < C::KTiles);
  }

  NNPASS_INLINE const uint4* own_weights() const {
    long long k_tiles = C::KTiles;
    if constexpr (C::HasInt4Weights) k_tiles = C::PackedKTiles;
    return C::weights(a, matrix) + blockIdx.x * k_tiles * 64;
  }

  NNPASS_INLINE void fetch(WeightTile& k_tile, int step) const {
    if (!exists(step)) return;
    const int number = step * Slices + slice;
    const uint4* from = own_weights() + number * 64 + lane;
    k_tile.columns[0] = load_once(from);
    k_tile.columns[1] = load_once(from + 32);
    if constexpr (C::HasInt4Weights) {
      const int at = (blockIdx.x * C::Blocks + (number * 4 + lane % 4) / C::ChunksInBlock) * 8 + lane / 4;
      k_tile.scales = load_once(reinterpret_cast<const unsigned*>(C::scales(a, matrix)) + at);
      if constexpr (C::HasZeros)
        k_tile.zeros = load_once(reinterpret_cast<const unsigned*>(C::zeros(a, matrix)) + at);
    }
  }

  /// Returns pair `i` of the weights that multiply one chunk of input, for one column, as 16-bit floats.
  static NNPASS_INLINE unsigned weights_of(const WeightTile& k_tile, int column, int chunk, int i) {
    if constexpr (C::HasInt4Weights) {
      const unsigned word = word_of(k_tile.columns[column], chunk);
      const unsigned offsets =
          Int4::offsets_for(C::HasZeros ? twice(k_tile.zeros, column) : C::CommonZero * 0x10001u);
      return ScalesAccumulators ? Int4::centred(word, i, offsets)
                                : Int4::scaled(word, i, offsets, twice(k_tile.scales, column));
    } else {
      return word_of(k_tile.columns[column], i);
    }
  }

  /// An address in the block's shared-memory copy of the input. Each K tile's chunks are in the order that
  /// lanes read them.
  NNPASS_INLINE uint4* staged(int row, int k_tile, int chunk, int quarter) const {
    return reinterpret_cast<uint4*>(dynamic_shared() + PartialsBytes) +
           row * (C::KTiles * LaneChunks | 1) * 4 + (k_tile * LaneChunks + chunk) * 4 + quarter;
  }
  NNPASS_INLINE uint4* staged(int row, unsigned chunk) const {
    return staged(row, chunk / (4 * LaneChunks), chunk % LaneChunks, chunk / LaneChunks % 4);
  }

  NNPASS_INLINE void copy_input() const {
    for (unsigned i = threadIdx.x; i < C::rows(a) * Chunks; i += Threads) {
      const Chunk source = C::locate(a, i / Chunks, true, i % Chunks);
      copy_async<true>(shared_address(staged(i / Chunks, i % Chunks)), source.from, source.wanted);
    }
    commit_copies();
    wait_for_copies<0>();
  }

  /// Every thread gets the sum. It passes through the memory of the partial results, which is still unused.
  NNPASS_INLINE float sum_over_block(float sum, int number) const {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) sum += shuffle_xor(sum, distance);
    float* of_warps = reinterpret_cast<float*>(dynamic_shared()) + number * C::Warps;
    if (lane == 0) of_warps[warp] = sum;
    __syncthreads();
    sum = 0;
#pragma unroll
    for (int i = 0; i < C::Warps / 4; ++i) {
      const float4 four = reinterpret_cast<const float4*>(of_warps)[i];
      sum += (four.x + four.y) + (four.z + four.w);
    }
    return sum;
  }

  /// Stages the norm of the input, and waits for the previous kernel once its own constants are on their way.
  template <class AfterWait>
  NNPASS_INLINE void normalize_input(AfterWait after_wait) const {
    using Norm = typename C::Norm;
    constexpr int kOwn = (Chunks + Threads - 1) / Threads;
    const auto chunk_of = [](int i) { return min(int(i * Threads + threadIdx.x), C::InputChunks - 1); };
    const auto is_input = [](int i) { return i * Threads + threadIdx.x < C::InputChunks; };
    typename Norm::Constants constants[kOwn];
#pragma unroll
    for (int i = 0; i < kOwn; ++i) constants[i] = Norm::fetch_constants(a, chunk_of(i));
    wait_for_previous_kernel();
    after_wait();
    for (int row = 0; row < C::rows(a); ++row) {
      typename Norm::Inputs inputs[kOwn];
#pragma unroll
      for (int i = 0; i < kOwn; ++i) inputs[i] = Norm::fetch_inputs(a, row, chunk_of(i));
      float sums[Norm::Sums] = {};
#pragma unroll
      for (int sum = 0; sum < Norm::Sums; ++sum) {
        float own = 0;
#pragma unroll
        for (int i = 0; i < kOwn; ++i)
          own += is_input(i) ? Norm::terms(a, row, chunk_of(i), constants[i], inputs[i], sums, sum) : 0;
        sums[sum] = sum_over_block(own, row * Norm::Sums + sum);
      }
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        if (i * Threads + threadIdx.x >= Chunks) break;
        *staged(row, i * Threads + threadIdx.x) =
            is_input(i) ? Norm::normalized(a, row, chunk_of(i), constants[i], inputs[i], sums) : uint4{};
      }
    }
  }

  /// Loads the input's fragment. Rows past the last give results that are never stored.
  NNPASS_INLINE uint4 input(int tile, int k_tile, int chunk) const {
    const int row = ScalesAccumulators ? lane / 4 % 2 : tile * 8 + lane / 4;
    const bool is_wanted = !ScalesAccumulators || lane / 8 == lane % 4;
    if constexpr (C::StagesInput) {
      return load_if<uint4>(is_wanted, staged(min(row, C::rows(a) - 1), k_tile, chunk, lane % 4));
    } else {
      const Chunk source =
          C::locate(a, row, is_wanted && row < C::rows(a), (k_tile * 4 + lane % 4) * LaneChunks + chunk);
      return load_if<uint4>(source.wanted, source.from);
    }
  }

  NNPASS_INLINE void multiply(const WeightTile& k_tile, int step) {
    float unscaled[4] = {};
#pragma unroll
    for (int chunk = 0; chunk < LaneChunks; ++chunk) {
      uint4 rows[C::RowTiles];
#pragma unroll
      for (int tile = 0; tile < C::RowTiles; ++tile) rows[tile] = input(tile, step * Slices + slice, chunk);
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        const unsigned weights[4] = {weights_of(k_tile, 0, chunk, i), weights_of(k_tile, 1, chunk, i),
                                     weights_of(k_tile, 0, chunk, i + 1),
                                     weights_of(k_tile, 1, chunk, i + 1)};
#pragma unroll
        for (int tile = 0; tile < C::RowTiles; ++tile)
          mma<C::Type>(ScalesAccumulators ? unscaled : acc[tile], weights, word_of(rows[tile], i),
                       word_of(rows[tile], i + 1));
      }
    }
#pragma unroll
    for (int i = 0; ScalesAccumulators && i < 4; ++i)
      acc[0][i] += unscaled[i] * (C::Type == Element::f16 ? f16_of_pair(k_tile.scales, i / 2)
                                                          : bf16_of_pair(k_tile.scales, i / 2));
  }

  NNPASS_INLINE void run() {
    // In the epilogue, eight threads take each row, two columns each.
    const int row = threadIdx.x / 8;
    const Place place = {0, int(blockIdx.x * 8 + threadIdx.x % 8), 0, 0, row, row < C::rows(a)};
    WeightTile prefetched[Prefetched];
#pragma unroll
    for (int step = 0; step < Prefetched; ++step) fetch(prefetched[step], step);
    const auto channel = Epilogue::per_channel(a, place);
    // Dequantising takes about as long as loading, so the weights are prefetched into L2 to keep memory busy.
    if (C::HasInt4Weights) {
      for (int i = (Prefetched * Slices * 8) + slice * 32 + lane; i < C::KTiles * 8; i += Slices * 32)
        prefetch_to_l2(own_weights() + i * 8);
    }
    // Later kernels' weights, for the time when memory would otherwise be idle.
    if constexpr (C::HasInt4Weights) prefetch_with_grid(a.next_weights, a.next_bytes);
    typename Epilogue::PerPixel pixel;
    const auto after_wait = [&] { pixel = Epilogue::per_pixel(a, place); };
    if constexpr (C::HasNorm) {
      normalize_input(after_wait);
    } else {
      wait_for_previous_kernel();
      after_wait();
      if constexpr (C::StagesInput) copy_input();
    }
    if (C::rows(a) == 0) return;
    if (C::StagesInput) __syncthreads();

#pragma unroll 1
    for (int first = 0; first < Steps; first += Prefetched) {
#pragma unroll
      for (int i = 0; i < Prefetched; ++i) {
        if (exists(first + i)) multiply(prefetched[i], first + i);
        if (Prefetched < Steps) fetch(prefetched[i], first + i + Prefetched);
      }
    }

#pragma unroll
    for (int i = 0; ScalesAccumulators && i < 8; ++i) acc[0][i % 4] += shuffle_xor(acc[0][i % 4], 1 + i / 4);

    float(*partials)[C::RowTiles * 8][16] = reinterpret_cast<float(*)[C::RowTiles * 8][16]>(dynamic_shared());
#pragma unroll
    for (int i = 0; i < 4 * C::RowTiles; ++i)
      partials[warp][i / 4 * 8 + lane % 4 * 2 + i % 2][i % 4 / 2 * 8 + lane / 4] = acc[i / 4][i % 4];
    __syncthreads();
    if (!place.valid) return;
    float pairs[2 * C::Matrices] = {};
#pragma unroll
    for (int from = 0; from < C::Warps; ++from) {
      const float2 part = reinterpret_cast<const float2*>(partials[from][row])[threadIdx.x % 8];
      pairs[from / Slices * 2] += part.x, pairs[from / Slices * 2 + 1] += part.y;
    }
    Epilogue::finish(a, place, channel, pixel, pairs);
  }
};

template <class C>
NNPASS_INLINE void few_rows(const typename C::Arguments& a) {
  allow_next_kernel();
  FewRowsBlock<C>{a}.run();
}
