// Stands in for the library's ptx_hopper.cuh, which says what each function does.
#pragma once

#include "ptx.cuh"

#if __CUDA_ARCH__ >= 900

NNPASS_INSTRUCTION int cluster_rank() { return NNPASS_MACHINE.cluster_rank(); }
NNPASS_INSTRUCTION void cluster_arrive() { NNPASS_MACHINE.cluster_arrive(); }
NNPASS_INSTRUCTION void cluster_wait() { NNPASS_MACHINE.cluster_wait(); }

NNPASS_INSTRUCTION void store_distributed_shared(int rank, unsigned address, float4 value, unsigned barrier) {
  NNPASS_MACHINE.store_distributed_shared(rank, address, &value, barrier);
}

NNPASS_INSTRUCTION void fence_async_proxy() { NNPASS_MACHINE.fence_async_proxy(); }
NNPASS_INSTRUCTION void barrier_init(unsigned barrier, int arrivals) {
  NNPASS_MACHINE.barrier_init(barrier, arrivals);
}
NNPASS_INSTRUCTION void barrier_arrive(unsigned barrier) { NNPASS_MACHINE.barrier_arrive(barrier, 0); }
NNPASS_INSTRUCTION void barrier_arrive_expecting(unsigned barrier, int bytes) {
  NNPASS_MACHINE.barrier_arrive(barrier, bytes);
}
NNPASS_INSTRUCTION void barrier_arrive_after_copies(unsigned barrier) {
  NNPASS_MACHINE.barrier_arrive_after_copies(barrier);
}
NNPASS_INSTRUCTION void barrier_wait(unsigned barrier, int parity) {
  NNPASS_MACHINE.barrier_wait(barrier, parity);
}
NNPASS_INSTRUCTION void copy_bulk(unsigned address, const void* from, int bytes, unsigned barrier) {
  NNPASS_MACHINE.copy_bulk(address, from, bytes, barrier);
}

inline unsigned long long matrix_descriptor(unsigned address, unsigned bytes_to_next_chunk) {
  constexpr unsigned long long kBytesToNextEightRows = 128;
  return (address >> 4 | bytes_to_next_chunk >> 4 << 16) | kBytesToNextEightRows >> 4 << 32;
}

NNPASS_INSTRUCTION void wgmma_begin() { NNPASS_MACHINE.wgmma_begin(); }
NNPASS_INSTRUCTION void wgmma_commit() { NNPASS_MACHINE.wgmma_commit(); }
template <int Pending>
NNPASS_INSTRUCTION void wgmma_wait() {
  NNPASS_MACHINE.wgmma_wait(Pending);
}
template <class Sum>
void pin(Sum& value) {
  asm volatile("" : "+m"(value));
}
template <class Sum>
Sum opaque_copy(Sum value) {
  return value;
}

template <Element E, int Columns>
NNPASS_INSTRUCTION void wgmma(void* sum, unsigned long long a, unsigned long long b) {
  static_assert(Columns % (E >= Element::i8 && Columns > 32 ? 16 : 8) == 0 && 8 <= Columns && Columns <= 256);
  NNPASS_MACHINE.wgmma(::nnpass::simulator::MatrixElement(E), Columns, sum, a, b);
}

/// Done at once, so a missing fence or wait goes unnoticed.
template <Element E, int Columns>
void wgmma_from_registers(float* sum, unsigned (&a)[4], unsigned address, unsigned bytes_to_next_chunk,
                          unsigned offset = 0) {
  const int lane = threadIdx.x % 32;
  address += offset * 16;
  for (int column = 0; column < Columns; column += 16) {
    unsigned b[4];
    load_transposed_matrices(b, address + (column / 8 + lane / 16) * bytes_to_next_chunk + lane % 16 * 16);
    mma<E>(sum + column / 2, a, b[0], b[1]);
    mma<E>(sum + column / 2 + 4, a, b[2], b[3]);
  }
}

/// Done at once too.
template <int Columns>
void wgmma_of_parts(float* sum, const unsigned (&a)[4], unsigned long long b, int adds) {
  const unsigned lane = threadIdx.x % 32;
  const unsigned first = ((b & 0x3fff) + (b >> 16 & 0x3fff) * (lane / 8 % 2) + lane % 8) * 16;
  for (int i = 0; adds == 0 && i < Columns / 2; ++i) sum[i] = 0;
  for (int column = 0; column < Columns; column += 8) {
    unsigned words[4];
    load_matrices(words, first + column * 16);
    mma<Element::bf16>(sum + column / 2, a, words[0], words[1]);
  }
}

#endif
