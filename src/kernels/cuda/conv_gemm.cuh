// Implicit GEMM convolution on tensor cores (mma.sync or wgmma), with optional split-K. M is the output
// pixels, N the output channels, and K the input channels times the filter taps. The A tiles are gathered
// from the input as they are needed, so no im2col matrix is stored.
//
// Tiling: a block computes `TileRows` x `TileColumns` outputs, as `WarpTilesM` x `WarpTilesN` warp tiles. It
// loops over K tiles of `KTileChunks` 16-byte chunks, through a shared-memory pipeline of `Stages` stages
// that cp.async or TMA bulk copies fill. When there are too few tiles to fill the device, K is also split:
// among `KSlices` warps of a block, or among the `SplitK` blocks of a cluster, which reduce through
// distributed shared memory.
//
// The `SharedTaps` taps of one filter row read the same pixels at different offsets, so a stage holds those
// pixels once. The GEMM's rows then include the picture's padding, whose results are dropped. With a stride,
// the pixels are de-interleaved into `Phases` sequences, so that each tap still reads consecutive rows.
//
// With `InParts`, float32 is multiplied at its own accuracy, by split_cores.cuh.
#pragma once

#include "conv_gemm_four_bit.cuh"
#include "epilogue.cuh"
#include "split_cores.cuh"

// Split-K partial results travel as float4, whether the accumulators are float or int.
NNPASS_INLINE float to_float_bits(float sum) { return sum; }
NNPASS_INLINE float to_float_bits(int sum) { return __int_as_float(sum); }
NNPASS_INLINE void add_float_bits(float& total, float bits) { total += bits; }
NNPASS_INLINE void add_float_bits(int& total, float bits) { total += __float_as_uint(bits); }

template <class C>
struct GemmBlock {
  using Arguments = typename C::Arguments;
  using Cores = TensorCores<C::Type, C::UsesWgmma>;
  using Accumulator = typename Cores::Accumulator;
  using Epilogue = typename C::Epilogue;

  // A warp tile is computed by one warp on mma.sync, and by one warpgroup on wgmma.
  static constexpr int Warps = C::WarpTilesM * C::WarpTilesN * C::KSlices * Cores::Warps;
  static constexpr int Threads = Warps * 32;
  static constexpr int WarpTileRows = C::TileRows / C::WarpTilesM;
  static constexpr int WarpTileColumns = C::TileColumns / C::WarpTilesN;
  static constexpr int RowTiles = WarpTileRows / (16 * Cores::Warps);
  static constexpr int Run = Epilogue::Run;
  static constexpr int Runs = WarpTileColumns / (4 * Run);
  static constexpr int AccumulatorCount = RowTiles * WarpTileColumns / 2;

  static constexpr int LineBytes = C::Phases * C::PhaseRows * kChunkBytes;
  static constexpr int InputBytes = C::KTileChunks * LineBytes;
  static constexpr int WeightChunks =
      C::InParts ? C::KTileChunks / kInputChunksInStep * kWeightChunksInStep : C::KTileChunks;
  static constexpr int WeightBytes = C::SharedTaps * WeightChunks * C::TileColumns * kChunkBytes;
  static constexpr int SliceChunks = C::KTileChunks / C::KSlices;
  static constexpr int StageBytes = InputBytes + WeightBytes;
  static constexpr int BarrierBytes = 128;
  static constexpr int StagesEnd = BarrierBytes + C::Stages * StageBytes;

  /// How many K tiles may still be in the tensor cores when the next is issued. Each keeps its stage from
  /// being refilled.
  static constexpr int Overlap =
      C::UsesWgmma && !C::InParts && (C::Stages > 3 || C::Stages == C::KTiles) ? 1 : 0;
  static constexpr int Prefetched = C::Stages == C::KTiles ? C::KTiles : C::Stages - 1 - Overlap;

  const Arguments& a;
  const unsigned first_stage = shared_address(dynamic_shared()) + BarrierBytes;
  const WeightCopies<C::UsesWgmma, Threads, C::Stages> weights{first_stage - BarrierBytes,
                                                               C::LoadsInBulk && !C::HasInt4Weights ? 2 : 1};
  /// The 4-bit weights of the next K tile to be staged.
  using Int4Tile = typename FourBitTileOf<C, Threads, C::HasInt4Weights>::Type;

  const int lane = threadIdx.x % 32;
  const int warp = warp_number();
  const int warp_tile = warp / Cores::Warps;
  const int warp_tile_row = warp_tile % C::WarpTilesM * WarpTileRows;
  const int warp_tile_column = warp_tile / C::WarpTilesM % C::WarpTilesN * WarpTileColumns;
  const int k_slice = warp_tile / (C::WarpTilesM * C::WarpTilesN);

  const int group = blockIdx.y;
  const int split_index = blockIdx.x % C::SplitK;
  const int column_tile = blockIdx.x / C::SplitK % C::ColumnTiles;
  const int first_row = blockIdx.x / (C::SplitK * C::ColumnTiles) * C::TileRows;

  /// The output position of this thread's run of channels. `row` is the first of eight rows, and `column` the
  /// first channel of the four runs that a quad of lanes holds.
  NNPASS_INLINE Place place(int row, int column) const {
    const int pixel = first_row + row + lane / 4;
    return {group, (column_tile * C::TileColumns + column) / Run + lane % 4,
            0,     0,
            pixel, pixel < C::rows(a) && C::is_output(a, pixel)};
  }

  /// The first tile row of this warp's `eight`-th group of eight accumulator rows.
  NNPASS_INLINE int row_of(int eight) const {
    return warp_tile_row + (eight / 2 * Cores::Warps + warp % Cores::Warps) * 16 + eight % 2 * 8;
  }

  NNPASS_INLINE const uint4* weights_of(int k_tile) const {
    const long long k_tiles_before =
        ((long long)(group * C::ColumnTiles + column_tile) * C::SplitK + split_index) * C::KTiles;
    return C::weights(a) + (k_tiles_before + k_tile) * (WeightBytes / kChunkBytes);
  }

  NNPASS_INLINE void load_weights(int k_tile, int stage) const {
    weights.template start<WeightBytes>(stage, first_stage + stage * StageBytes + InputBytes,
                                        weights_of(k_tile));
  }

  NNPASS_INLINE void fetch_int4(Int4Tile& tile, int k_tile) const {
    if (k_tile < C::KTiles) tile.fetch(a, split_index * C::KTiles + k_tile);
  }

  NNPASS_INLINE void stage_int4(const Int4Tile& tile, int stage) const {
    tile.stage(reinterpret_cast<uint4*>(dynamic_shared() + BarrierBytes + stage * StageBytes + InputBytes));
    Cores::fence_copies();
  }

  /// Fills the first stages with weights, and prefetches the rest into L2.
  NNPASS_INLINE void start_weights(Int4Tile& next) const {
    if constexpr (C::HasInt4Weights) {
      next.find_columns(a, column_tile);
      Int4Tile first[Prefetched];
#pragma unroll
      for (int k_tile = 0; k_tile < Prefetched; ++k_tile) fetch_int4(first[k_tile] = next, k_tile);
      if (first_row == 0) Int4Tile::prefetch(a, column_tile, split_index, C::SplitK);
#pragma unroll
      for (int k_tile = 0; k_tile < Prefetched; ++k_tile) stage_int4(first[k_tile], k_tile);
      fetch_int4(next, Prefetched);
    } else {
#pragma unroll
      for (int k_tile = 0; k_tile < Prefetched; ++k_tile) load_weights(k_tile, k_tile);
      if (!C::HasConstantWeights || first_row != 0) return;
      constexpr int kLineChunks = 128 / kChunkBytes;
#pragma unroll 1
      for (int i = threadIdx.x * kLineChunks; i < (C::KTiles - Prefetched) * WeightBytes / kChunkBytes;
           i += Threads * kLineChunks) {
        prefetch_to_l2(weights_of(Prefetched) + i);
      }
    }
  }

  /// Gathers `Count` pixels of each chunk with cp.async, starting at the tile's pixel `First`. Neighbouring
  /// threads take `Together` consecutive pixels, and then the same pixels' next chunk.
  template <unsigned First, unsigned Count, unsigned Together>
  NNPASS_INLINE void gather(int k_tile, int stage) const {
    constexpr unsigned kCopies = Count * C::KTileChunks;
#pragma unroll
    for (unsigned first = 0; first < kCopies; first += Threads) {
      const unsigned i = first + threadIdx.x % Threads;
      if (kCopies % Threads != 0 && i >= kCopies) break;
      const unsigned inside = First + i % Together + i / (Together * C::KTileChunks) * Together;
      const int chunk = i / Together % C::KTileChunks;
      const int pixel = first_row * C::Phases + inside;
      const Chunk source =
          C::locate(a, group, pixel, pixel < C::rows(a) * C::Phases, split_index * C::KTiles + k_tile, chunk);
      const int row = inside % C::Phases * C::PhaseRows + inside / C::Phases;
      copy_async<C::ReadsThroughL1>(first_stage + stage * StageBytes + chunk * LineBytes + row * kChunkBytes,
                                    source.from, source.wanted, source.bytes);
    }
  }

  /// Loads the input with one TMA bulk copy for each chunk, whose pixels must be contiguous. In the last
  /// tile, rows past the end keep stale data; their results are not stored.
  NNPASS_INLINE void copy_lines(int k_tile, int stage) const {
    const int bytes =
        (C::rows(a) - first_row < C::TileRows ? C::rows(a) - first_row : C::TileRows) * kChunkBytes;
    if (threadIdx.x == 0) weights.also_expect(stage, bytes * C::KTileChunks);
    if (lane != 0) return;
#pragma unroll
    for (int first = 0; first < C::KTileChunks; first += Warps) {
      const int chunk = first + warp;
      if (C::KTileChunks % Warps != 0 && chunk >= C::KTileChunks) break;
      weights.also_copy(stage, first_stage + stage * StageBytes + chunk * LineBytes,
                        C::locate(a, group, first_row, true, split_index * C::KTiles + k_tile, chunk).from,
                        bytes);
    }
  }

  NNPASS_INLINE void load_input(int k_tile, int stage) const {
    constexpr unsigned kPixels = C::TileRows * C::Phases;
    constexpr unsigned kHalo = (C::SharedTaps - 1) * C::TapDistance / C::Phases * C::Phases;
    if constexpr (C::LoadsInBulk) {
      copy_lines(k_tile, stage);
    } else {
      gather<0, kPixels, C::HasPixelsInnermost ? kPixels : 8>(k_tile, stage);
      if constexpr (kHalo > 0) gather<kPixels, kHalo, kHalo>(k_tile, stage);
    }
  }

  /// The pipeline's prologue. Constant weights are requested before waiting for the previous kernel.
  NNPASS_INLINE void start(Int4Tile& next) const {
    if (C::LoadsInBulk) __syncthreads();
    if (!C::HasConstantWeights) wait_for_previous_kernel();
    start_weights(next);
    if (C::HasConstantWeights) {
      // Prefetches the next GEMM's weights into L2. That kernel often cannot start, and so cannot fetch them
      // itself, until this one frees its shared memory.
      if constexpr (C::PrefetchesNext) prefetch_with_grid(a.next_weights, a.next_bytes);
      wait_for_previous_kernel();
    }
#pragma unroll
    for (int k_tile = 0; k_tile < Prefetched; ++k_tile) {
      load_input(k_tile, k_tile);
      if (!C::LoadsInBulk) commit_copies();
    }
  }

  /// The row of a stage at which a shared tap's pixels start.
  static NNPASS_INLINE int first_row_of(int tap) {
    return tap * C::TapDistance % C::Phases * C::PhaseRows + tap * C::TapDistance / C::Phases;
  }

  template <class Refill>
  NNPASS_INLINE void multiply_stage(Accumulator (&acc)[AccumulatorCount], Matrix input, Matrix filter,
                                    Refill refill) const {
    // wgmma is asynchronous, so it is issued before the copies. mma.sync would delay them, so it comes after.
    if (!C::UsesWgmma) refill();
    Cores::begin(acc);
#pragma unroll
    for (int tap = 0; tap < C::SharedTaps; ++tap) {
#pragma unroll
      for (int i = 0; i < SliceChunks; i += 2) {
        const int chunk = k_slice * SliceChunks + i;
        Cores::template multiply<RowTiles, WarpTileColumns>(
            acc, input.from(chunk, warp_tile_row + first_row_of(tap)),
            filter.from(tap * C::KTileChunks + chunk, warp_tile_column));
      }
    }
    Cores::commit();
    if (C::UsesWgmma) refill();
  }

  /// The first of the weights' chunks for the step that holds an input's chunk.
  static NNPASS_INLINE int weight_chunk_of(int tap, unsigned chunk) {
    return tap * WeightChunks + chunk / kInputChunksInStep * kWeightChunksInStep;
  }

  template <class Refill>
  NNPASS_INLINE void multiply_stage_in_parts(float* acc, unsigned* rests, Matrix input, Matrix filter,
                                             Refill refill) const {
    constexpr int kStepsOfTap = SliceChunks / kInputChunksInStep;
    const auto chunk_of = [&](int step) {
      return k_slice * SliceChunks + step % kStepsOfTap * kInputChunksInStep;
    };
    multiply_parts<C, RowTiles, WarpTileColumns, C::SharedTaps * kStepsOfTap>(
        acc, rests,
        [&](int step) {
          return input.from(chunk_of(step), warp_tile_row + first_row_of(step / kStepsOfTap));
        },
        [&](int step) {
          return filter.from(weight_chunk_of(step / kStepsOfTap, chunk_of(step)), warp_tile_column);
        },
        refill);
  }

  /// This warp's share of one output in ordinary arithmetic, from global memory. It stops at a NaN.
  NNPASS_INLINE float plain_sum(int row, int column) const {
    float sum = 0;
#pragma unroll 1
    for (unsigned i = 0; i < C::KTiles * C::SharedTaps * SliceChunks && sum == sum; ++i) {
      const int k_tile = i / SliceChunks / C::SharedTaps;
      const int tap = i / SliceChunks % C::SharedTaps;
      const int chunk = k_slice * SliceChunks + i % SliceChunks;
      const int pixel = (first_row + row) * C::Phases + tap * C::TapDistance;
      const Chunk source =
          C::locate(a, group, pixel, pixel < C::rows(a) * C::Phases, split_index * C::KTiles + k_tile, chunk);
      const uint4* parts =
          weights_of(k_tile) + (weight_chunk_of(tap, chunk) + chunk / 2 % 2) * C::TileColumns + column;
#pragma unroll 1
      for (int j = 0; source.wanted && j < source.bytes / 4; ++j) {
        const auto part = [&](int number) {
          return bf16_of_pair(reinterpret_cast<const unsigned*>(parts + 2 * number * C::TileColumns)[j],
                              chunk % 2);
        };
        sum += static_cast<const float*>(source.from)[j] * (part(2) + part(1) + part(0));
      }
    }
    return sum;
  }

  /// The main loop over K tiles. The last wgmma is still running on return: call Cores::wait before reading
  /// `acc`.
  NNPASS_INLINE void multiply(Accumulator (&acc)[AccumulatorCount], Int4Tile& next) const {
#pragma unroll
    for (int i = 0; i < AccumulatorCount; ++i) acc[i] = 0;
    [[maybe_unused]] unsigned rests[RowTiles * 2] = {};
#pragma unroll 1
    for (unsigned k_tile = 0; k_tile < C::KTiles; ++k_tile) {
      const int stage = k_tile % C::Stages;
      Cores::template wait<Overlap>(acc);
      if (!C::LoadsInBulk) {
        wait_for_copies<Prefetched - 1>();
        if (!C::InParts) Cores::fence_copies();
      }
      if (!C::LoadsInBulk || C::HasInt4Weights || Prefetched < C::KTiles) __syncthreads();
      if (C::LoadsInBulk || !C::HasInt4Weights) weights.wait(stage, k_tile / C::Stages);

      const bool has_more = Prefetched < C::KTiles && k_tile + Prefetched < C::KTiles;
      const int free_stage = (k_tile + Prefetched) % C::Stages;
      // Issuing wgmma holds a warp for most of the time that it takes. So half of the warpgroups dequantise
      // first, and the tensor cores work for the others meanwhile.
      const auto dequantize = [&](bool is_first) {
        if constexpr (C::HasInt4Weights) {
          if (!has_more || is_first != (C::UsesWgmma && warp_tile % 2 == 1)) return;
          stage_int4(next, free_stage);
          fetch_int4(next, k_tile + Prefetched + 1);
        }
      };
      dequantize(true);
      const auto refill = [&] {
        if (has_more) {
          if constexpr (!C::HasInt4Weights) load_weights(k_tile + Prefetched, free_stage);
          load_input(k_tile + Prefetched, free_stage);
        }
        dequantize(false);
        if (!C::LoadsInBulk) commit_copies();
      };
      const Matrix input = {first_stage + stage * StageBytes, LineBytes};
      const Matrix filter = {input.start + InputBytes, C::TileColumns * kChunkBytes};
      if constexpr (C::InParts) {
        multiply_stage_in_parts(acc, rests, input, filter, refill);
      } else {
        multiply_stage(acc, input, filter, refill);
      }
    }
    if constexpr (C::InParts) {
      recompute_unsure_sums<RowTiles, WarpTileColumns>(
          acc, rests, C::LeastSureSum, [&](int eight) { return place(row_of(eight), 0).valid; },
          [&](int eight, int column) {
            return plain_sum(row_of(eight) + lane / 4, warp_tile_column + column);
          });
    }
  }

  /// Without split-K, each thread runs the epilogue on its own accumulators.
  NNPASS_INLINE void run_unsplit() const {
    const auto where = [&](int eight, int number) {
      return place(row_of(eight), warp_tile_column + number * 4 * Run);
    };
    TileEpilogue<C, Epilogue, RowTiles * 2, Runs> epilogue;
    // The epilogue's operands are loaded before the main loop if there are registers to hold them throughout.
    constexpr int kSpareBytes = C::SpareRegisters * 4;
    constexpr bool kPixelsEarly = sizeof(epilogue.pixels) <= kSpareBytes;
    constexpr bool kChannelsEarly = sizeof(epilogue) <= kSpareBytes;

    if (kChannelsEarly) epilogue.fetch_channels(a, where);
    Int4Tile next;
    start(next);
    if (kPixelsEarly) epilogue.fetch_pixels(a, where);
    Accumulator acc[AccumulatorCount];
    multiply(acc, next);
    if (!kChannelsEarly) epilogue.fetch_channels(a, where);
    if (!kPixelsEarly) epilogue.fetch_pixels(a, where);
    Cores::template wait<0>(acc);
    epilogue.finish(a, where, acc);
  }

  /// Like `run_unsplit`, for epilogues whose per-channel constants would take too many registers. They are
  /// staged in shared memory.
  NNPASS_INLINE void run_unsplit_with_staged_channels() const {
    using PerChannel = typename Epilogue::PerChannel;
    const auto staged = [](int run) {
      return reinterpret_cast<PerChannel*>(dynamic_shared() + StagesEnd + run * C::ChannelBytes);
    };
    const auto where = [&](int eight, int number) {
      return place(row_of(eight), warp_tile_column + number * 4 * Run);
    };
    constexpr int kTileRuns = C::TileColumns / Run;
    static_assert(kTileRuns <= Threads);
    // The last threads load the constants, because the first are busy issuing copies.
    const int own_run = Threads - 1 - threadIdx.x;
    PerChannel own = {};
    if (own_run < kTileRuns) own = Epilogue::per_channel(a, {group, column_tile * kTileRuns + own_run});
    Int4Tile next;
    start(next);
    TileEpilogue<C, Epilogue, RowTiles * 2, Runs> epilogue;
    constexpr bool kPixelsEarly = sizeof(epilogue.pixels) <= C::SpareRegisters * 4;
    if (kPixelsEarly) epilogue.fetch_pixels(a, where);
    if (own_run < kTileRuns) *staged(own_run) = own;
    __syncthreads();
    Accumulator acc[AccumulatorCount];
    multiply(acc, next);
    if (!kPixelsEarly) epilogue.fetch_pixels(a, where);
    Cores::template wait<0>(acc);
#pragma unroll
    for (int number = 0; number < Runs; ++number) {
      const PerChannel channel = *staged(warp_tile_column / Run + number * 4 + lane % 4);
#pragma unroll
      for (int row = 0; row < RowTiles * 2; ++row) epilogue.finish_run(a, where, acc, row, number, channel);
    }
  }

  // For the split-K reduction, the tile is divided into units that are assigned to warps round-robin. A unit
  // is eight rows by four runs of channels, which is one run for each lane.
  static constexpr int Partials = C::SplitK * C::KSlices;
  static constexpr int UnitsAcross = C::TileColumns / (4 * Run);
  static constexpr int Units = C::TileRows / 8 * UnitsAcross;
  static constexpr int UnitsPerWarp = (Units + C::SplitK * Warps - 1) / (C::SplitK * Warps);

  static constexpr int Quads = (Run + 3) / 4;

  /// Where, in the shared memory of the block that owns a unit, four accumulators of one partial result
  /// arrive.
  NNPASS_INLINE float4* partials_at(int unit, int partial, int quad) const {
    return reinterpret_cast<float4*>(dynamic_shared() + StagesEnd) +
           ((unit / C::SplitK * Partials + partial) * Quads + quad) * 32 + lane;
  }
  NNPASS_INLINE unsigned partials_barrier() const { return first_stage - 8; }

  NNPASS_INLINE void init_partials_barrier() const {
#if __CUDA_ARCH__ >= 900
    if (C::SplitK == 1) return;
    if (threadIdx.x == 0) {
      const int rows = C::rows(a) - first_row;
      const int units = rows < C::TileRows ? (rows + 7) / 8 * UnitsAcross : Units;
      barrier_init(partials_barrier(), 1);
      barrier_arrive_expecting(
          partials_barrier(), (units + C::SplitK - 1 - split_index) / C::SplitK * Partials * Quads * 32 * 16);
    }
    cluster_arrive();
#endif
  }

  /// Sends this thread's accumulators to the blocks that own their units, through distributed shared memory
  /// in a cluster, and waits for the partial results of this block's own units.
  NNPASS_INLINE void exchange_partials(const Accumulator (&acc)[AccumulatorCount]) const {
#if __CUDA_ARCH__ >= 900
    if (C::SplitK > 1) cluster_wait();
#endif
#pragma unroll
    for (int eight = 0; eight < RowTiles * 2; ++eight) {
      if (first_row + row_of(eight) >= C::rows(a)) continue;
#pragma unroll
      for (int number = 0; number < Runs; ++number) {
        Accumulator run[Run];
        take_run(run, acc + eight / 2 * WarpTileColumns / 2, number, eight % 2);
        const unsigned unit = row_of(eight) / 8 * UnitsAcross + warp_tile_column / (4 * Run) + number;
#pragma unroll
        for (int i = 0; i < Run; i += 4) {
          float4* to = partials_at(unit, split_index * C::KSlices + k_slice, i / 4);
          const float4 quad =
              make_float4(to_float_bits(run[i]), to_float_bits(run[i + 1]), to_float_bits(run[(i + 2) % Run]),
                          to_float_bits(run[(i + 3) % Run]));
          if (C::SplitK == 1) *to = quad;
#if __CUDA_ARCH__ >= 900
          if (C::SplitK > 1)
            store_distributed_shared(unit % C::SplitK, shared_address(to), quad, partials_barrier());
#endif
        }
      }
    }
    if (C::SplitK == 1) __syncthreads();
#if __CUDA_ARCH__ >= 900
    if (C::SplitK > 1) barrier_wait(partials_barrier(), 0);
#endif
  }

  /// With split-K, the warp that owns a unit adds its partial results in a fixed order, and runs the
  /// epilogue.
  NNPASS_INLINE void run_split_k() const {
    const auto unit_of = [&](int i) { return (i * Warps + warp) * C::SplitK + split_index; };
    const auto where = [&](int i) {
      const unsigned unit = unit_of(i) < Units ? unit_of(i) : 0;
      Place at = place(unit / UnitsAcross * 8, unit % UnitsAcross * 4 * Run);
      at.valid = at.valid && unit_of(i) < Units;
      return at;
    };
    typename Epilogue::PerChannel channels[UnitsPerWarp];
    typename Epilogue::PerPixel pixels[UnitsPerWarp];
    init_partials_barrier();
#pragma unroll
    for (int i = 0; i < UnitsPerWarp; ++i) channels[i] = Epilogue::per_channel(a, where(i));
    Int4Tile next;
    start(next);
#pragma unroll
    for (int i = 0; i < UnitsPerWarp; ++i) pixels[i] = Epilogue::per_pixel(a, where(i));
    Accumulator acc[AccumulatorCount];
    multiply(acc, next);
    Cores::template wait<0>(acc);
    exchange_partials(acc);

#pragma unroll
    for (int i = 0; i < UnitsPerWarp; ++i) {
      if (!where(i).valid) continue;
      Accumulator run[Quads * 4] = {};
#pragma unroll
      for (int from = 0; from < Partials; ++from) {
#pragma unroll
        for (int quad = 0; quad < Quads; ++quad) {
          const float4 sum = *partials_at(unit_of(i), from, quad);
          Accumulator* total = run + quad * 4;
          add_float_bits(total[0], sum.x), add_float_bits(total[1], sum.y);
          add_float_bits(total[2], sum.z), add_float_bits(total[3], sum.w);
        }
      }
      Epilogue::finish(a, where(i), channels[i], pixels[i], run);
    }
  }
};

template <class C>
NNPASS_INLINE void conv_gemm(const typename C::Arguments& a) {
  allow_next_kernel();
  const GemmBlock<C> block{a};
  if constexpr (GemmBlock<C>::Partials > 1) {
    block.run_split_k();
  } else if constexpr (sizeof(typename C::Epilogue::PerChannel) <= C::ChannelBytes) {
    block.run_unsplit_with_staged_channels();
  } else {
    block.run_unsplit();
  }
}
