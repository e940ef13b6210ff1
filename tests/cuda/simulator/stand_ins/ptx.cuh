// Stands in for the library's ptx.cuh, which says what each function does.
#pragma once

#include "builtins.cuh"

#define NNPASS_INLINE inline
#define NNPASS_INSTRUCTION NNPASS_UNCHECKED inline

NNPASS_INSTRUCTION float f16_to_float(unsigned short bits) { return NNPASS_MACHINE.f16_to_float(bits); }
NNPASS_INSTRUCTION unsigned short float_to_f16(float value) { return NNPASS_MACHINE.float_to_f16(value); }
inline float bf16_to_float(unsigned short bits) { return __uint_as_float(unsigned(bits) << 16); }
NNPASS_INSTRUCTION unsigned short float_to_bf16(float value) { return NNPASS_MACHINE.float_to_bf16(value); }

inline float f16_of_pair(unsigned pair, int member) { return f16_to_float(member == 0 ? pair : pair >> 16); }
inline float bf16_of_pair(unsigned pair, int member) {
  return bf16_to_float(member == 0 ? pair : pair >> 16);
}

inline unsigned f16_pair(float first, float second) {
  return float_to_f16(first) | unsigned(float_to_f16(second)) << 16;
}
inline unsigned bf16_pair(float first, float second) {
  return float_to_bf16(first) | unsigned(float_to_bf16(second)) << 16;
}

enum class Element { f16, bf16, tf32, i8, u8 };

template <Element E>
unsigned fma_of_pairs(unsigned a, unsigned b, unsigned c) {
  const auto member = E == Element::f16 ? f16_of_pair : bf16_of_pair;
  const auto result = [&](int i) { return fmaf(member(a, i), member(b, i), member(c, i)); };
  return (E == Element::f16 ? f16_pair : bf16_pair)(result(0), result(1));
}

inline float min_or_nan(float a, float b) { return a != a || a < b ? a : b; }
inline float max_or_nan(float a, float b) { return a != a || a > b ? a : b; }
inline float quick_divide(float a, float b) { return a / b; }
inline float quick_exp2(float x) { return x < -126 ? 0 : exp2f(x); }

template <bool IsSigned>
unsigned two_bytes(float first, float second, unsigned above) {
  const auto byte = [](float x) {
    return x != x ? 0
                  : unsigned(int(fminf(fmaxf(rintf(x), IsSigned ? -128 : 0), IsSigned ? 127 : 255))) & 0xff;
  };
  return above << 16 | byte(second) << 8 | byte(first);
}

inline unsigned and_then_or(unsigned a, unsigned mask, unsigned more) { return (a & mask) | more; }

inline void allow_next_kernel() {}
NNPASS_INSTRUCTION void wait_for_previous_kernel() { NNPASS_MACHINE.wait_for_previous_kernel(); }

NNPASS_INSTRUCTION unsigned add_dot_product(unsigned left, unsigned right, unsigned sum) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += static_cast<signed char>(left >> shift) * static_cast<signed char>(right >> shift);
  return sum;
}

template <class T>
NNPASS_INSTRUCTION T shuffle(T value, int from_lane) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof(T));
  bits = NNPASS_MACHINE.shuffle(bits, from_lane);
  memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
NNPASS_INSTRUCTION T shuffle_xor(T value, int lane_mask) {
  return shuffle(value, ::nnpass::simulator::registers.lane ^ lane_mask);
}

NNPASS_INSTRUCTION void named_barrier_sync(int number, int threads) {
  NNPASS_MACHINE.named_barrier_sync(number, threads);
}

NNPASS_INSTRUCTION unsigned char* dynamic_shared() {
  return static_cast<unsigned char*>(NNPASS_MACHINE.dynamic_shared());
}
NNPASS_INSTRUCTION unsigned shared_address(const void* pointer) {
  return NNPASS_MACHINE.shared_address(pointer);
}
inline void prefetch_to_l2(const void*) {}
template <class T>
T load_once(const T* from) {
  return *from;
}

#if __CUDA_ARCH__ >= 800

template <bool ThroughL1 = false>
NNPASS_INSTRUCTION void copy_async(unsigned address, const void* from, bool wanted = true, int bytes = 16) {
  NNPASS_MACHINE.copy_async(address, from, wanted ? bytes : 0);
}
NNPASS_INSTRUCTION void commit_copies() { NNPASS_MACHINE.commit_copies(); }
template <int Pending>
NNPASS_INSTRUCTION void wait_for_copies() {
  NNPASS_MACHINE.wait_for_copies(Pending);
}

#endif
#if __CUDA_ARCH__ >= 750

NNPASS_INSTRUCTION void load_matrices(unsigned (&to)[4], unsigned address) {
  NNPASS_MACHINE.load_matrices(to, address);
}

NNPASS_INSTRUCTION void load_transposed_matrices(unsigned (&to)[4], unsigned address) {
  load_matrices(to, address);
  const int lane = ::nnpass::simulator::registers.lane;
  for (int i = 0; i < 4; i += 2) {
    const unsigned long long both = to[i] | static_cast<unsigned long long>(to[i + 1]) << 32;
    const auto element = [&](int row) {
      return shuffle(both, row * 4 + lane / 8) >> lane / 4 % 2 * 16 & 0xffff0000ffff;
    };
    const unsigned long long first = element(lane % 4 * 2);
    const unsigned long long turned = first | element(lane % 4 * 2 + 1) << 16;
    to[i] = turned, to[i + 1] = turned >> 32;
  }
}

// In the PTX manual's layouts, these two are the first rows and the first half of K of the larger shapes.

NNPASS_INSTRUCTION void mma_m16n8k8(float* sum, unsigned a0, unsigned a1, unsigned b) {
  const unsigned a[4] = {a0, a1, 0, 0};
  NNPASS_MACHINE.mma(::nnpass::simulator::MatrixElement::f16, sum, a, b, 0);
}

NNPASS_INSTRUCTION void mma_m8n8k16(int* sum, unsigned a, unsigned b) {
  const unsigned padded[4] = {a, 0, 0, 0};
  int sums[4] = {sum[0], sum[1], 0, 0};
  NNPASS_MACHINE.mma(::nnpass::simulator::MatrixElement::i8, sums, padded, b, 0);
  sum[0] = sums[0], sum[1] = sums[1];
}

#endif
#if __CUDA_ARCH__ >= 800

template <Element E>
NNPASS_INSTRUCTION void mma(void* sum, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  NNPASS_MACHINE.mma(::nnpass::simulator::MatrixElement(E), sum, a, b0, b1);
}

#endif
