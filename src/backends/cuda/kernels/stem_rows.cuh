// A network's first two convolutions as one kernel: conv_rows.cuh, fed with rows that are computed as they
// are needed. The first's result, many times the size of the picture, never reaches device memory.
//
// For the first convolution the taps across count as channels. Each row of the picture is gathered so once,
// and then serves all the taps down.
#pragma once

#include "conv_rows.cuh"

template <class C>
struct ComputedRows {
  using Cores = TensorCores<C::Type, C::UsesWgmma>;
  using Gather = typename C::Gather;
  using Between = typename C::Between;

  static constexpr int Columns = C::PartChunks * 8;
  static constexpr int Run = Between::Run;
  static constexpr int Runs = Columns / (4 * Run);
  static constexpr int WeightBytes = C::StemTaps * C::StemChunks * Columns * kChunkBytes;
  static constexpr int PictureSlots = C::StemTaps + 1;
  static constexpr int PictureBytes = C::StemChunks * 64 * kChunkBytes;
  static constexpr int LineBytes = C::LinePixels * kChunkBytes;
  static constexpr int RowBytes = C::PartChunks * LineBytes;
  static constexpr int TeamBytes = PictureSlots * PictureBytes + 2 * RowBytes;

  /// A thread's share of one row of the picture, on its way from memory.
  struct Gathered {
    typename Gather::PerPixel chunks[C::StemChunks / 2];
  };

  const typename C::Arguments& a;
  const unsigned weights;
  const unsigned pictures;
  const unsigned results = pictures + PictureSlots * PictureBytes;
  const unsigned thread = threadIdx.x % 128;
  TileEpilogue<C, Between, 2, Runs> between;
  Gathered gathered;

  NNPASS_INLINE ComputedRows(const typename C::Arguments& a, unsigned memory, int team)
      : a(a), weights(memory), pictures(memory + WeightBytes + team * TeamBytes) {
    const WeightCopies<false, C::Teams * 128, 1> copies(0, 1);
    copies.template start<WeightBytes>(0, weights, C::stem_weights(a));
    between.fetch_channels(a, [&](int, int number) { return place({}, 0, 0, number); });
  }

  NNPASS_INLINE int column_of(int half) const { return thread / 32 * 16 + half * 8 + thread % 32 / 4; }

  NNPASS_INLINE Place place(const Stretch& s, int row, int half, int number) const {
    const int y = s.top + row - C::PadTop;
    const int x = s.left + column_of(half) - C::PadLeft;
    const bool valid =
        unsigned(y) < unsigned(C::between_height(a)) && unsigned(x) < unsigned(C::between_width(a));
    return {0, number * 4 + int(thread % 4), s.n, y, x, valid};
  }

  /// Calls `use(i, place)` for this thread's chunks. The branch makes each chunk's taps constants.
  template <class Use>
  NNPASS_INLINE void for_each_chunk(const Stretch& s, int row, Use use) const {
    const int y = s.top + row - C::PadTop;
    const int x = s.left + thread % 64 - C::PadLeft;
    const auto from = [&](int first) {
#pragma unroll
      for (int i = 0; i < C::StemChunks / 2; ++i)
        use(i, Place{0, i * 2 + first, s.n, y, x, y >= 0 && x >= 0});
    };
    if (thread < 64) {
      from(0);
    } else {
      from(1);
    }
  }

  NNPASS_INLINE void gather(const Stretch& s, int row, Gathered& into) const {
    for_each_chunk(s, row, [&](int i, const Place& at) { into.chunks[i] = Gather::per_pixel(a, at); });
  }

  NNPASS_INLINE void keep(const Stretch& s, int row, const Gathered& from) const {
    for_each_chunk(s, row, [&](int i, const Place& at) {
      float values[8];
      Gather::finish(a, at, Gather::per_channel(a, at), from.chunks[i], values);
      store_run<8>(
          pictures + unsigned(row) % PictureSlots * PictureBytes + (at.run * 64 + thread % 64) * kChunkBytes,
          values, true);
    });
  }

  /// Rounds `Count` values, or zeros, into shared memory.
  template <int Count>
  static NNPASS_INLINE void store_run(unsigned address, const float* values, bool valid) {
    unsigned pairs[4] = {};
#pragma unroll
    for (int i = 0; i < Count; i += 2) {
      const unsigned pair =
          C::Type == Element::f16 ? f16_pair(values[i], values[i + 1]) : bf16_pair(values[i], values[i + 1]);
      pairs[i / 2] = valid ? pair : 0;
    }
    void* to = dynamic_shared() + (address - shared_address(dynamic_shared()));
    if (Count == 8) *static_cast<uint4*>(to) = make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
    if (Count == 4) *static_cast<uint2*>(to) = make_uint2(pairs[0], pairs[1]);
  }

  /// Computes one row of the first convolution, and calls `meanwhile`, which may start `Others` products.
  template <int Others, class Meanwhile>
  NNPASS_INLINE void compute(const Stretch& s, int row, Meanwhile meanwhile) {
    Cores::publish_copies();
    sync_team();
    // These loads come first, since the next fence waits for them.
    keep(s, row + C::StemTaps, gathered);
    gather(s, row + C::StemTaps + 1, gathered);
    float sums[Columns / 2] = {};
    Cores::begin(sums);
#pragma unroll
    for (int tap = 0; tap < C::StemTaps; ++tap) {
      const Matrix picture = {pictures + unsigned(row + tap) % PictureSlots * PictureBytes, 64 * kChunkBytes};
#pragma unroll
      for (int chunk = 0; chunk < C::StemChunks; chunk += 2) {
        Cores::template multiply<1, Columns>(
            sums, picture.from(chunk, C::UsesWgmma ? 0 : thread / 32 * 16),
            Matrix{weights, Columns * kChunkBytes}.from(tap * C::StemChunks + chunk, 0));
      }
    }
    Cores::commit();
    meanwhile();
    between.fetch_pixels(a, [&](int half, int number) { return place(s, row, half, number); });

    Cores::template wait<Others>(sums);
#pragma unroll
    for (int i = 0; i < 2 * Runs; ++i) {
      const int half = i / Runs;
      const int number = i % Runs;
      const Place at = place(s, row, half, number);
      float run[Run];
      take_run(run, sums, number, half);
      Between::finish(a, at, between.channels[number], between.pixels[half][number], run);
      const int channel = at.run * Run;
      store_run<Run>(results + row % 2 * RowBytes + channel / 8 * LineBytes + column_of(half) * kChunkBytes +
                         channel % 8 * 2,
                     run, at.valid);
    }
  }

  NNPASS_INLINE void begin(const Stretch& s) {
    Gathered first[C::StemTaps];
#pragma unroll
    for (int row = 0; row < C::StemTaps; ++row) gather(s, row, first[row]);
    gather(s, C::StemTaps, gathered);
#pragma unroll
    for (int row = 0; row < C::StemTaps; ++row) keep(s, row, first[row]);
    compute<0>(s, 0, [] {});
  }

  /// The next row is computed while this one is multiplied.
  template <class Multiply>
  NNPASS_INLINE void feed(const Stretch& s, int row, int, Multiply multiply) {
    compute<1>(s, row + 1, [&] { multiply(Matrix{results + row % 2 * RowBytes, LineBytes}); });
  }
};

template <class C>
NNPASS_INLINE void stem_rows(const typename C::Arguments& a) {
  allow_next_kernel();
  StripWalker<C, ComputedRows<C>>{a}.run();
}
