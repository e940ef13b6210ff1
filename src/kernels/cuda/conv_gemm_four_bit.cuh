// Fills the weight tiles of conv_gemm.cuh from 4-bit weights. They pass through registers, where they are
// dequantised while the tensor cores work on an earlier K tile.
//
// A unit is 32 weights of one column: one 16-byte load, and four chunks of a tile.
#pragma once

#include "epilogue.cuh"
#include "four_bit.cuh"
#include "tensor_cores.cuh"

template <class C, int Threads>
struct FourBitTile {
  using Int4 = FourBit<C::Type>;
  static constexpr unsigned UnitsDeep = C::KTileChunks / 4;
  static constexpr int Units = UnitsDeep * C::TileColumns;
  static constexpr int Own = (Units + Threads - 1) / Threads;

  uint4 words[Own];
  unsigned scales[Own], zeros[Own];
  int first_word[Own], first_block[Own];

  // Eight neighbouring threads take eight columns, so that their stores fill all banks.
  static NNPASS_INLINE unsigned unit(int i) { return i * Threads + threadIdx.x % Threads; }
  static NNPASS_INLINE bool is_unit(int i) { return Units % Threads == 0 || unit(i) < Units; }
  static NNPASS_INLINE unsigned column_in_tile(int i) { return unit(i) / (8 * UnitsDeep) * 8 + unit(i) % 8; }
  static NNPASS_INLINE unsigned depth_in_tile(int i) { return unit(i) / 8 % UnitsDeep; }

  /// Columns past the last give results that are never stored.
  NNPASS_INLINE void find_columns(const typename C::Arguments& a, int column_tile) {
#pragma unroll
    for (int i = 0; i < Own; ++i) {
      const int channel = column_tile * C::TileColumns + C::channel_of_column(a, column_in_tile(i));
      const unsigned column = min(channel, C::Panels * 16 - 1);
      first_word[i] = (column / 16 * C::PackedKTiles * 16 + column % 16) * 4;
      first_block[i] = column / 16 * C::Blocks * 16 + column % 8 * 2 + column / 8 % 2;
    }
  }

  NNPASS_INLINE void fetch(const typename C::Arguments& a, int k_tile) {
#pragma unroll
    for (int i = 0; i < Own; ++i) {
      const unsigned depth = k_tile * UnitsDeep + depth_in_tile(i);
      const bool wanted = is_unit(i) && depth < C::PackedKTiles * 4;
      const unsigned block = first_block[i] + depth / C::ChunksInBlock * 16;
      words[i] = load_if<uint4>(wanted, C::weights(a, 0) + (first_word[i] + depth / 4 * 64 + depth % 4));
      scales[i] =
          load_if<unsigned short>(wanted, reinterpret_cast<const unsigned short*>(C::scales(a, 0)) + block);
      if constexpr (C::HasZeros)
        zeros[i] =
            load_if<unsigned short>(wanted, reinterpret_cast<const unsigned short*>(C::zeros(a, 0)) + block);
    }
  }

  NNPASS_INLINE void stage(uint4* tile) const {
#pragma unroll
    for (int i = 0; i < Own; ++i) {
      if (!is_unit(i)) break;
      const unsigned offsets = Int4::offsets_for(C::HasZeros ? twice(zeros[i], 0) : C::CommonZero * 0x10001u);
      const unsigned scale = twice(scales[i], 0);
#pragma unroll
      for (int chunk = 0; chunk < 4; ++chunk) {
        const auto pair = [&](int j) { return Int4::scaled(word_of(words[i], chunk), j, offsets, scale); };
        tile[(depth_in_tile(i) * 4 + chunk) * C::TileColumns + column_in_tile(i)] =
            make_uint4(pair(0), pair(1), pair(2), pair(3));
      }
    }
  }

  /// Prefetches the words and scales of the column tile into L2, divided among `count` blocks.
  static NNPASS_INLINE void prefetch(const typename C::Arguments& a, int column_tile, int share, int count) {
    const int first = column_tile * C::TileColumns / 16;
    const int panels = min((C::TileColumns + 15) / 16, C::Panels - first);
#pragma unroll 1
    for (int line = share * Threads + threadIdx.x; line < panels * C::PackedKTiles * 8;
         line += count * Threads) {
      prefetch_to_l2(C::weights(a, 0) + (first * C::PackedKTiles * 8 + line) * 8LL);
      if (line < panels * C::Blocks / 4) prefetch_to_l2(C::scales(a, 0) + first * C::Blocks * 2 + line * 8);
    }
  }
};

struct NoFourBitTile {};

template <class C, int Threads, bool HasInt4Weights>
struct FourBitTileOf {
  using Type = NoFourBitTile;
};
template <class C, int Threads>
struct FourBitTileOf<C, Threads, true> {
  using Type = FourBitTile<C, Threads>;
};
