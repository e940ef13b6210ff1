// A matrix product of up to 16 rows, whose time is that of reading its weights.
//
// Those go from memory straight into registers, `Ahead` items early, and are the tensor cores' left operand.
// A block makes 16 columns, and its warps take turns at the items of the depth. In an item each lane has 16
// bytes of two columns: one chunk of depth, or four if the weights are 4-bit levels, which it unpacks on the
// way.
#pragma once

#include "epilogue.cuh"
#include "tensor_cores.cuh"

template <class C>
struct FewRowsBlock {
  using Epilogue = typename C::Epilogue;
  static constexpr int LaneChunks = C::HasLevels ? 4 : 1;
  static constexpr int Steps = (C::Items + C::Warps - 1) / C::Warps;
  static constexpr int Ahead = C::Ahead < Steps ? C::Ahead : Steps;

  struct Item {
    uint4 columns[2];
    /// A pair, with a member for each column.
    unsigned scales, zeros;
  };

  const typename C::Arguments& a;
  const int lane = threadIdx.x % 32;
  const int warp = warp_number();
  float sums[C::RowTiles][4] = {};

  NNPASS_INLINE bool exists(int step) const {
    return step < Steps && (C::Items % C::Warps == 0 || step * C::Warps + warp < C::Items);
  }

  NNPASS_INLINE void fetch(Item& item, int step) const {
    if (!exists(step)) return;
    const int number = step * C::Warps + warp;
    const uint4* from = C::weights(a) + ((long long)blockIdx.x * C::Items + number) * 64 + lane;
    item.columns[0] = load_once(from);
    item.columns[1] = load_once(from + 32);
    if constexpr (C::HasLevels) {
      const int at = (blockIdx.x * C::Blocks + (number * 4 + lane % 4) / C::LanesInBlock) * 8 + lane / 4;
      item.scales = load_once(reinterpret_cast<const unsigned*>(C::scales(a)) + at);
      if constexpr (C::HasZeros) item.zeros = load_once(reinterpret_cast<const unsigned*>(C::zeros(a)) + at);
    }
  }

  static NNPASS_INLINE unsigned word_of(const uint4& chunk, int i) {
    return i == 0 ? chunk.x : i == 1 ? chunk.y : i == 2 ? chunk.z : chunk.w;
  }

  /// Pair `i` of one chunk of a column.
  static NNPASS_INLINE unsigned weights_of(const Item& item, int column, int chunk, int i) {
    if constexpr (C::HasLevels) {
      // Put into the lowest bits of `Base`, a level adds itself to that number. The zeros include it.
      constexpr unsigned kOnes = C::Type == Element::f16 ? 0x3c003c00 : 0x3f803f80;
      const unsigned twice = column == 0 ? 0x1010 : 0x3232;
      const unsigned raised =
          and_then_or(word_of(item.columns[column], chunk) >> 4 * i, 0x000f000f, C::Base * 0x10001);
      const unsigned zeros = C::HasZeros ? __byte_perm(item.zeros, 0, twice) : C::CommonZero * 0x10001u;
      return fma_of_pairs<C::Type>(fma_of_pairs<C::Type>(raised, kOnes, zeros),
                                   __byte_perm(item.scales, 0, twice), 0);
    } else {
      return word_of(item.columns[column], i);
    }
  }

  NNPASS_INLINE void multiply(const Item& item, int step) {
#pragma unroll
    for (int chunk = 0; chunk < LaneChunks; ++chunk) {
      uint4 rows[C::RowTiles];
#pragma unroll
      for (int tile = 0; tile < C::RowTiles; ++tile) {
        const int row = tile * 8 + lane / 4;
        const Chunk source = C::locate(a, row, row < C::rows(a),
                                       ((step * C::Warps + warp) * 4 + lane % 4) * LaneChunks + chunk);
        rows[tile] = load_if<uint4>(source.wanted, source.from);
      }
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        const unsigned weights[4] = {weights_of(item, 0, chunk, i), weights_of(item, 1, chunk, i),
                                     weights_of(item, 0, chunk, i + 1), weights_of(item, 1, chunk, i + 1)};
#pragma unroll
        for (int tile = 0; tile < C::RowTiles; ++tile)
          mma<C::Type>(sums[tile], weights, word_of(rows[tile], i), word_of(rows[tile], i + 1));
      }
    }
  }

  NNPASS_INLINE void run() {
    // Eight threads finish each row.
    const int row = threadIdx.x / 8;
    const Place place = {0, int(blockIdx.x * 8 + threadIdx.x % 8), 0, 0, row, row < C::rows(a)};
    Item ring[Ahead];
#pragma unroll
    for (int step = 0; step < Ahead; ++step) fetch(ring[step], step);
    const auto channel = Epilogue::per_channel(a, place);
    wait_for_previous_kernel();
    const auto pixel = Epilogue::per_pixel(a, place);

#pragma unroll 1
    for (int first = 0; first < Steps; first += Ahead) {
#pragma unroll
      for (int i = 0; i < Ahead; ++i) {
        if (exists(first + i)) multiply(ring[i], first + i);
        if (Ahead < Steps) fetch(ring[i], first + i + Ahead);
      }
    }

    float(*parts)[C::RowTiles * 8][16] = reinterpret_cast<float(*)[C::RowTiles * 8][16]>(dynamic_shared());
#pragma unroll
    for (int i = 0; i < 4 * C::RowTiles; ++i)
      parts[warp][i / 4 * 8 + lane % 4 * 2 + i % 2][i % 4 / 2 * 8 + lane / 4] = sums[i / 4][i % 4];
    __syncthreads();
    if (!place.valid) return;
    float pair[2] = {};
#pragma unroll
    for (int from = 0; from < C::Warps; ++from) {
      const float2 part = reinterpret_cast<const float2*>(parts[from][row])[threadIdx.x % 8];
      pair[0] += part.x, pair[1] += part.y;
    }
    Epilogue::finish(a, place, channel, pixel, pair);
  }
};

template <class C>
NNPASS_INLINE void few_rows(const typename C::Arguments& a) {
  allow_next_kernel();
  FewRowsBlock<C>{a}.run();
}
