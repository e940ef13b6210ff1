// Between the bytes of quantised tensors and floats.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels/simd/isa.h"

namespace nnpass::cpu {

/// A level is `(byte ^ flip) - zero`. An int8 has its top bit flipped.
struct LevelCode {
  uint8_t flip = 0;
  float zero = 0;

  float level_of(uint8_t byte) const { return static_cast<float>(byte ^ flip) - zero; }
};

struct LevelRows {
  const uint8_t* bytes = nullptr;
  int64_t stride = 0;
  LevelCode code;
};

/// What a value is clamped to before it is rounded. It lies within the range of int8 or of uint8.
struct ByteRange {
  float low = 0;
  float high = 0;
};

/// `level * factor + offset`
struct LevelTerm {
  float factor = 1;
  float offset = 0;
};

/// What becomes of a block of sums. Pointers are for its first row and column.
struct ByteFinish {
  int64_t rows = 0;
  int64_t columns = 0;
  /// These two can be read up to the end of a vector.
  const float* factor = nullptr;
  const float* offset = nullptr;
  ByteRange range;

  /// If it has bytes, the level of the result so far is added to the residual's, and that is quantised too.
  LevelRows residual;
  float own_zero = 0;
  LevelTerm own_term;
  LevelTerm residual_term;
  ByteRange sum_range;

  uint8_t* out = nullptr;
  int64_t out_stride = 0;
};

struct LevelKernels {
  void (*widen)(const LevelRows& from, float* to, int64_t to_stride, int64_t rows, int64_t columns);
  /// The sums are read to the end of a vector.
  void (*finish)(const float* sums, int64_t stride, const ByteFinish& finish);
};

const LevelKernels& level_kernels(Isa isa);

}  // namespace nnpass::cpu
