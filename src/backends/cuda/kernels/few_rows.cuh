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
  /// With two rows at most, the tensor cores' other columns keep the four lanes' sums apart. Each lane then
  /// scales its sums, and not each of its weights.
  static constexpr bool ScalesSums = C::HasLevels && C::MostRows <= 2;
  static constexpr int PartsBytes = C::Warps * C::RowTiles * 8 * 16 * 4;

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
      // float16 has room to take the second of a byte where it lies, at 16 times its worth.
      constexpr unsigned kOnes = C::Type == Element::f16 ? 0x3c003c00 : 0x3f803f80;
      constexpr unsigned kSixteenths = 0x2c002c00, kBaseLessItsSixteenth = 0x63806380;
      const bool is_high = C::Type == Element::f16 && i % 2 == 1;
      const unsigned twice = column == 0 ? 0x1010 : 0x3232;
      const unsigned raised = and_then_or(word_of(item.columns[column], chunk) >> 4 * (is_high ? i - 1 : i),
                                          is_high ? 0x00f000f0 : 0x000f000f, C::Base * 0x10001);
      unsigned zeros = C::HasZeros ? __byte_perm(item.zeros, 0, twice) : C::CommonZero * 0x10001u;
      if (is_high) zeros = fma_of_pairs<C::Type>(zeros, kOnes, kBaseLessItsSixteenth);
      const unsigned centred = fma_of_pairs<C::Type>(raised, is_high ? kSixteenths : kOnes, zeros);
      return ScalesSums ? centred : fma_of_pairs<C::Type>(centred, __byte_perm(item.scales, 0, twice), 0);
    } else {
      return word_of(item.columns[column], i);
    }
  }

  /// Where a block keeps a copy of its input, with each item's chunks in the order that lanes read them.
  NNPASS_INLINE uint4* staged(int row, int item, int chunk, int quarter) const {
    return reinterpret_cast<uint4*>(dynamic_shared() + PartsBytes) + row * (C::Items * LaneChunks | 1) * 4 +
           (item * LaneChunks + chunk) * 4 + quarter;
  }

  NNPASS_INLINE void stage_input() const {
    constexpr unsigned kChunks = C::Items * LaneChunks * 4;
    for (unsigned i = threadIdx.x; i < C::rows(a) * kChunks; i += C::Warps * 32) {
      const unsigned chunk = i % kChunks;
      const Chunk source = C::locate(a, i / kChunks, true, chunk);
      copy_async<true>(shared_address(staged(i / kChunks, chunk / (4 * LaneChunks), chunk % LaneChunks,
                                             chunk / LaneChunks % 4)),
                       source.from, source.wanted);
    }
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();
  }

  /// A row beyond the last gives sums that nobody reads.
  NNPASS_INLINE uint4 input(int tile, int item, int chunk) const {
    const int row = ScalesSums ? lane / 4 % 2 : tile * 8 + lane / 4;
    const bool is_wanted = !ScalesSums || lane / 8 == lane % 4;
    if (C::StagesInput)
      return load_if<uint4>(is_wanted, staged(min(row, C::rows(a) - 1), item, chunk, lane % 4));
    const Chunk source =
        C::locate(a, row, is_wanted && row < C::rows(a), (item * 4 + lane % 4) * LaneChunks + chunk);
    return load_if<uint4>(source.wanted, source.from);
  }

  NNPASS_INLINE void multiply(const Item& item, int step) {
    float unscaled[4] = {};
#pragma unroll
    for (int chunk = 0; chunk < LaneChunks; ++chunk) {
      uint4 rows[C::RowTiles];
#pragma unroll
      for (int tile = 0; tile < C::RowTiles; ++tile) rows[tile] = input(tile, step * C::Warps + warp, chunk);
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        const unsigned weights[4] = {weights_of(item, 0, chunk, i), weights_of(item, 1, chunk, i),
                                     weights_of(item, 0, chunk, i + 1), weights_of(item, 1, chunk, i + 1)};
#pragma unroll
        for (int tile = 0; tile < C::RowTiles; ++tile)
          mma<C::Type>(ScalesSums ? unscaled : sums[tile], weights, word_of(rows[tile], i),
                       word_of(rows[tile], i + 1));
      }
    }
#pragma unroll
    for (int i = 0; ScalesSums && i < 4; ++i)
      sums[0][i] += unscaled[i] * (C::Type == Element::f16 ? f16_of_pair(item.scales, i / 2)
                                                           : bf16_of_pair(item.scales, i / 2));
  }

  NNPASS_INLINE void run() {
    // Eight threads finish each row.
    const int row = threadIdx.x / 8;
    const Place place = {0, int(blockIdx.x * 8 + threadIdx.x % 8), 0, 0, row, row < C::rows(a)};
    Item ring[Ahead];
#pragma unroll
    for (int step = 0; step < Ahead; ++step) fetch(ring[step], step);
    const auto channel = Epilogue::per_channel(a, place);
    // Unpacking takes about as long as reading, so memory is kept busy ahead of it, and into the next kernel.
    if (C::HasLevels) {
      for (int i = Ahead * C::Warps * 8 + threadIdx.x; i < C::Items * 8; i += C::Warps * 32)
        prefetch_to_l2(C::weights(a) + ((long long)blockIdx.x * C::Items * 8 + i) * 8);
    }
    wait_for_previous_kernel();
    if (C::rows(a) == 0) return;
    const auto pixel = Epilogue::per_pixel(a, place);
    if (C::StagesInput) stage_input();

#pragma unroll 1
    for (int first = 0; first < Steps; first += Ahead) {
#pragma unroll
      for (int i = 0; i < Ahead; ++i) {
        if (exists(first + i)) multiply(ring[i], first + i);
        if (Ahead < Steps) fetch(ring[i], first + i + Ahead);
      }
    }

    if constexpr (C::HasLevels) prefetch_with_grid(a.next_weights, a.next_bytes);
#pragma unroll
    for (int i = 0; ScalesSums && i < 8; ++i) sums[0][i % 4] += shuffle_xor(sums[0][i % 4], 1 + i / 4);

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
