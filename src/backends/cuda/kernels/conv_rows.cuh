// A direct convolution of stride 1 for large pictures, with the weights kept in shared memory.
//
// Each group of four warps walks down a strip 64 pixels wide and loads each input row once. That row
// counts toward `TapsDown` output rows, so their weights stand side by side in one wide product: shared
// memory is read a third as often for the input as with a product for each tap. After each row the oldest
// sums are complete, and the others move up.
#pragma once

#include "epilogue.cuh"
#include "tensor_cores.cuh"

/// The part of a strip that a team is walking.
struct Stretch {
  int n, left, top, rows;
};

NNPASS_INLINE void sync_team() { sync_some(threadIdx.x / 128 + 1, 128); }

/// Brings a team's input rows into shared memory, each in `Parts` parts that fill one slot of a ring.
template <class C>
struct CopiedRows {
  static constexpr int Halo = C::TapsAcross - 1;
  static constexpr int LineBytes = C::LinePixels * kChunkBytes;
  static constexpr int SlotBytes = C::PartChunks * LineBytes;
  static constexpr int TeamBytes = C::Stages * SlotBytes;
  static constexpr int Ahead = C::Stages - 1;

  const typename C::Arguments& a;
  const unsigned ring;
  int slot = 0;

  NNPASS_INLINE CopiedRows(const typename C::Arguments& a, unsigned memory, int team)
      : a(a), ring(memory + team * TeamBytes) {}

  /// `row` counts input rows from the first that the stretch needs.
  NNPASS_INLINE void load(const Stretch& s, int row, int part, int into) const {
    const unsigned thread = threadIdx.x % 128;
    const auto copy = [&](int chunk, int position) {
      const Chunk source = C::locate(a, s.n, s.top + row, s.left + position, part * C::PartChunks + chunk);
      copy_async(ring + into * SlotBytes + chunk * LineBytes + position * kChunkBytes, source.from,
                 source.wanted);
    };
    if (row < s.rows + C::TapsDown - 1) {
      // The strip's own pixels go together, since they start on a cache line.
#pragma unroll
      for (int chunk = 0; chunk < C::PartChunks; chunk += 2)
        copy(chunk + thread / 64, C::PadLeft + thread % 64);
      if constexpr (Halo > 0) {
#pragma unroll
        for (unsigned first = 0; first < Halo * C::PartChunks; first += 128) {
          const int i = first + thread;
          if (i < Halo * C::PartChunks) copy(i / Halo, i % Halo + (i % Halo < C::PadLeft ? 0 : 64));
        }
      }
    }
    commit_copies();
  }

  NNPASS_INLINE void begin(const Stretch& s) {
    slot = 0;
#pragma unroll
    for (int i = 0; i < Ahead; ++i) load(s, i / C::Parts, i % C::Parts, i);
  }

  /// Waits for one part of a row, and has `multiply` start on it.
  template <class Multiply>
  NNPASS_INLINE void feed(const Stretch& s, int row, int part, Multiply multiply) {
    wait_for_copies<Ahead - 1>();
    TensorCores<C::Type, C::UsesWgmma>::publish_copies();
    sync_team();
    const auto refill = [&] {
      load(s, row + (part + Ahead) / C::Parts, (part + Ahead) % C::Parts, slot == 0 ? Ahead : slot - 1);
    };
    if (!C::UsesWgmma) refill();
    multiply(Matrix{ring + slot * SlotBytes, LineBytes});
    if (C::UsesWgmma) refill();
    slot = slot == Ahead ? 0 : slot + 1;
  }
};

/// `Rows` is CopiedRows, or like it.
template <class C, class Rows>
struct StripWalker {
  using Arguments = typename C::Arguments;
  using Cores = TensorCores<C::Type, C::UsesWgmma>;
  using Sum = typename Cores::Sum;
  using Epilogue = typename C::Epilogue;

  static constexpr int Run = Epilogue::Run;
  static constexpr int Runs = C::Columns / (4 * Run);
  static constexpr int RowSums = C::Columns / 2;
  static constexpr int Window = C::TapsDown * C::Columns;
  static constexpr int CarriedSums = (C::TapsDown - 1) * RowSums;

  static constexpr int Chunks = C::Parts * C::PartChunks;
  static constexpr int BarrierBytes = 128;
  static constexpr int WeightBytes = C::TapsAcross * Chunks * Window * kChunkBytes;

  const Arguments& a;
  const unsigned weights = shared_address(dynamic_shared()) + BarrierBytes;
  const int warp = warp_number();
  const int team = warp / 4;
  const unsigned thread = threadIdx.x % 128;
  Rows input{a, weights + WeightBytes, team};
  const int column_tile = blockIdx.x % C::ColumnTiles;

  TileEpilogue<C, Epilogue, 2, Runs> epilogue;
  /// When pooling, the values of the even row.
  float above[2][Runs][Run];

  Stretch s = {};
  /// The sums of the output rows that are begun and not complete.
  Sum carried[CarriedSums];
  /// A complete row waits here, to be finished while the tensor cores work on the next.
  Sum complete[RowSums];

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
  NNPASS_INLINE void multiply(Sum (&sums)[Count * RowSums], Matrix row, int part) const {
    const Matrix pixels = row.from(0, C::UsesWgmma ? 0 : warp % 4 * 16);
    const Matrix filter =
        Matrix{weights, Window * kChunkBytes}.from(part * C::PartChunks, First * C::Columns);
    Cores::begin(sums);
#pragma unroll
    for (int tap = 0; tap < C::TapsAcross; ++tap) {
#pragma unroll
      for (int chunk = 0; chunk < C::PartChunks; chunk += 2) {
        Cores::template multiply<1, Count * C::Columns>(sums, pixels.from(chunk, tap),
                                                        filter.from(tap * Chunks + chunk, 0));
      }
    }
    Cores::commit();
  }

  /// Takes the maximum of 2x2 pixels: with the row above, and with the neighbour four lanes away.
  NNPASS_INLINE void pool(int y, const float* sums) {
    using Pooled = typename C::Pooled;
    const bool keeps_second_half = thread / 4 % 2 != 0;
#pragma unroll
    for (int number = 0; number < Runs; ++number) {
      float values[2][Run];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        take_run(values[half], sums, number, half);
        Epilogue::finish(a, place(y, half, number), epilogue.channels[number], epilogue.pixels[half][number],
                         values[half]);
      }
      if (y % 2 == 0) {
#pragma unroll
        for (int i = 0; i < 2 * Run; ++i) above[i / Run][number][i % Run] = values[i / Run][i % Run];
        continue;
      }
      // Of two neighbours, each finishes one half, so that no lane idles.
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

  NNPASS_INLINE void finish(int y, const Sum* sums) {
    if constexpr (C::Pools) {
      pool(y, sums);
    } else {
      epilogue.finish(
          a, [&](int half, int number) { return place(y, half, number); }, sums);
    }
  }

  /// Takes in one input row, which counts toward `Count` of the window's output rows, from `First`.
  template <int First, int Count>
  NNPASS_INLINE void advance(int row) {
    const int y = s.top + row - (C::TapsDown - 1);
    Sum active[Count * RowSums];
#pragma unroll
    for (int i = 0; i < Count * RowSums; ++i) active[i] = First * RowSums + i < CarriedSums ? carried[i] : 0;
#pragma unroll
    for (int part = 0; part < C::Parts; ++part) {
      input.feed(s, row, part, [&](Matrix pixels) { multiply<First, Count>(active, pixels, part); });
      if (First == 0 && part == 0) {
        if (C::Defers && y > s.top) finish(y - 1, complete);
        if (y >= s.top) fetch(y);
      }
      Cores::template wait<0>(active);
    }
    if (First == 0) {
#pragma unroll
      for (int i = 0; i < RowSums; ++i) complete[i] = C::Defers ? Cores::copy(active[i]) : active[i];
      if (!C::Defers && y >= s.top) finish(y, complete);
    }
#pragma unroll
    for (int i = 0; i < CarriedSums; ++i) {
      const int from = i + RowSums - First * RowSums;
      carried[i] = 0 <= from && from < Count * RowSums ? Cores::copy(active[from]) : 0;
    }
  }

  NNPASS_INLINE void walk() {
    input.begin(s);
    const int last = s.rows + C::TapsDown - 2;
    // The first and the last input row each count toward one output row.
    advance<C::TapsDown - 1, 1>(0);
#pragma unroll 1
    for (int row = 1; row < last; ++row) advance<0, C::TapsDown>(row);
    advance<0, 1>(last);
    if (C::Defers) finish(s.top + s.rows - 1, complete);
    // The next stretch refills every slot.
    sync_team();
  }

  NNPASS_INLINE void run() {
    if (!C::HasConstantWeights) wait_for_previous_kernel();
    const WeightCopies<C::UsesWgmma, C::Teams * 128, 1> copies(weights - BarrierBytes, 1);
    copies.template start<WeightBytes>(0, weights, C::weights(a) + column_tile * (WeightBytes / kChunkBytes));
    commit_copies();
    epilogue.fetch_channels(a, [&](int, int number) { return place(0, 0, number); });
    wait_for_copies<0>();
    Cores::publish_copies();
    __syncthreads();
    copies.wait(0, 0);
    wait_for_previous_kernel();

    // All the strips, end to end, are cut into equal shares. Pooled rows stay in pairs.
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
    const int end = block_begin + share_of(block_count, C::Teams, team + 1);
#pragma unroll 1
    for (int at = block_begin + share_of(block_count, C::Teams, team); at < end;) {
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
