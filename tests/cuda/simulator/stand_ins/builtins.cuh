// What NVRTC has built in, for the host's compiler.
#pragma once

#include "machine.h"

#define __device__
#define __host__
#define __global__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __maxnreg__(count)
#define __align__(bytes) __attribute__((aligned(bytes)))

/// For code whose loads and stores are the simulator's and not the kernel's.
#define NNPASS_UNCHECKED __attribute__((no_sanitize("thread", "alignment")))
#define NNPASS_MACHINE (*::nnpass::simulator::registers.machine)

extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];

namespace nnpass::simulator {

static Registers registers;

template <class Holder>
NNPASS_UNCHECKED Holder& static_shared() {
  static char declaration;
  return *static_cast<Holder*>(NNPASS_MACHINE.static_shared(&declaration, sizeof(Holder), alignof(Holder)));
}

template <class T>
constexpr char kParameterCode = '0' + sizeof(T);
template <class T>
constexpr char kParameterCode<T*> = 'p';

template <auto kKernel>
struct Caller;

template <class... Parameters, void (*kKernel)(Parameters...)>
struct Caller<kKernel> {
  static constexpr char kSignature[] = {kParameterCode<Parameters>..., 0};

  template <unsigned long... kNumbers>
  NNPASS_UNCHECKED static void call_with(const unsigned long long* values) {
    kKernel(*reinterpret_cast<const Parameters*>(values + kNumbers)...);
  }

  static constexpr EntryPoint kEntryPoint = {call_with<__integer_pack(sizeof...(Parameters))...>, kSignature,
                                             &registers, __ehdr_start, _end};
};

}  // namespace nnpass::simulator

// Kernels are compiled with two of the sanitizers, only so that the compiler puts in these calls.
#define NNPASS_HOOK extern "C" NNPASS_UNCHECKED __attribute__((used, noipa)) void
#define NNPASS_ACCESS_HOOKS(bytes)                                                      \
  NNPASS_HOOK __tsan_read##bytes(void* at) { NNPASS_MACHINE.access(at, bytes, false); } \
  NNPASS_HOOK __tsan_write##bytes(void* at) { NNPASS_MACHINE.access(at, bytes, true); }
NNPASS_ACCESS_HOOKS(1)
NNPASS_ACCESS_HOOKS(2)
NNPASS_ACCESS_HOOKS(4)
NNPASS_ACCESS_HOOKS(8)
NNPASS_ACCESS_HOOKS(16)
NNPASS_HOOK __tsan_read_range(void* at, long bytes) { NNPASS_MACHINE.access(at, bytes, false); }
NNPASS_HOOK __tsan_write_range(void* at, long bytes) { NNPASS_MACHINE.access(at, bytes, true); }
NNPASS_HOOK __tsan_init() {}
NNPASS_HOOK __ubsan_handle_type_mismatch_v1(void* data, void*) {
  struct Place {
    const char* file;
    unsigned line;
  };
  NNPASS_MACHINE.report_misaligned(static_cast<Place*>(data)->file, static_cast<Place*>(data)->line);
}

#define threadIdx (::nnpass::simulator::registers.thread)
#define blockIdx (::nnpass::simulator::registers.block)
#define blockDim (::nnpass::simulator::registers.block_size)
#define gridDim (::nnpass::simulator::registers.grid_size)

NNPASS_UNCHECKED inline void __syncthreads() { NNPASS_MACHINE.sync_block(); }
NNPASS_UNCHECKED inline void __syncwarp() { NNPASS_MACHINE.sync_warp(); }

#define NNPASS_VECTORS(name, T)                              \
  struct alignas(2 * sizeof(T)) name##2 {                    \
    T x, y;                                                  \
  };                                                         \
  struct alignas(4 * sizeof(T)) name##4 {                    \
    T x, y, z, w;                                            \
  };                                                         \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
NNPASS_VECTORS(float, float)
NNPASS_VECTORS(int, int)
NNPASS_VECTORS(uint, unsigned)
NNPASS_VECTORS(ushort, unsigned short)
NNPASS_VECTORS(uchar, unsigned char)

using size_t = unsigned long;
extern "C" void* memcpy(void*, const void*, size_t) noexcept;

template <class T>
T __ldg(const T* pointer) {
  return *pointer;
}

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long long>(a) * b >> 32; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

// <cmath> takes longer to compile than a kernel does.
#define NNPASS_MATH_1(name)                 \
  extern "C" float name##f(float) noexcept; \
  extern "C" double name(double) noexcept;
#define NNPASS_MATH_2(name)                        \
  extern "C" float name##f(float, float) noexcept; \
  extern "C" double name(double, double) noexcept;
// clang-format off
NNPASS_MATH_1(fabs) NNPASS_MATH_1(floor) NNPASS_MATH_1(ceil) NNPASS_MATH_1(trunc) NNPASS_MATH_1(rint)
NNPASS_MATH_1(round) NNPASS_MATH_1(sqrt) NNPASS_MATH_1(exp) NNPASS_MATH_1(exp2) NNPASS_MATH_1(expm1)
NNPASS_MATH_1(log) NNPASS_MATH_1(log2) NNPASS_MATH_1(log1p) NNPASS_MATH_1(erf) NNPASS_MATH_1(erfc)
NNPASS_MATH_1(sin) NNPASS_MATH_1(cos) NNPASS_MATH_1(tan) NNPASS_MATH_1(asin) NNPASS_MATH_1(acos)
NNPASS_MATH_1(atan) NNPASS_MATH_1(sinh) NNPASS_MATH_1(cosh) NNPASS_MATH_1(tanh) NNPASS_MATH_1(asinh)
NNPASS_MATH_1(acosh) NNPASS_MATH_1(atanh)
NNPASS_MATH_2(pow) NNPASS_MATH_2(fmod) NNPASS_MATH_2(fmin) NNPASS_MATH_2(fmax) NNPASS_MATH_2(atan2)
NNPASS_MATH_2(copysign)
    // clang-format on
    extern "C" float fmaf(float, float, float) noexcept;
extern "C" double fma(double, double, double) noexcept;
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __expf(float x) { return expf(x); }
inline float __fdividef(float a, float b) { return a / b; }

template <class A, class B>
auto min(A a, B b) {
  return b < a || a != a ? b : a;
}
template <class A, class B>
auto max(A a, B b) {
  return b > a || a != a ? b : a;
}
