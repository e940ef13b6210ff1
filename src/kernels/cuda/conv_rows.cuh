// Row-streaming direct convolution on tensor cores, for stride 1 on large pictures. It is weight-stationary:
// the weights stay in shared memory for the life of a persistent block.
//
// Tiling: each warpgroup walks down a strip 64 pixels wide, and loads each input row once. That row
// contributes to `TapsDown` output rows, so their weights are concatenated along N into one GEMM. For a 3x3
// filter, this reads the input from shared memory a third as often as one GEMM for each tap would. After each
// input row, the oldest output row is complete, and the other rows' accumulators shift up.
#pragma once

#include "epilogue.cuh"
#include "tensor_cores.cuh"

/// The consecutive output rows of one strip that a warpgroup is computing.
struct StripSegment {
  int n, left, top, rows;
};

NNPASS_INLINE void sync_warpgroup() { named_barrier_sync(threadIdx.x / 128 + 1, 128); }

/// The cp.async pipeline for a warpgroup's input rows. A row arrives as `KTiles` K tiles, one in each stage.
template <class C>
struct CopiedRows {
  static constexpr int Halo = C::TapsAcross - 1;
  static constexpr int LineBytes = C::LinePixels * kChunkBytes;
  static constexpr int StageBytes = C::KTileChunks * LineBytes;
  static constexpr int WarpgroupBytes = C::Stages * StageBytes;
  static constexpr int Prefetched = C::Stages - 1;

  const typename C::Arguments& a;
  const unsigned first_stage;
  int stage = 0;

  NNPASS_INLINE CopiedRows(const typename C::Arguments& a, unsigned memory, int warpgroup)
      : a(a), first_stage(memory + warpgroup * WarpgroupBytes) {}

  /// `row` counts input rows from the first that the segment needs.
  NNPASS_INLINE void load(const StripSegment& s, int row, int k_tile, int into) const {
    const unsigned thread = threadIdx.x % 128;
    const auto copy = [&](int chunk, int position) {
      const Chunk source = C::locate(a, s.n, s.top + row, s.left + position, k_tile * C::KTileChunks + chunk);
      copy_async(first_stage + into * StageBytes + chunk * LineBytes + position * kChunkBytes, source.from,
                 source.wanted, source.bytes);
    };
    if (row < s.rows + C::TapsDown - 1) {
      // The 64 interior pixels are copied apart from the halo, because they start on a cache line.
#pragma unroll
      for (int chunk = 0; chunk < C::KTileChunks; chunk += 2)
        copy(chunk + thread / 64, C::PadLeft + thread % 64);
      if constexpr (Halo > 0) {
#pragma unroll
        for (unsigned first = 0; first < Halo * C::KTileChunks; first += 128) {
          const int i = first + thread;
          if (i < Halo * C::KTileChunks) copy(i / Halo, i % Halo + (i % Halo < C::PadLeft ? 0 : 64));
        }
      }
    }
    commit_copies();
  }

  NNPASS_INLINE void begin(const StripSegment& s) {
    stage = 0;
#pragma unroll
    for (int i = 0; i < Prefetched; ++i) load(s, i / C::KTiles, i % C::KTiles, i);
  }

  /// Waits for one K tile of a row, calls `multiply` on it, and refills the oldest stage.
  template <class Multiply>
  NNPASS_INLINE void feed(const StripSegment& s, int row, int k_tile, Multiply multiply) {
    wait_for_copies<Prefetched - 1>();
    TensorCores<C::Type, C::UsesWgmma>::fence_copies();
    sync_warpgroup();
    const auto refill = [&] {
      load(s, row + (k_tile + Prefetched) / C::KTiles, (k_tile + Prefetched) % C::KTiles,
           stage == 0 ? Prefetched : stage - 1);
    };
    if (!C::UsesWgmma) refill();
    multiply(Matrix{first_stage + stage * StageBytes, LineBytes});
    if (C::UsesWgmma) refill();
    stage = stage == Prefetched ? 0 : stage + 1;
  }
};

/// `Rows` supplies the input rows: it is CopiedRows, or ComputedRows of stem_rows.cuh.
template <class C, class Rows>
struct StripWalker {
  using Arguments = typename C::Arguments;
  using Cores = TensorCores<C::Type, C::UsesWgmma>;
  using Accumulator = typename Cores::Accumulator;
  using Epilogue = typename C::Epilogue;

  static constexpr int Run = Epilogue::Run;
  static constexpr int Runs = C::Columns / (4 * Run);
  static constexpr int RowAccumulators = C::Columns / 2;
  static constexpr int Window = C::TapsDown * C::Columns;
  static constexpr int CarriedAccumulators = (C::TapsDown - 1) * RowAccumulators;

  static constexpr int Chunks = C::KTiles * C::KTileChunks;
  static constexpr int BarrierBytes = 128;
  static constexpr int WeightBytes = C::TapsAcross * Chunks * Window * kChunkBytes;

  const Arguments& a;
  const unsigned weights = shared_address(dynamic_shared()) + BarrierBytes;
  const int warp = warp_number();
  const int warpgroup = warp / 4;
  const unsigned thread = threadIdx.x % 128;
  Rows input{a, weights + WeightBytes, warpgroup};
  const int column_tile = blockIdx.x % C::ColumnTiles;

  TileEpilogue<C, Epilogue, 2, Runs> epilogue;
  /// With a fused max-pool, the even row's results, kept until the odd row is complete.
  float above[2][Runs][Run];

  StripSegment s = {};
  /// The accumulators of the output rows that are begun but not complete.
  Accumulator carried[CarriedAccumulators];
  /// A complete row's accumulators. Its epilogue can then overlap the next row's GEMM.
  Accumulator complete[RowAccumulators];

  NNPASS_INLINE int column_of(int half) const { return warp % 4 * 16 + half * 8 + thread % 32 / 4; }
  NNPASS_INLINE bool is_in_strip(int half) const {
    return C::StripWidth == 64 || column_of(half) < C::StripWidth;
  }

  NNPASS_INLINE Place place(int y, int half, int number) const {
    const int x = s.left + column_of(half);
    return {0,   (column_tile * Runs + number) * 4 + int(thread % 4),
            s.n, y,
            x,   x < C::width(a) && is_in_strip(half)};
  }

  template <int First, int Count>
  NNPASS_INLINE void multiply(Accumulator (&acc)[Count * RowAccumulators], Matrix row, int k_tile) const {
    const Matrix pixels = row.from(0, C::UsesWgmma ? 0 : warp % 4 * 16);
    const Matrix filter =
        Matrix{weights, Window * kChunkBytes}.from(k_tile * C::KTileChunks, First * C::Columns);
    Cores::begin(acc);
#pragma unroll
    for (int tap = 0; tap < C::TapsAcross; ++tap) {
#pragma unroll
      for (int chunk = 0; chunk < C::KTileChunks; chunk += 2) {
        Cores::template multiply<1, Count * C::Columns>(acc, pixels.from(chunk, tap),
                                                        filter.from(tap * Chunks + chunk, 0));
      }
    }
    Cores::commit();
  }

  /// The epilogue with a fused 2x2 max-pool. The row above is in `above`, and the horizontal neighbour is
  /// four lanes away.
  NNPASS_INLINE void pool(int y, const float* acc) {
    using Pooled = typename C::Pooled;
    const bool keeps_second_half = thread / 4 % 2 != 0;
#pragma unroll
    for (int number = 0; number < Runs; ++number) {
      float values[2][Run];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        take_run(values[half], acc, number, half);
        Epilogue::finish(a, place(y, half, number), epilogue.channels[number], epilogue.pixels[half][number],
                         values[half]);
      }
      if (y % 2 == 0) {
#pragma unroll
        for (int i = 0; i < 2 * Run; ++i) above[i / Run][number][i % Run] = values[i / Run][i % Run];
        continue;
      }
      // The two neighbouring lanes each store one of the two results, so that no lane idles.
      float run[Run];
#pragma unroll
      for (int i = 0; i < Run; ++i) {
        const float first = max_or_nan(values[0][i], above[0][number][i]);
        const float second = max_or_nan(values[1][i], above[1][number][i]);
        run[i] = max_or_nan(keeps_second_half ? second : first,
                            shuffle_xor(keeps_second_half ? first : second, 4));
      }
      Place at = place(y / 2, keeps_second_half, number);
      at.x /= 2;
      at.valid = at.x < C::width(a) / 2 && is_in_strip(keeps_second_half);
      Pooled::finish(a, at, Pooled::per_channel(a, at), Pooled::per_pixel(a, at), run);
    }
  }

  NNPASS_INLINE void fetch(int y) {
    epilogue.fetch_pixels(a, [&](int half, int number) { return place(y, half, number); });
  }

  NNPASS_INLINE void finish(int y, const Accumulator* acc) {
    if constexpr (C::Pools) {
      pool(y, acc);
    } else {
      epilogue.finish(
          a, [&](int half, int number) { return place(y, half, number); }, acc);
    }
  }

  /// Accumulates one input row into `Count` of the window's output rows, starting at `First`.
  template <int First, int Count>
  NNPASS_INLINE void advance(int row) {
    const int y = s.top + row - (C::TapsDown - 1);
    Accumulator active[Count * RowAccumulators];
#pragma unroll
    for (int i = 0; i < Count * RowAccumulators; ++i)
      active[i] = First * RowAccumulators + i < CarriedAccumulators ? carried[i] : 0;
#pragma unroll
    for (int k_tile = 0; k_tile < C::KTiles; ++k_tile) {
      input.feed(s, row, k_tile, [&](Matrix pixels) { multiply<First, Count>(active, pixels, k_tile); });
      if (First == 0 && k_tile == 0) {
        if (C::Defers && y > s.top) finish(y - 1, complete);
        if (y >= s.top) fetch(y);
      }
      Cores::template wait<0>(active);
    }
    if (First == 0) {
#pragma unroll
      for (int i = 0; i < RowAccumulators; ++i) complete[i] = C::Defers ? Cores::copy(active[i]) : active[i];
      if (!C::Defers && y >= s.top) finish(y, complete);
    }
#pragma unroll
    for (int i = 0; i < CarriedAccumulators; ++i) {
      const int from = i + RowAccumulators - First * RowAccumulators;
      carried[i] = 0 <= from && from < Count * RowAccumulators ? Cores::copy(active[from]) : 0;
    }
  }

  NNPASS_INLINE void walk() {
    input.begin(s);
    const int last = s.rows + C::TapsDown - 2;
    // The first and the last input row each contribute to only one output row.
    advance<C::TapsDown - 1, 1>(0);
#pragma unroll 1
    for (int row = 1; row < last; ++row) advance<0, C::TapsDown>(row);
    advance<0, 1>(last);
    if (C::Defers) finish(s.top + s.rows - 1, complete);
    // The next segment overwrites every stage, so all warps must have finished reading.
    sync_warpgroup();
  }

  NNPASS_INLINE void run() {
    if (!C::HasConstantWeights) wait_for_previous_kernel();
    const WeightCopies<C::UsesWgmma, C::Warpgroups * 128, 1> copies(weights - BarrierBytes, 1);
    copies.template start<WeightBytes>(0, weights, C::weights(a) + column_tile * (WeightBytes / kChunkBytes));
    commit_copies();
    epilogue.fetch_channels(a, [&](int, int number) { return place(0, 0, number); });
    wait_for_copies<0>();
    Cores::fence_copies();
    __syncthreads();
    copies.wait(0, 0);
    wait_for_previous_kernel();

    // The rows of all strips, taken in order, are divided evenly among blocks and then among warpgroups. With
    // a max-pool they are divided in pairs.
    constexpr int kBand = C::Pools ? 2 : 1;
    const int bands = C::height(a) / kBand;
    const int strips = (C::width(a) + C::StripWidth - 1) / C::StripWidth;
    const unsigned total = C::batch(a) * strips * bands;
    const unsigned blocks = gridDim.x / C::ColumnTiles;
    const auto share_of = [](unsigned count, unsigned among, unsigned number) {
      return int(count / among * number + count % among * number / among);
    };
    const int block_begin = share_of(total, blocks, blockIdx.x / C::ColumnTiles);
    const int block_count = share_of(total, blocks, blockIdx.x / C::ColumnTiles + 1) - block_begin;
    const int end = block_begin + share_of(block_count, C::Warpgroups, warpgroup + 1);
#pragma unroll 1
    for (int at = block_begin + share_of(block_count, C::Warpgroups, warpgroup); at < end;) {
      const int band = at % bands;
      const int count = bands - band < end - at ? bands - band : end - at;
      s = {at / bands / strips, at / bands % strips * C::StripWidth, band * kBand, count * kBand};
      walk();
      at += count;
    }
  }
};

template <class C>
NNPASS_INLINE void conv_rows(const typename C::Arguments& a) {
  allow_next_kernel();
  StripWalker<C, CopiedRows<C>>{a}.run();
}
