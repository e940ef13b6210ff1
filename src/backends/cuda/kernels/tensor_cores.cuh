// One interface to mma.sync and wgmma, so that a kernel is written once for both.
//
// A matrix in shared memory is a series of chunks, each 16 bytes deep, with a chunk's rows end to end.
// Eight rows are then 128 consecutive bytes wherever they start, which both instructions read without
// bank conflicts. So a convolution's next tap is the same tile, 16 bytes further on.
#pragma once

#include "ptx.cuh"
#if __CUDA_ARCH__ >= 900
#include "ptx_hopper.cuh"
#endif

constexpr int kChunkBytes = 16;

/// Where a chunk of the input is. One that is not wanted is padding, and reads as zeros.
struct Chunk {
  const void* from;
  bool wanted;
};

struct Matrix {
  unsigned start;
  unsigned bytes_to_next_chunk;
  /// In 16 bytes. It is kept apart so that a descriptor costs one addition.
  unsigned offset = 0;

  NNPASS_INLINE Matrix from(int chunk, int row) const {
    return {start, bytes_to_next_chunk, offset + chunk * (bytes_to_next_chunk / kChunkBytes) + row};
  }
  NNPASS_INLINE unsigned address() const { return start + offset * kChunkBytes; }
};

template <bool IsOfBytes>
struct SumOf {
  using Type = float;
};
template <>
struct SumOf<true> {
  using Type = int;
};

template <Element E, bool UsesWgmma>
struct TensorCores;

template <Element E>
struct TensorCores<E, false> {
  using Sum = typename SumOf<E == Element::i8 || E == Element::u8>::Type;
  /// Warps that multiply together. Their tile has 16 rows for each.
  static constexpr int Warps = 1;

  /// sums += a * transposed b, two chunks deep, for `Tiles` tiles of rows.
  template <int Tiles, int Columns>
  static NNPASS_INLINE void multiply(Sum* sums, Matrix a, Matrix b) {
    const int lane = threadIdx.x % 32;
    unsigned rows[Tiles][4];
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile)
      load_matrices(rows[tile], a.from(lane / 16, tile * 16 + lane % 16).address());
#pragma unroll
    for (int column = 0; column < Columns; column += 16) {
      const bool has_second = column + 8 < Columns;
      unsigned columns[4];
      load_matrices(columns,
                    b.from(lane / 8 % 2, column + (has_second ? lane / 16 * 8 : 0) + lane % 8).address());
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile) {
        Sum* sum = sums + (tile * Columns + column) / 2;
        mma<E>(sum, rows[tile], columns[0], columns[1]);
        if (has_second) mma<E>(sum + 4, rows[tile], columns[2], columns[3]);
      }
    }
  }

  static NNPASS_INLINE void publish_copies() {}
  template <int Count>
  static NNPASS_INLINE void begin(Sum (&)[Count]) {}
  static NNPASS_INLINE void commit() {}
  static NNPASS_INLINE Sum copy(Sum sum) { return sum; }
  template <int Pending, int Count>
  static NNPASS_INLINE void wait(Sum (&)[Count]) {}
};

/// Copies weights to shared memory, with all the block's threads. They land with the next group of copies.
template <bool UsesBulkCopies, int Threads, int Slots>
struct WeightCopies {
  NNPASS_INLINE WeightCopies(unsigned, int) {}

  template <int Bytes>
  NNPASS_INLINE void start(int, unsigned address, const uint4* from) const {
    constexpr int kChunks = Bytes / kChunkBytes;
#pragma unroll 8
    for (int first = 0; first < kChunks; first += Threads) {
      const int i = first + threadIdx.x;
      if (kChunks % Threads == 0 || i < kChunks) copy_async(address + i * kChunkBytes, from + i);
    }
  }

  NNPASS_INLINE void wait(int, int) const {}
};

#if __CUDA_ARCH__ >= 900

template <Element E>
struct TensorCores<E, true> {
  using Sum = typename TensorCores<E, false>::Sum;
  static constexpr int Warps = 4;

  template <int Tiles, int Columns>
  static NNPASS_INLINE void multiply(Sum* sums, Matrix a, Matrix b) {
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile) {
      wgmma<E, Columns>(sums + tile * Columns / 2, descriptor(a.from(0, tile * 64)), descriptor(b));
    }
  }

  /// Between a thread's wait for its copies and the barrier that tells the others.
  static NNPASS_INLINE void publish_copies() { fence_async_proxy(); }

  template <int Count>
  static NNPASS_INLINE void begin(Sum (&sums)[Count]) {
    pin_all(sums);
    wgmma_begin();
  }

  static NNPASS_INLINE void commit() { wgmma_commit(); }
  static NNPASS_INLINE Sum copy(Sum sum) { return opaque_copy(sum); }

  template <int Pending, int Count>
  static NNPASS_INLINE void wait(Sum (&sums)[Count]) {
    wgmma_wait<Pending>();
    pin_all(sums);
  }

 private:
  static NNPASS_INLINE unsigned long long descriptor(Matrix matrix) {
    const unsigned long long first = matrix_descriptor(matrix.start, matrix.bytes_to_next_chunk);
    return first >> 32 << 32 | (unsigned(first) + matrix.offset);
  }

  template <int Count>
  static NNPASS_INLINE void pin_all(Sum (&sums)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; ++i) pin(sums[i]);
  }
};

/// With the copy engine, and 8 bytes of shared memory for each slot. A __syncthreads must come between
/// making it and the first wait. With two `arrivals`, each filling of a slot also calls `also_expect`.
template <int Threads, int Slots>
struct WeightCopies<true, Threads, Slots> {
  unsigned barriers;

  NNPASS_INLINE WeightCopies(unsigned address, int arrivals) : barriers(address) {
    if (threadIdx.x != 0) return;
#pragma unroll
    for (int slot = 0; slot < Slots; ++slot) barrier_init(barriers + slot * 8, arrivals);
    fence_async_proxy();
  }

  template <int Bytes>
  NNPASS_INLINE void start(int slot, unsigned address, const uint4* from) const {
    if (threadIdx.x != 0) return;
    barrier_arrive_expecting(barriers + slot * 8, Bytes);
    copy_bulk(address, from, Bytes, barriers + slot * 8);
  }

  NNPASS_INLINE void also_expect(int slot, int bytes) const {
    barrier_arrive_expecting(barriers + slot * 8, bytes);
  }
  NNPASS_INLINE void also_copy(int slot, unsigned address, const void* from, int bytes) const {
    copy_bulk(address, from, bytes, barriers + slot * 8);
  }

  /// `use` counts the copies into that slot.
  NNPASS_INLINE void wait(int slot, int use) const { barrier_wait(barriers + slot * 8, use & 1); }
};

#endif

/// Each block of a grid of one dimension asks for its share of the bytes to be brought into L2.
NNPASS_INLINE void prefetch_with_grid(const char* start, int bytes) {
  constexpr long long kLineBytes = 128;
  const long long first = (long long)blockIdx.x * blockDim.x + threadIdx.x;
#pragma unroll 1
  for (long long i = first * kLineBytes; i < bytes; i += kLineBytes * gridDim.x * blockDim.x)
    prefetch_to_l2(start + i);
}

/// The thread's warp, in a form that the compiler knows to be the same in all its lanes.
NNPASS_INLINE int warp_number() { return shuffle(int(threadIdx.x / 32), 0); }
