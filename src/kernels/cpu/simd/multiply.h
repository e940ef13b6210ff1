// The GEMM micro-kernels for convolutions and matrix products. Each keeps a register tile of kBlockRows rows
// by a few vectors of columns.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/cpu/simd/isa.h"

namespace nnpass::cpu {

/// The rows that a micro-kernel takes at a time.
inline constexpr int64_t kBlockRows = 6;

/// Rows of input times one packed panel of weights. Along K, a row is `segments` contiguous segments of
/// `k_size` floats. For each k, the panel has `width` weights.
struct Product {
  const float* input = nullptr;
  const int64_t* row_offsets = nullptr;
  const int64_t* segment_offsets = nullptr;
  int64_t segments = 1;
  int64_t k_size = 0;
  const float* panel = nullptr;
  int64_t width = 0;
  /// The panel that is needed next, if any. It is fetched into the cache meanwhile.
  const float* next_panel = nullptr;
  /// For `unpacked`: how far apart the weights lie along K, and along the columns. One of them is 1.
  int64_t k_stride = 0;
  int64_t column_stride = 0;
};

/// The most columns that `unpacked` takes at a time.
inline constexpr int64_t kUnpackedColumns = 64;

/// The epilogue of a block of accumulators, applied in the order of the members. Pointers refer to the
/// block's first row and column, and are null for unused operations. `bias` and `slope` must be readable to a
/// whole vector.
struct Finish {
  int64_t rows = 0;
  int64_t columns = 0;
  const float* bias = nullptr;
  const float* residual = nullptr;
  int64_t residual_stride = 0;
  const float* slope = nullptr;  ///< Multiplies negative values.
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
  /// Like `dense`, but each 32 bits of input and weights hold a pair of int16, and the accumulators are exact
  /// integers. Null if the processor has no instruction for it.
  Multiply dense_pairs;
  /// Converts integer-valued floats to int16, in place. It reads up to a whole vector.
  void (*make_pairs)(float* values, int64_t count);
  /// Runs only the epilogue, on accumulators in memory. It reads up to a whole vector.
  void (*finish)(const float* acc, int64_t stride, const Finish& finish);
  /// Like `dense` with one segment, a row at a time, on weights that lie as in their tensor.
  Multiply unpacked;

  /// The panel width that covers `columns` with few panels and little padding.
  int64_t panel_width(int64_t columns) const;
};

const MicroKernels& micro_kernels(Isa isa);

}  // namespace nnpass::cpu
