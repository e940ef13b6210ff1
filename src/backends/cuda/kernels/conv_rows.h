// The schedule of conv_rows.cuh, and all of its configuration but where the input rows come from.
#pragma once

#include "backends/cuda/kernels/chains.h"
#include "backends/cuda/kernels/convolution.h"

namespace nnpass::backends::cuda {

/// The pixels of one product.
inline constexpr int kRowPixels = 64;

struct ConvRows {
  Convolution problem;
  std::optional<MaxPool> pool;
  bool uses_wgmma = false;
  int64_t strip_width = kRowPixels;
  /// The room for one chunk of an input row.
  int64_t line_pixels = kRowPixels + problem.taps(1) - 1;
  int64_t column_tiles = 1;
  int64_t teams = 2;
  int64_t parts = 1;
  bool defers = true;

  /// An ungrouped 2-D convolution of stride 1 with several rows of taps.
  static bool takes(const Convolution& problem);

  int64_t columns() const;
  int64_t part_chunks() const;
  /// One part of one input row.
  int64_t slot_bytes() const;
  /// Given the shared memory and the registers that bringing in the rows takes.
  bool fits(const Target& target, int64_t input_bytes, int64_t input_registers) const;
  /// Whether the strips would be too short, or hang too far over the edge.
  bool is_small(const Target& target) const;

  /// Writes the rest of the configuration, and adds the step.
  void finish(plan::Builder& builder, KernelWriter& writer, int64_t input_bytes) const;
};

}  // namespace nnpass::backends::cuda
