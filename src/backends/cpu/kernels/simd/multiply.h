// The micro-kernels under convolutions and matrix products.
#pragma once

#include <cmath>
#include <cstdint>

#include "backends/cpu/kernels/simd/isa.h"

namespace nnpass::cpu {

/// The rows that a micro-kernel takes at a time.
inline constexpr int64_t kBlockRows = 6;

/// Rows of input times one panel of weights. A row is read as segments of `depth` floats, and each of those
/// floats has a line of `width` weights.
struct Product {
  const float* input = nullptr;
  const int64_t* row_offsets = nullptr;
  const int64_t* segment_offsets = nullptr;
  int64_t segments = 1;
  int64_t depth = 0;
  const float* panel = nullptr;
  int64_t width = 0;
  /// The panel that is needed next, if any. It is fetched into the cache meanwhile.
  const float* next_panel = nullptr;
};

/// What becomes of a block of sums, in this order. Pointers are for its first row and column, and null for
/// what is not wanted. `bias` and `slope` can be read up to the end of a vector.
struct Finish {
  int64_t rows = 0;
  int64_t columns = 0;
  const float* bias = nullptr;
  const float* residual = nullptr;
  int64_t residual_stride = 0;
  const float* slope = nullptr;  ///< Of what is negative.
  float low = -INFINITY;
  float high = INFINITY;
  float* out = nullptr;
  int64_t out_stride = 0;
};

struct MicroKernels {
  using Multiply = void (*)(const Product& product, const Finish& finish);

  int64_t lanes;
  /// The most vectors in a line of a panel.
  int64_t most_vectors;
  Multiply dense;
  /// A segment is one float for each column, and one line of weights. Input is read to the end of a vector.
  Multiply depthwise;
  /// Like `dense`, but each float of input and weights is a pair of int16, and sums are exact until they are
  /// finished. Null if the processor has no instruction for it.
  Multiply dense_pairs;
  /// Turns whole floats into int16, in place. It reads to the end of a vector.
  void (*make_pairs)(float* values, int64_t count);
  /// For sums that were made elsewhere. They are read to the end of a vector.
  void (*finish)(const float* sums, int64_t stride, const Finish& finish);

  /// The width that makes few panels of that many columns, with little left over.
  int64_t panel_width(int64_t columns) const;
};

const MicroKernels& micro_kernels(Isa isa);

}  // namespace nnpass::cpu
