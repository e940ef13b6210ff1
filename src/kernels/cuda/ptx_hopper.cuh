// The instructions of sm_90 (clusters, distributed shared memory, mbarriers, TMA bulk copies) and of sm_90a
// alone (wgmma).
#pragma once

#include "ptx.cuh"

// Clusters. Every thread of the cluster arrives, and then waits, before it arrives again.

NNPASS_INLINE int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/// Makes this thread's mbarrier initialisations visible to the cluster. It orders no other write.
NNPASS_INLINE void cluster_arrive() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
}
NNPASS_INLINE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// Stores to distributed shared memory, at `address` in block `rank`, and counts 16 bytes on that block's
/// `barrier`.
NNPASS_INLINE void store_distributed_shared(int rank, unsigned address, float4 value, unsigned barrier) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(barrier) : "r"(rank));
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
          address),
      "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(barrier)
      : "memory");
}

// mbarriers (8 bytes of shared memory each), and the copies that complete on them.

/// Makes this thread's writes to shared memory visible to wgmma and bulk copies, given a barrier after it.
NNPASS_INLINE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

NNPASS_INLINE void barrier_init(unsigned barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

NNPASS_INLINE void barrier_arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// Arrives, and makes the phase also wait for that many bytes of bulk copies.
NNPASS_INLINE void barrier_arrive_expecting(unsigned barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

/// Arrives once this thread's earlier copy_async calls have landed.
NNPASS_INLINE void barrier_arrive_after_copies(unsigned barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

/// Waits for the end of the phase with that parity. The first phase has parity 0.
NNPASS_INLINE void barrier_wait(unsigned barrier, int parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; "
      "}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

/// A one-dimensional TMA bulk copy. Both addresses and the size must be multiples of 16 bytes.
NNPASS_INLINE void copy_bulk(unsigned address, const void* from, int bytes, unsigned barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
          address),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

// wgmma: a warpgroup (four warps) asynchronously multiplies matrices that are in shared memory.

/// Describes an unswizzled matrix of 16-byte chunks, in which the rows of each chunk are contiguous.
NNPASS_INLINE unsigned long long matrix_descriptor(unsigned address, unsigned bytes_to_next_chunk) {
  constexpr unsigned long long kBytesToNextEightRows = 128;
  // In a cluster, the high bits of an address say which block it is.
  return ((address & 0x3ffff) >> 4 | bytes_to_next_chunk >> 4 << 16) | kBytesToNextEightRows >> 4 << 32;
}

/// Must come between any other access to the accumulators and a wgmma.
NNPASS_INLINE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
NNPASS_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
NNPASS_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving a use of `value` across the wgmma_begin or wgmma_wait beside it.
NNPASS_INLINE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
NNPASS_INLINE void pin(int& value) { asm volatile("" : "+r"(value)::"memory"); }
NNPASS_INLINE void pin(unsigned& value) { asm volatile("" : "+r"(value)::"memory"); }

/// Copies an accumulator in a way that ptxas cannot optimise. It would delay a plain move until the next
/// wgmma is running, and then have to serialise the wgmma instructions.
NNPASS_INLINE float opaque_copy(float value) {
  float copy;
  asm volatile("add.f32 %0, %1, 0f00000000;" : "=f"(copy) : "f"(value));
  return copy;
}
NNPASS_INLINE int opaque_copy(int value) {
  int copy;
  asm volatile("add.s32 %0, %1, %2;" : "=r"(copy) : "r"(value), "r"(threadIdx.z));
  return copy;
}

// An asm statement must name each register, so the lists for 8, 16, ... 256 columns are built up here.
// The descriptors come first, as outputs, so that their numbers are the same in all.
// clang-format off
#define NNPASS_FOUR(as, i) as(sum[i]), as(sum[i + 1]), as(sum[i + 2]), as(sum[i + 3])
#define NNPASS_NAMES_8 "%2,%3,%4,%5"
#define NNPASS_NAMES_16 NNPASS_NAMES_8 ",%6,%7,%8,%9"
#define NNPASS_NAMES_24 NNPASS_NAMES_16 ",%10,%11,%12,%13"
#define NNPASS_NAMES_32 NNPASS_NAMES_24 ",%14,%15,%16,%17"
#define NNPASS_NAMES_40 NNPASS_NAMES_32 ",%18,%19,%20,%21"
#define NNPASS_NAMES_48 NNPASS_NAMES_40 ",%22,%23,%24,%25"
#define NNPASS_NAMES_56 NNPASS_NAMES_48 ",%26,%27,%28,%29"
#define NNPASS_NAMES_64 NNPASS_NAMES_56 ",%30,%31,%32,%33"
#define NNPASS_NAMES_72 NNPASS_NAMES_64 ",%34,%35,%36,%37"
#define NNPASS_NAMES_80 NNPASS_NAMES_72 ",%38,%39,%40,%41"
#define NNPASS_NAMES_88 NNPASS_NAMES_80 ",%42,%43,%44,%45"
#define NNPASS_NAMES_96 NNPASS_NAMES_88 ",%46,%47,%48,%49"
#define NNPASS_NAMES_104 NNPASS_NAMES_96 ",%50,%51,%52,%53"
#define NNPASS_NAMES_112 NNPASS_NAMES_104 ",%54,%55,%56,%57"
#define NNPASS_NAMES_120 NNPASS_NAMES_112 ",%58,%59,%60,%61"
#define NNPASS_NAMES_128 NNPASS_NAMES_120 ",%62,%63,%64,%65"
#define NNPASS_NAMES_136 NNPASS_NAMES_128 ",%66,%67,%68,%69"
#define NNPASS_NAMES_144 NNPASS_NAMES_136 ",%70,%71,%72,%73"
#define NNPASS_NAMES_152 NNPASS_NAMES_144 ",%74,%75,%76,%77"
#define NNPASS_NAMES_160 NNPASS_NAMES_152 ",%78,%79,%80,%81"
#define NNPASS_NAMES_168 NNPASS_NAMES_160 ",%82,%83,%84,%85"
#define NNPASS_NAMES_176 NNPASS_NAMES_168 ",%86,%87,%88,%89"
#define NNPASS_NAMES_184 NNPASS_NAMES_176 ",%90,%91,%92,%93"
#define NNPASS_NAMES_192 NNPASS_NAMES_184 ",%94,%95,%96,%97"
#define NNPASS_NAMES_200 NNPASS_NAMES_192 ",%98,%99,%100,%101"
#define NNPASS_NAMES_208 NNPASS_NAMES_200 ",%102,%103,%104,%105"
#define NNPASS_NAMES_216 NNPASS_NAMES_208 ",%106,%107,%108,%109"
#define NNPASS_NAMES_224 NNPASS_NAMES_216 ",%110,%111,%112,%113"
#define NNPASS_NAMES_232 NNPASS_NAMES_224 ",%114,%115,%116,%117"
#define NNPASS_NAMES_240 NNPASS_NAMES_232 ",%118,%119,%120,%121"
#define NNPASS_NAMES_248 NNPASS_NAMES_240 ",%122,%123,%124,%125"
#define NNPASS_NAMES_256 NNPASS_NAMES_248 ",%126,%127,%128,%129"
#define NNPASS_SUMS_8(as) NNPASS_FOUR(as, 0)
#define NNPASS_SUMS_16(as) NNPASS_SUMS_8(as), NNPASS_FOUR(as, 4)
#define NNPASS_SUMS_24(as) NNPASS_SUMS_16(as), NNPASS_FOUR(as, 8)
#define NNPASS_SUMS_32(as) NNPASS_SUMS_24(as), NNPASS_FOUR(as, 12)
#define NNPASS_SUMS_40(as) NNPASS_SUMS_32(as), NNPASS_FOUR(as, 16)
#define NNPASS_SUMS_48(as) NNPASS_SUMS_40(as), NNPASS_FOUR(as, 20)
#define NNPASS_SUMS_56(as) NNPASS_SUMS_48(as), NNPASS_FOUR(as, 24)
#define NNPASS_SUMS_64(as) NNPASS_SUMS_56(as), NNPASS_FOUR(as, 28)
#define NNPASS_SUMS_72(as) NNPASS_SUMS_64(as), NNPASS_FOUR(as, 32)
#define NNPASS_SUMS_80(as) NNPASS_SUMS_72(as), NNPASS_FOUR(as, 36)
#define NNPASS_SUMS_88(as) NNPASS_SUMS_80(as), NNPASS_FOUR(as, 40)
#define NNPASS_SUMS_96(as) NNPASS_SUMS_88(as), NNPASS_FOUR(as, 44)
#define NNPASS_SUMS_104(as) NNPASS_SUMS_96(as), NNPASS_FOUR(as, 48)
#define NNPASS_SUMS_112(as) NNPASS_SUMS_104(as), NNPASS_FOUR(as, 52)
#define NNPASS_SUMS_120(as) NNPASS_SUMS_112(as), NNPASS_FOUR(as, 56)
#define NNPASS_SUMS_128(as) NNPASS_SUMS_120(as), NNPASS_FOUR(as, 60)
#define NNPASS_SUMS_136(as) NNPASS_SUMS_128(as), NNPASS_FOUR(as, 64)
#define NNPASS_SUMS_144(as) NNPASS_SUMS_136(as), NNPASS_FOUR(as, 68)
#define NNPASS_SUMS_152(as) NNPASS_SUMS_144(as), NNPASS_FOUR(as, 72)
#define NNPASS_SUMS_160(as) NNPASS_SUMS_152(as), NNPASS_FOUR(as, 76)
#define NNPASS_SUMS_168(as) NNPASS_SUMS_160(as), NNPASS_FOUR(as, 80)
#define NNPASS_SUMS_176(as) NNPASS_SUMS_168(as), NNPASS_FOUR(as, 84)
#define NNPASS_SUMS_184(as) NNPASS_SUMS_176(as), NNPASS_FOUR(as, 88)
#define NNPASS_SUMS_192(as) NNPASS_SUMS_184(as), NNPASS_FOUR(as, 92)
#define NNPASS_SUMS_200(as) NNPASS_SUMS_192(as), NNPASS_FOUR(as, 96)
#define NNPASS_SUMS_208(as) NNPASS_SUMS_200(as), NNPASS_FOUR(as, 100)
#define NNPASS_SUMS_216(as) NNPASS_SUMS_208(as), NNPASS_FOUR(as, 104)
#define NNPASS_SUMS_224(as) NNPASS_SUMS_216(as), NNPASS_FOUR(as, 108)
#define NNPASS_SUMS_232(as) NNPASS_SUMS_224(as), NNPASS_FOUR(as, 112)
#define NNPASS_SUMS_240(as) NNPASS_SUMS_232(as), NNPASS_FOUR(as, 116)
#define NNPASS_SUMS_248(as) NNPASS_SUMS_240(as), NNPASS_FOUR(as, 120)
#define NNPASS_SUMS_256(as) NNPASS_SUMS_248(as), NNPASS_FOUR(as, 124)

#define NNPASS_WGMMA_AS(n, rest, flags) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n rest " {" NNPASS_NAMES_##n "}, %0, %1, 1, 1, 1" flags ";" \
               : "+l"(a), "+l"(b), NNPASS_SUMS_##n("+f"))
#define NNPASS_WGMMA(n)                                                                     \
  if constexpr (Columns == n) {                                                             \
    if constexpr (E == Element::f16) NNPASS_WGMMA_AS(n, "k16.f32.f16.f16", ", 0, 0");       \
    if constexpr (E == Element::bf16) NNPASS_WGMMA_AS(n, "k16.f32.bf16.bf16", ", 0, 0");    \
    if constexpr (E == Element::tf32) NNPASS_WGMMA_AS(n, "k8.f32.tf32.tf32", "");           \
  }

/// sum[0..Columns/2) += a * transposed b, with M = 64 and two chunks along K. Each warp has 16 of the rows,
/// in the accumulator layout of `mma` for every 8 columns.
template <Element E, int Columns>
NNPASS_INLINE void wgmma(float* sum, unsigned long long a, unsigned long long b) {
  static_assert(Columns % 8 == 0 && 8 <= Columns && Columns <= 256);
  NNPASS_WGMMA(8) NNPASS_WGMMA(16) NNPASS_WGMMA(24) NNPASS_WGMMA(32)
  NNPASS_WGMMA(40) NNPASS_WGMMA(48) NNPASS_WGMMA(56) NNPASS_WGMMA(64)
  NNPASS_WGMMA(72) NNPASS_WGMMA(80) NNPASS_WGMMA(88) NNPASS_WGMMA(96)
  NNPASS_WGMMA(104) NNPASS_WGMMA(112) NNPASS_WGMMA(120) NNPASS_WGMMA(128)
  NNPASS_WGMMA(136) NNPASS_WGMMA(144) NNPASS_WGMMA(152) NNPASS_WGMMA(160)
  NNPASS_WGMMA(168) NNPASS_WGMMA(176) NNPASS_WGMMA(184) NNPASS_WGMMA(192)
  NNPASS_WGMMA(200) NNPASS_WGMMA(208) NNPASS_WGMMA(216) NNPASS_WGMMA(224)
  NNPASS_WGMMA(232) NNPASS_WGMMA(240) NNPASS_WGMMA(248) NNPASS_WGMMA(256)
}

#define NNPASS_WGMMA_INT8_AS(n, type) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k32.s32." type ".s8 {" NNPASS_NAMES_##n "}, %0, %1, 1;" \
               : "+l"(a), "+l"(b), NNPASS_SUMS_##n("+r"))
#define NNPASS_WGMMA_INT8(n)                                                      \
  if constexpr (Columns == n && E == Element::i8) NNPASS_WGMMA_INT8_AS(n, "s8"); \
  if constexpr (Columns == n && E == Element::u8) NNPASS_WGMMA_INT8_AS(n, "u8");

template <Element E, int Columns>
NNPASS_INLINE void wgmma(int* sum, unsigned long long a, unsigned long long b) {
  static_assert(Columns % (Columns < 32 ? 8 : 16) == 0 && 8 <= Columns && Columns <= 256);
  NNPASS_WGMMA_INT8(8) NNPASS_WGMMA_INT8(16) NNPASS_WGMMA_INT8(24) NNPASS_WGMMA_INT8(32)
  NNPASS_WGMMA_INT8(48) NNPASS_WGMMA_INT8(64) NNPASS_WGMMA_INT8(80) NNPASS_WGMMA_INT8(96)
  NNPASS_WGMMA_INT8(112) NNPASS_WGMMA_INT8(128) NNPASS_WGMMA_INT8(144) NNPASS_WGMMA_INT8(160)
  NNPASS_WGMMA_INT8(176) NNPASS_WGMMA_INT8(192) NNPASS_WGMMA_INT8(208) NNPASS_WGMMA_INT8(224)
  NNPASS_WGMMA_INT8(240) NNPASS_WGMMA_INT8(256)
}

#define NNPASS_WGMMA_FROM_AS(n, type, more_of_a)                                                           \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" NNPASS_NAMES_##n "}, " \
               "{%1," more_of_a "}, %0, 1, 1, 1, 1;"                                                       \
               : "+l"(b), "+r"(a[0]), NNPASS_SUMS_##n("+f") : "r"(a[1]), "r"(a[2]), "r"(a[3]))
#define NNPASS_WGMMA_FROM(n, more_of_a)                                                      \
  if constexpr (Columns == n && E == Element::f16) NNPASS_WGMMA_FROM_AS(n, "f16", more_of_a); \
  if constexpr (Columns == n && E == Element::bf16) NNPASS_WGMMA_FROM_AS(n, "bf16", more_of_a);

/// sum += a * b for 16-bit floats, with each warp's A fragment in registers, as `mma` takes it. The rows of b
/// run along K, and each of its chunks is eight columns. It starts `offset` times 16 bytes after `address`.
///
/// `a` must not be used afterwards: CUDA 13.0's ptxas reuses its registers even if a loop comes back to it.
template <Element E, int Columns>
NNPASS_INLINE void wgmma_from_registers(float* sum, unsigned (&a)[4], unsigned address, unsigned bytes_to_next_chunk,
                                        unsigned offset = 0) {
  static_assert(Columns % 16 == 0 && Columns <= 64);
  // For a transposed operand, the descriptor's two strides are swapped.
  unsigned long long b = (unsigned(matrix_descriptor(address, 128)) + offset) | (unsigned long long)(bytes_to_next_chunk >> 4) << 32;
  NNPASS_WGMMA_FROM(16, "%10,%11,%12") NNPASS_WGMMA_FROM(32, "%18,%19,%20")
  NNPASS_WGMMA_FROM(48, "%26,%27,%28") NNPASS_WGMMA_FROM(64, "%34,%35,%36")
}

#define NNPASS_WGMMA_OF_PARTS(n, of_a)                                                                      \
  if constexpr (Columns == n)                                                                               \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %1, 0; wgmma.mma_async.sync.aligned.m64n" #n         \
                 "k16.f32.bf16.bf16 {" NNPASS_NAMES_##n "}, {" of_a "}, %0, adds, 1, 1, 0; }"               \
                 : "+l"(b), "+r"(adds), NNPASS_SUMS_##n("+f") : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));

/// Like `wgmma` for bfloat16, with each warp's A fragment in registers. If `adds` is 0, it overwrites the sums.
template <int Columns>
NNPASS_INLINE void wgmma_of_parts(float* sum, const unsigned (&a)[4], unsigned long long b, int adds) {
  static_assert(Columns % (Columns <= 32 ? 8 : Columns <= 64 ? 16 : 32) == 0 && Columns <= 128);
  NNPASS_WGMMA_OF_PARTS(8, "%6,%7,%8,%9") NNPASS_WGMMA_OF_PARTS(16, "%10,%11,%12,%13")
  NNPASS_WGMMA_OF_PARTS(24, "%14,%15,%16,%17") NNPASS_WGMMA_OF_PARTS(32, "%18,%19,%20,%21")
  NNPASS_WGMMA_OF_PARTS(48, "%26,%27,%28,%29") NNPASS_WGMMA_OF_PARTS(64, "%34,%35,%36,%37")
  NNPASS_WGMMA_OF_PARTS(96, "%50,%51,%52,%53") NNPASS_WGMMA_OF_PARTS(128, "%66,%67,%68,%69")
}
// clang-format on
