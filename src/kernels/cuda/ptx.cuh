// The instructions that CUDA C++ has no spelling for. All inline PTX is here or in ptx_hopper.cuh, so
// kernels need none of NVIDIA's headers, and the tests can run them on a CPU by replacing these two files.
#pragma once

#define NNPASS_INLINE __device__ __forceinline__

// 16-bit floats, as their bits. A pair has its first member in the low half.

NNPASS_INLINE float f16_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

NNPASS_INLINE unsigned short float_to_f16(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

NNPASS_INLINE float bf16_to_float(unsigned short bits) { return __uint_as_float(unsigned(bits) << 16); }

NNPASS_INLINE unsigned short float_to_bf16(float value) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

/// Member 0 or 1 of a pair.
NNPASS_INLINE float f16_of_pair(unsigned pair, int member) {
  unsigned short low, high;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(pair));
  return f16_to_float(member == 0 ? low : high);
}

NNPASS_INLINE float bf16_of_pair(unsigned pair, int member) {
  return __uint_as_float(member == 0 ? pair << 16 : pair & 0xffff0000);
}

NNPASS_INLINE unsigned f16_pair(float first, float second) {
#if __CUDA_ARCH__ >= 800
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
#else
  return float_to_f16(first) | unsigned(float_to_f16(second)) << 16;
#endif
}

NNPASS_INLINE unsigned bf16_pair(float first, float second) {
#if __CUDA_ARCH__ >= 800
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
#else
  return float_to_bf16(first) | unsigned(float_to_bf16(second)) << 16;
#endif
}

/// The tensor cores' operand type. For an int8 GEMM it is the input's type; the weights are int8, and the
/// accumulators int32.
enum class Element { f16, bf16, tf32, i8, u8 };

/// a * b + c, for each member of pairs of 16-bit floats.
template <Element E>
NNPASS_INLINE unsigned fma_of_pairs(unsigned a, unsigned b, unsigned c) {
  if constexpr (E == Element::f16) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  if constexpr (E == Element::bf16) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// These return NaN if either argument is NaN.

NNPASS_INLINE float min_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || a < b ? a : b;
#endif
}

NNPASS_INLINE float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || a > b ? a : b;
#endif
}

/// Within two units in the last place, and without the branch of an exact division.
NNPASS_INLINE float quick_divide(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

/// Within two units in the last place. Subnormal results are flushed to zero.
NNPASS_INLINE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Floats rounded to even and saturated to bytes. NaN gives 0.

#define NNPASS_TWO_BYTES(type)                                                                       \
  asm("{ .reg .s32 low, high; cvt.rni.s32.f32 low, %1; cvt.rni.s32.f32 high, %2; cvt.pack.sat." type \
      ".s32.b32 %0, high, low, %0; }"                                                                \
      : "+r"(above)                                                                                  \
      : "f"(first), "f"(second))

/// Packs the two bytes into the low half of the result, and the low half of `above` into its high half. From
/// sm_86 on, this is one instruction.
template <bool IsSigned>
NNPASS_INLINE unsigned two_bytes(float first, float second, unsigned above) {
#if __CUDA_ARCH__ >= 720
  if constexpr (IsSigned) NNPASS_TWO_BYTES("s8");
  if constexpr (!IsSigned) NNPASS_TWO_BYTES("u8");
  return above;
#else
  const auto byte = [](float x) {
    return unsigned(min(max(__float2int_rn(x), IsSigned ? -128 : 0), IsSigned ? 127 : 255)) & 0xff;
  };
  return above << 16 | byte(second) << 8 | byte(first);
#endif
}

/// (a & mask) | more, as one instruction.
NNPASS_INLINE unsigned and_then_or(unsigned a, unsigned mask, unsigned more) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(a) : "r"(mask), "r"(more));
  return a;
}

// Programmatic dependent launch (Dispatch::starts_early). Before sm_90 these do nothing.

/// Lets the next kernel launch and run as far as its `wait_for_previous_kernel`.
NNPASS_INLINE void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Until it has called this, a kernel may read only constants. Every block must call it, so that a kernel's
/// completion implies that all earlier kernels are complete.
NNPASS_INLINE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// `sum` plus the products of the four signed bytes of two words.
NNPASS_INLINE unsigned add_dot_product(unsigned left, unsigned right, unsigned sum) {
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(left), "r"(right));
  return sum;
}

// Threads. All 32 lanes take part in a shuffle.

template <class T>
NNPASS_INLINE T shuffle(T value, int from_lane) {
  return __shfl_sync(~0U, value, from_lane);
}

template <class T>
NNPASS_INLINE T shuffle_xor(T value, int lane_mask) {
  return __shfl_xor_sync(~0U, value, lane_mask);
}

/// A named barrier for `threads` threads, in whole warps. __syncthreads uses number 0.
NNPASS_INLINE void named_barrier_sync(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

// Memory. An `address` is a byte address in shared memory.

NNPASS_INLINE unsigned char* dynamic_shared() {
  extern __shared__ __align__(128) unsigned char dynamic_shared_memory[];
  return dynamic_shared_memory;
}

NNPASS_INLINE unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

NNPASS_INLINE void prefetch_to_l2(const void* pointer) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(pointer));
}

// Streaming loads, for constants that are read once. They do not allocate in L1.

NNPASS_INLINE unsigned load_once(const unsigned* from) {
  unsigned word;
  asm volatile("ld.global.nc.L1::no_allocate.b32 %0, [%1];" : "=r"(word) : "l"(from));
  return word;
}

NNPASS_INLINE uint4 load_once(const uint4* from) {
  uint4 chunk;
  asm volatile("ld.global.nc.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
               : "l"(from));
  return chunk;
}

#if __CUDA_ARCH__ >= 800

/// cp.async: starts a copy of 16 bytes. It reads only the first `bytes`, or none if `wanted` is false, and
/// writes zeros for the rest.
template <bool ThroughL1 = false>
NNPASS_INLINE void copy_async(unsigned address, const void* from, bool wanted = true, int bytes = 16) {
  if (!wanted) bytes = 0;
  if constexpr (ThroughL1) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(bytes)
                 : "memory");
  }
}

/// Closes a group of this thread's copies.
NNPASS_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all but this thread's newest `Pending` groups.
template <int Pending>
NNPASS_INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

#endif
#if __CUDA_ARCH__ >= 750

/// ldmatrix: loads four matrices of 8 rows of 16 bytes. Lane l gives the address of row l % 8 of matrix l /
/// 8.
NNPASS_INLINE void load_matrices(unsigned (&to)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

/// The same, with each matrix of 16-bit elements transposed.
NNPASS_INLINE void load_transposed_matrices(unsigned (&to)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

/// mma.sync of float16: sum[0..3] += a * b, with M = 16, N = 8 and K = 8.
NNPASS_INLINE void mma_m16n8k8(float* sum, unsigned a0, unsigned a1, unsigned b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a0), "r"(a1), "r"(b));
}

/// mma.sync of int8: sum[0..1] += a * b, with M = 8, N = 8 and K = 16.
NNPASS_INLINE void mma_m8n8k16(int* sum, unsigned a, unsigned b) {
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+r"(sum[0]), "+r"(sum[1])
               : "r"(a), "r"(b));
}

#endif
#if __CUDA_ARCH__ >= 800

#define NNPASS_MMA(shape, type)                                                       \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type                \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

/// mma.sync: sum[0..3] += a * b, with M = 16, N = 8 and 32 bytes along K.
template <Element E>
NNPASS_INLINE void mma(float* sum, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  if constexpr (E == Element::f16) NNPASS_MMA("m16n8k16", "f16");
  if constexpr (E == Element::bf16) NNPASS_MMA("m16n8k16", "bf16");
  if constexpr (E == Element::tf32) NNPASS_MMA("m16n8k8", "tf32");
}

#define NNPASS_MMA_INT8(type)                                                            \
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." type                             \
               ".s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])                  \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

template <Element E>
NNPASS_INLINE void mma(int* sum, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  if constexpr (E == Element::i8) NNPASS_MMA_INT8("s8");
  if constexpr (E == Element::u8) NNPASS_MMA_INT8("u8");
}

#endif
