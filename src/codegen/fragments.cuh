// The kernel language's fragments, on tensor cores: a warp multiplies 16 x 16 tiles with 32 bytes along K.
// It uses ldmatrix, which needs rows aligned to 16 bytes. wmma.load needs 32, which an odd pitch lacks.
#pragma once

#include "ptx.cuh"

namespace fragments {

/// 16 lines of a factor, as mma_layout.h describes them.
struct Factor {
  unsigned word[4];
};

/// Two of mma's 16 x 8 results, side by side. `Sum` is float or int.
template <class Sum>
struct Accumulator {
  Sum sum[8];
};

// `first` points into shared memory. It and `pitch`, which is in bytes, are multiples of 16.

/// Each line is contiguous.
NNPASS_INLINE void load_lines(Factor& to, const void* first, int pitch) {
  const int lane = threadIdx.x % 32;
  load_matrices(to.word, shared_address(first) + lane % 16 * pitch + lane / 16 * 16);
}

/// The 16 elements at each K are contiguous.
template <Element E>
NNPASS_INLINE void load_across_lines(Factor& to, const void* first, int pitch) {
  const int lane = threadIdx.x % 32;
  if constexpr (E != Element::i8) {
    const int k = lane / 16 * 8 + lane % 8;
    load_transposed_matrices(to.word, shared_address(first) + k * pitch + lane / 8 % 2 * 16);
  } else {
    // ldmatrix transposes only 16-bit elements.
    const unsigned char* own = static_cast<const unsigned char*>(first) + lane % 4 * 4 * pitch + lane / 4;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const unsigned char* at = own + i / 2 * 16 * pitch + i % 2 * 8;
      to.word[i] = at[0] | at[pitch] << 8 | at[2 * pitch] << 16 | unsigned(at[3 * pitch]) << 24;
    }
  }
}

/// Stores an accumulator, or loads it.
template <bool Stores, bool ColumnMajor, class Sum>
NNPASS_INLINE void move(Accumulator<Sum>& tile, void* first, int pitch) {
  struct alignas(8) Pair {
    Sum left, right;
  };
  const int lane = threadIdx.x % 32;
  const auto at = [&](int line, int element) {
    return reinterpret_cast<Sum*>(static_cast<unsigned char*>(first) + line * pitch) + element;
  };
#pragma unroll
  for (int i = 0; i < 8; i += 2) {
    const int row = lane / 4 + i / 2 % 2 * 8;
    const int column = i / 4 * 8 + lane % 4 * 2;
    Sum* const sum = tile.sum + i;
    if constexpr (Stores && ColumnMajor) {
      *at(column, row) = sum[0], *at(column + 1, row) = sum[1];
    } else if constexpr (Stores) {
      *reinterpret_cast<Pair*>(at(row, column)) = {sum[0], sum[1]};
    } else {
      sum[0] = ColumnMajor ? *at(column, row) : *at(row, column);
      sum[1] = ColumnMajor ? *at(column + 1, row) : *at(row, column + 1);
    }
  }
}

/// With the smaller instructions that are all that sm_75 has. Later architectures run them too.
NNPASS_INLINE void multiply_as_turing(Accumulator<float>& c, const Factor& a, const Factor& b) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
    mma_m16n8k8(c.sum + i % 2 * 4, a.word[i / 2 * 2], a.word[i / 2 * 2 + 1], b.word[i]);
}

NNPASS_INLINE void multiply_as_turing(Accumulator<int>& c, const Factor& a, const Factor& b) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = i % 2, column = i / 2 % 2, k = i / 4;
    mma_m8n8k16(c.sum + column * 4 + row * 2, a.word[k * 2 + row], b.word[k * 2 + column]);
  }
}

/// c += a * b
template <Element E, class Sum>
NNPASS_INLINE void multiply(Accumulator<Sum>& c, const Factor& a, const Factor& b) {
#if __CUDA_ARCH__ >= 800
  mma<E>(c.sum, a.word, b.word[0], b.word[2]);
  mma<E>(c.sum + 4, a.word, b.word[1], b.word[3]);
#else
  multiply_as_turing(c, a, b);
#endif
}

}  // namespace fragments
