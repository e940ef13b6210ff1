// One interface to mma.sync and wgmma, so that a kernel is written once for both.
//
// A shared-memory tile is unswizzled. It is a series of chunks, each 16 bytes along K, and all rows of one
// chunk are contiguous. Any eight consecutive rows are then 128 consecutive bytes, which ldmatrix and wgmma
// read without bank conflicts. A convolution's next tap can therefore use the same tile at an offset of 16
// bytes.
#pragma once

#include "ptx.cuh"
#if __CUDA_ARCH__ >= 900
#include "ptx_hopper.cuh"
#endif

constexpr int kChunkBytes = 16;

/// The global address of one chunk of input. If `wanted` is false, the chunk is padding and reads as zeros.
struct Chunk {
  const void* from;
  bool wanted;
  int bytes = kChunkBytes;  ///< What lies beyond these reads as zeros too.
};

struct Matrix {
  unsigned start;
  unsigned bytes_to_next_chunk;
  /// In units of 16 bytes. It is separate from `start` so that updating a wgmma descriptor costs one
  /// addition.
  unsigned offset = 0;

  NNPASS_INLINE Matrix from(int chunk, int row) const {
    return {start, bytes_to_next_chunk, offset + chunk * (bytes_to_next_chunk / kChunkBytes) + row};
  }
  NNPASS_INLINE unsigned address() const { return start + offset * kChunkBytes; }
};

template <bool IsInt8>
struct AccumulatorOf {
  using Type = float;
};
template <>
struct AccumulatorOf<true> {
  using Type = int;
};

template <Element E, bool UsesWgmma>
struct TensorCores;

template <Element E>
struct TensorCores<E, false> {
  using Accumulator = typename AccumulatorOf<E == Element::i8 || E == Element::u8>::Type;
  /// The warps that execute one MMA together. Each has 16 of its rows.
  static constexpr int Warps = 1;

  /// acc += a * transposed b, over two chunks of K, for `Tiles` tiles of rows.
  template <int Tiles, int Columns>
  static NNPASS_INLINE void multiply(Accumulator* acc, Matrix a, Matrix b) {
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
        Accumulator* sum = acc + (tile * Columns + column) / 2;
        mma<E>(sum, rows[tile], columns[0], columns[1]);
        if (has_second) mma<E>(sum + 4, rows[tile], columns[2], columns[3]);
      }
    }
  }

  static NNPASS_INLINE void fence_copies() {}
  template <int Count>
  static NNPASS_INLINE void begin(Accumulator (&)[Count]) {}
  static NNPASS_INLINE void commit() {}
  static NNPASS_INLINE Accumulator copy(Accumulator sum) { return sum; }
  template <int Pending, int Count>
  static NNPASS_INLINE void wait(Accumulator (&)[Count]) {}
};

/// Copies weights to shared memory with cp.async, using all the block's threads. The copies join the next
/// commit group.
template <bool UsesBulkCopies, int Threads, int Stages>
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
  using Accumulator = typename TensorCores<E, false>::Accumulator;
  static constexpr int Warps = 4;

  template <int Tiles, int Columns>
  static NNPASS_INLINE void multiply(Accumulator* acc, Matrix a, Matrix b) {
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile) {
      wgmma<E, Columns>(acc + tile * Columns / 2, descriptor(a.from(0, tile * 64)), descriptor(b));
    }
  }

  /// Makes cp.async's writes visible to wgmma. Call it between the wait for the copies and the barrier.
  static NNPASS_INLINE void fence_copies() { fence_async_proxy(); }

  template <int Count>
  static NNPASS_INLINE void begin(Accumulator (&acc)[Count]) {
    pin_all(acc);
    wgmma_begin();
  }

  static NNPASS_INLINE void commit() { wgmma_commit(); }
  static NNPASS_INLINE Accumulator copy(Accumulator sum) { return opaque_copy(sum); }

  template <int Pending, int Count>
  static NNPASS_INLINE void wait(Accumulator (&acc)[Count]) {
    wgmma_wait<Pending>();
    pin_all(acc);
  }

  static NNPASS_INLINE unsigned long long descriptor(Matrix matrix) {
    const unsigned long long first = matrix_descriptor(matrix.start, matrix.bytes_to_next_chunk);
    return first >> 32 << 32 | (unsigned(first) + matrix.offset);
  }

 private:
  template <int Count>
  static NNPASS_INLINE void pin_all(Accumulator (&acc)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; ++i) pin(acc[i]);
  }
};

/// Copies weights with TMA bulk copies, and one 8-byte mbarrier for each stage. A __syncthreads must come
/// between the constructor and the first wait. If `arrivals` is 2, each fill of a stage must also call
/// `also_expect`.
template <int Threads, int Stages>
struct WeightCopies<true, Threads, Stages> {
  unsigned barriers;

  NNPASS_INLINE WeightCopies(unsigned address, int arrivals) : barriers(address) {
    if (threadIdx.x != 0) return;
#pragma unroll
    for (int stage = 0; stage < Stages; ++stage) barrier_init(barriers + stage * 8, arrivals);
    fence_async_proxy();
  }

  template <int Bytes>
  NNPASS_INLINE void start(int stage, unsigned address, const uint4* from) const {
    if (threadIdx.x != 0) return;
    barrier_arrive_expecting(barriers + stage * 8, Bytes);
    copy_bulk(address, from, Bytes, barriers + stage * 8);
  }

  NNPASS_INLINE void also_expect(int stage, int bytes) const {
    barrier_arrive_expecting(barriers + stage * 8, bytes);
  }
  NNPASS_INLINE void also_copy(int stage, unsigned address, const void* from, int bytes) const {
    copy_bulk(address, from, bytes, barriers + stage * 8);
  }

  /// `use` is how many times this stage was filled before, which gives the mbarrier's phase.
  NNPASS_INLINE void wait(int stage, int use) const { barrier_wait(barriers + stage * 8, use & 1); }
};

#endif

/// Prefetches a range into L2, divided among all threads of a one-dimensional grid.
NNPASS_INLINE void prefetch_with_grid(const char* start, int bytes) {
  constexpr long long kLineBytes = 128;
  const long long first = (long long)blockIdx.x * blockDim.x + threadIdx.x;
#pragma unroll 1
  for (long long i = first * kLineBytes; i < bytes; i += kLineBytes * gridDim.x * blockDim.x)
    prefetch_to_l2(start + i);
}

/// The thread's warp index, in a form that the compiler knows to be warp-uniform.
NNPASS_INLINE int warp_number() { return shuffle(int(threadIdx.x / 32), 0); }
