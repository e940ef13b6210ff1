// The micro-kernels for attention of a few queries. A query's scores lie along the lanes.
#pragma once

#include <cstdint>

#include "kernels/cpu/simd/isa.h"

namespace nnpass::cpu {

inline constexpr int64_t kDecodedKeys = 128;

/// Up to kDecodedKeys keys or values, whose features are whole vectors.
struct KeyTile {
  const float* rows = nullptr;
  int64_t pitch = 0;
  int64_t count = 0;
  int64_t features = 0;
  /// Rows at the same pitch that are needed next. They are fetched into the cache meanwhile.
  const float* next = nullptr;
};

/// The running softmax of one query.
struct RunningSoftmax {
  float largest;
  float total;
};

/// Each query has a row of `features` in `queries` and `sums`, and one of kDecodedKeys in `scores`. Its
/// results do not depend on which other queries are in the call.
struct DecodingKernels {
  void (*score)(const KeyTile& keys, const float* queries, int64_t count, float* scores);
  /// Turns one query's scores into weights, and rescales its sums.
  void (*weigh)(const KeyTile& values, float* scores, RunningSoftmax& softmax, float* sums);
  void (*add_values)(const KeyTile& values, const float* weights, int64_t count, float* sums);
};

const DecodingKernels& decoding_kernels(Isa isa);

}  // namespace nnpass::cpu
