// Convolution as a matrix product whose rows, the pixels, are gathered as they are needed.
//
// A block makes one tile of rows and columns, a step of `StepChunks` chunks of depth at a time, through a
// ring of `Stages` slots. Where there are too few tiles to fill the device, the depth is also divided:
// among `TeamsDeep` teams of a block, and among the `Split` blocks of a cluster.
//
// The `SharedTaps` taps of one row of the filter read the same pixels a little further on, so a step loads
// those once. The product's rows then include the picture's padding, whose sums are dropped. With a stride,
// the pixels are dealt into `Phases` runs, so that each tap again reads consecutive ones.
#pragma once

#include "epilogue.cuh"
#include "tensor_cores.cuh"

// An inbox holds the bits of either kind of sum.
NNPASS_INLINE float as_posted(float sum) { return sum; }
NNPASS_INLINE float as_posted(int sum) { return __int_as_float(sum); }
NNPASS_INLINE void add_posted(float& total, float posted) { total += posted; }
NNPASS_INLINE void add_posted(int& total, float posted) { total += __float_as_uint(posted); }

template <class C>
struct GemmBlock {
  using Arguments = typename C::Arguments;
  using Cores = TensorCores<C::Type, C::UsesWgmma>;
  using Sum = typename Cores::Sum;
  using Epilogue = typename C::Epilogue;

  // A team is the warps that multiply together.
  static constexpr int Warps = C::TeamsDown * C::TeamsAcross * C::TeamsDeep * Cores::Warps;
  static constexpr int Threads = Warps * 32;
  static constexpr int TeamRows = C::TileRows / C::TeamsDown;
  static constexpr int TeamColumns = C::TileColumns / C::TeamsAcross;
  static constexpr int RowTiles = TeamRows / (16 * Cores::Warps);
  static constexpr int Run = Epilogue::Run;
  static constexpr int Runs = TeamColumns / (4 * Run);
  static constexpr int SumCount = RowTiles * TeamColumns / 2;

  static constexpr int LineBytes = C::Phases * C::PhaseRows * kChunkBytes;
  static constexpr int InputBytes = C::StepChunks * LineBytes;
  static constexpr int WeightBytes = C::SharedTaps * C::StepChunks * C::TileColumns * kChunkBytes;
  static constexpr int StageBytes = InputBytes + WeightBytes;
  static constexpr int BarrierBytes = 128;
  static constexpr int RingEnd = BarrierBytes + C::Stages * StageBytes;

  /// Steps that may still be multiplying while the next begins. Each keeps a slot from being refilled.
  static constexpr int Overlap = C::UsesWgmma && (C::Stages > 3 || C::Stages == C::Steps) ? 1 : 0;
  static constexpr int Ahead = C::Stages == C::Steps ? C::Steps : C::Stages - 1 - Overlap;

  const Arguments& a;
  const unsigned ring = shared_address(dynamic_shared()) + BarrierBytes;
  const WeightCopies<C::UsesWgmma, Threads, C::Stages> weights{ring - BarrierBytes, C::LoadsInBulk ? 2 : 1};

  const int lane = threadIdx.x % 32;
  const int warp = warp_number();
  const int team = warp / Cores::Warps;
  const int team_row = team % C::TeamsDown * TeamRows;
  const int team_column = team / C::TeamsDown % C::TeamsAcross * TeamColumns;
  const int team_depth = team / (C::TeamsDown * C::TeamsAcross);

  const int group = blockIdx.y;
  const int part = blockIdx.x % C::Split;
  const int column_tile = blockIdx.x / C::Split % C::ColumnTiles;
  const int first_row = blockIdx.x / (C::Split * C::ColumnTiles) * C::TileRows;

  /// Where a thread's run lies, from the first row of its eight and the first column of its quad's runs.
  NNPASS_INLINE Place place(int row, int column) const {
    const int pixel = first_row + row + lane / 4;
    return {group, (column_tile * C::TileColumns + column) / Run + lane % 4,
            0,     0,
            pixel, pixel < C::rows(a) && C::is_output(a, pixel)};
  }

  /// The first of eight rows of this warp's sums.
  NNPASS_INLINE int row_of(int eight) const {
    return team_row + (eight / 2 * Cores::Warps + warp % Cores::Warps) * 16 + eight % 2 * 8;
  }

  NNPASS_INLINE const uint4* weights_of(int step) const {
    const long long steps_before =
        ((long long)(group * C::ColumnTiles + column_tile) * C::Split + part) * C::Steps;
    return C::weights(a) + (steps_before + step) * (WeightBytes / kChunkBytes);
  }

  NNPASS_INLINE void load_weights(int step, int slot) const {
    weights.template start<WeightBytes>(slot, ring + slot * StageBytes + InputBytes, weights_of(step));
  }

  /// Gathers `Count` pixels of each chunk, from the tile's pixel `First`. Neighbouring threads take
  /// `Together` neighbouring pixels, then the next chunk of those.
  template <unsigned First, unsigned Count, unsigned Together>
  NNPASS_INLINE void gather(int step, int slot) const {
    constexpr unsigned kCopies = Count * C::StepChunks;
#pragma unroll
    for (unsigned first = 0; first < kCopies; first += Threads) {
      const unsigned i = first + threadIdx.x % Threads;
      if (kCopies % Threads != 0 && i >= kCopies) break;
      const unsigned inside = First + i % Together + i / (Together * C::StepChunks) * Together;
      const int chunk = i / Together % C::StepChunks;
      const int pixel = first_row * C::Phases + inside;
      const Chunk source =
          C::locate(a, group, pixel, pixel < C::rows(a) * C::Phases, part * C::Steps + step, chunk);
      const int row = inside % C::Phases * C::PhaseRows + inside / C::Phases;
      copy_async<C::ReadsThroughL1>(ring + slot * StageBytes + chunk * LineBytes + row * kChunkBytes,
                                    source.from, source.wanted);
    }
  }

  /// For an input whose pixels lie end to end in each chunk. Rows past the last keep what they held.
  NNPASS_INLINE void copy_lines(int step, int slot) const {
    const int bytes =
        (C::rows(a) - first_row < C::TileRows ? C::rows(a) - first_row : C::TileRows) * kChunkBytes;
    if (threadIdx.x == 0) weights.also_expect(slot, bytes * C::StepChunks);
    if (lane != 0) return;
#pragma unroll
    for (int first = 0; first < C::StepChunks; first += Warps) {
      const int chunk = first + warp;
      if (C::StepChunks % Warps != 0 && chunk >= C::StepChunks) break;
      weights.also_copy(slot, ring + slot * StageBytes + chunk * LineBytes,
                        C::locate(a, group, first_row, true, part * C::Steps + step, chunk).from, bytes);
    }
  }

  NNPASS_INLINE void load_input(int step, int slot) const {
    constexpr unsigned kPixels = C::TileRows * C::Phases;
    constexpr unsigned kHalo = (C::SharedTaps - 1) * C::TapDistance / C::Phases * C::Phases;
    if constexpr (C::LoadsInBulk) {
      copy_lines(step, slot);
    } else {
      gather<0, kPixels, C::HasPixelsInnermost ? kPixels : 8>(step, slot);
      if constexpr (kHalo > 0) gather<kPixels, kHalo, kHalo>(step, slot);
    }
  }

  /// Fills the ring. Constant weights need not wait for the kernel before.
  NNPASS_INLINE void start() const {
    if (C::LoadsInBulk) __syncthreads();
    if (!C::HasConstantWeights) wait_for_previous_kernel();
#pragma unroll
    for (int step = 0; step < Ahead; ++step) load_weights(step, step);
    if (C::HasConstantWeights) {
      if (first_row == 0) {
        constexpr int kLineChunks = 128 / kChunkBytes;
#pragma unroll 1
        for (int i = threadIdx.x * kLineChunks; i < (C::Steps - Ahead) * WeightBytes / kChunkBytes;
             i += Threads * kLineChunks) {
          prefetch_to_l2(weights_of(Ahead) + i);
        }
      }
      // The next product often cannot start, and fetch its own, before this one gives up its shared memory.
      if constexpr (C::PrefetchesNext) prefetch_with_grid(a.next_weights, a.next_bytes);
      wait_for_previous_kernel();
    }
#pragma unroll
    for (int step = 0; step < Ahead; ++step) {
      load_input(step, step);
      if (!C::LoadsInBulk) commit_copies();
    }
  }

  /// Leaves the last products running: Cores::wait ends them.
  NNPASS_INLINE void multiply(Sum (&sums)[SumCount]) const {
#pragma unroll
    for (int i = 0; i < SumCount; ++i) sums[i] = 0;
#pragma unroll 1
    for (unsigned step = 0; step < C::Steps; ++step) {
      const int slot = step % C::Stages;
      Cores::template wait<Overlap>(sums);
      if (!C::LoadsInBulk) {
        wait_for_copies<Ahead - 1>();
        Cores::publish_copies();
      }
      if (!C::LoadsInBulk || Ahead < C::Steps) __syncthreads();
      weights.wait(slot, step / C::Stages);

      const auto refill = [&] {
        if (Ahead < C::Steps && step + Ahead < C::Steps) {
          load_weights(step + Ahead, (step + Ahead) % C::Stages);
          load_input(step + Ahead, (step + Ahead) % C::Stages);
        }
        if (!C::LoadsInBulk) commit_copies();
      };
      // wgmma returns at once, so it goes first. mma.sync would hold the copies back.
      if (!C::UsesWgmma) refill();
      const Matrix input = {ring + slot * StageBytes, LineBytes};
      const Matrix filter = {input.start + InputBytes, C::TileColumns * kChunkBytes};
      constexpr int kTeamChunks = C::StepChunks / C::TeamsDeep;
      Cores::begin(sums);
#pragma unroll
      for (int tap = 0; tap < C::SharedTaps; ++tap) {
        const int shift = tap * C::TapDistance % C::Phases * C::PhaseRows + tap * C::TapDistance / C::Phases;
#pragma unroll
        for (int i = 0; i < kTeamChunks; i += 2) {
          const int chunk = team_depth * kTeamChunks + i;
          Cores::template multiply<RowTiles, TeamColumns>(
              sums, input.from(chunk, team_row + shift),
              filter.from(tap * C::StepChunks + chunk, team_column));
        }
      }
      Cores::commit();
      if (C::UsesWgmma) refill();
    }
  }

  /// Each thread finishes the sums that it made.
  NNPASS_INLINE void run_whole() const {
    const auto where = [&](int eight, int number) {
      return place(row_of(eight), team_column + number * 4 * Run);
    };
    TileEpilogue<C, Epilogue, RowTiles * 2, Runs> epilogue;
    // Registers that can be spared for the length of the main loop.
    constexpr int kSpareBytes = C::SpareRegisters * 4;
    constexpr bool kPixelsEarly = sizeof(epilogue.pixels) <= kSpareBytes;
    constexpr bool kChannelsEarly = sizeof(epilogue) <= kSpareBytes;

    if (kChannelsEarly) epilogue.fetch_channels(a, where);
    start();
    if (kPixelsEarly) epilogue.fetch_pixels(a, where);
    Sum sums[SumCount];
    multiply(sums);
    if (!kChannelsEarly) epilogue.fetch_channels(a, where);
    if (!kPixelsEarly) epilogue.fetch_pixels(a, where);
    Cores::template wait<0>(sums);
    epilogue.finish(a, where, sums);
  }

  /// The same, where the constants of all of a thread's channels would take too many registers. They wait
  /// in shared memory.
  NNPASS_INLINE void run_whole_with_staged_channels() const {
    using PerChannel = typename Epilogue::PerChannel;
    const auto staged = [](int run) {
      return reinterpret_cast<PerChannel*>(dynamic_shared() + RingEnd + run * C::ChannelBytes);
    };
    const auto where = [&](int eight, int number) {
      return place(row_of(eight), team_column + number * 4 * Run);
    };
    constexpr int kTileRuns = C::TileColumns / Run;
    static_assert(kTileRuns <= Threads);
    // The first threads have the copies to start.
    const int own_run = Threads - 1 - threadIdx.x;
    PerChannel own = {};
    if (own_run < kTileRuns) own = Epilogue::per_channel(a, {group, column_tile * kTileRuns + own_run});
    start();
    TileEpilogue<C, Epilogue, RowTiles * 2, Runs> epilogue;
    constexpr bool kPixelsEarly = sizeof(epilogue.pixels) <= C::SpareRegisters * 4;
    if (kPixelsEarly) epilogue.fetch_pixels(a, where);
    if (own_run < kTileRuns) *staged(own_run) = own;
    __syncthreads();
    Sum sums[SumCount];
    multiply(sums);
    if (!kPixelsEarly) epilogue.fetch_pixels(a, where);
    Cores::template wait<0>(sums);
#pragma unroll
    for (int number = 0; number < Runs; ++number) {
      const PerChannel channel = *staged(team_column / Run + number * 4 + lane % 4);
#pragma unroll
      for (int row = 0; row < RowTiles * 2; ++row) epilogue.finish_run(a, where, sums, row, number, channel);
    }
  }

  // A divided tile is dealt out in units: eight rows of one quad's runs, which is one run for each lane.
  static constexpr int Parts = C::Split * C::TeamsDeep;
  static constexpr int UnitsAcross = C::TileColumns / (4 * Run);
  static constexpr int Units = C::TileRows / 8 * UnitsAcross;
  static constexpr int UnitsPerWarp = (Units + C::Split * Warps - 1) / (C::Split * Warps);

  static constexpr int Quads = (Run + 3) / 4;

  /// Where the owner of a unit receives four of one part's sums.
  NNPASS_INLINE float4* inbox(int unit, int from_part, int quad) const {
    return reinterpret_cast<float4*>(dynamic_shared() + RingEnd) +
           ((unit / C::Split * Parts + from_part) * Quads + quad) * 32 + lane;
  }
  NNPASS_INLINE unsigned inbox_barrier() const { return ring - 8; }

  NNPASS_INLINE void open_inbox() const {
#if __CUDA_ARCH__ >= 900
    if (C::Split == 1) return;
    if (threadIdx.x == 0) {
      const int rows = C::rows(a) - first_row;
      const int units = rows < C::TileRows ? (rows + 7) / 8 * UnitsAcross : Units;
      barrier_init(inbox_barrier(), 1);
      barrier_arrive_expecting(inbox_barrier(),
                               (units + C::Split - 1 - part) / C::Split * Parts * Quads * 32 * 16);
    }
    cluster_arrive();
#endif
  }

  /// Sends this thread's sums to their owners, and waits for those that this block owns.
  NNPASS_INLINE void exchange(const Sum (&sums)[SumCount]) const {
#if __CUDA_ARCH__ >= 900
    if (C::Split > 1) cluster_wait();
#endif
#pragma unroll
    for (int eight = 0; eight < RowTiles * 2; ++eight) {
      if (first_row + row_of(eight) >= C::rows(a)) continue;
#pragma unroll
      for (int number = 0; number < Runs; ++number) {
        Sum run[Run];
        take_run(run, sums + eight / 2 * TeamColumns / 2, number, eight % 2);
        const unsigned unit = row_of(eight) / 8 * UnitsAcross + team_column / (4 * Run) + number;
#pragma unroll
        for (int i = 0; i < Run; i += 4) {
          float4* to = inbox(unit, part * C::TeamsDeep + team_depth, i / 4);
          const float4 quad = make_float4(as_posted(run[i]), as_posted(run[i + 1]),
                                          as_posted(run[(i + 2) % Run]), as_posted(run[(i + 3) % Run]));
          if (C::Split == 1) *to = quad;
#if __CUDA_ARCH__ >= 900
          if (C::Split > 1) store_in_block(unit % C::Split, shared_address(to), quad, inbox_barrier());
#endif
        }
      }
    }
    if (C::Split == 1) __syncthreads();
#if __CUDA_ARCH__ >= 900
    if (C::Split > 1) barrier_wait(inbox_barrier(), 0);
#endif
  }

  /// The parts are added in a fixed order, by the warp that owns the unit.
  NNPASS_INLINE void run_divided() const {
    const auto unit_of = [&](int i) { return (i * Warps + warp) * C::Split + part; };
    const auto where = [&](int i) {
      const unsigned unit = unit_of(i) < Units ? unit_of(i) : 0;
      Place at = place(unit / UnitsAcross * 8, unit % UnitsAcross * 4 * Run);
      at.valid = at.valid && unit_of(i) < Units;
      return at;
    };
    typename Epilogue::PerChannel channels[UnitsPerWarp];
    typename Epilogue::PerPixel pixels[UnitsPerWarp];
    open_inbox();
#pragma unroll
    for (int i = 0; i < UnitsPerWarp; ++i) channels[i] = Epilogue::per_channel(a, where(i));
    start();
#pragma unroll
    for (int i = 0; i < UnitsPerWarp; ++i) pixels[i] = Epilogue::per_pixel(a, where(i));
    Sum sums[SumCount];
    multiply(sums);
    Cores::template wait<0>(sums);
    exchange(sums);

#pragma unroll
    for (int i = 0; i < UnitsPerWarp; ++i) {
      if (!where(i).valid) continue;
      Sum run[Quads * 4] = {};
#pragma unroll
      for (int from = 0; from < Parts; ++from) {
#pragma unroll
        for (int quad = 0; quad < Quads; ++quad) {
          const float4 sum = *inbox(unit_of(i), from, quad);
          Sum* total = run + quad * 4;
          add_posted(total[0], sum.x), add_posted(total[1], sum.y);
          add_posted(total[2], sum.z), add_posted(total[3], sum.w);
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
  if constexpr (GemmBlock<C>::Parts > 1) {
    block.run_divided();
  } else if constexpr (sizeof(typename C::Epilogue::PerChannel) <= C::ChannelBytes) {
    block.run_whole_with_staged_channels();
  } else {
    block.run_whole();
  }
}
