// Graph-to-graph passes that know no device.
#pragma once

#include "ir/graph.h"

namespace nnpass::optimize {

/// Results agree, up to rounding, whichever of these are off.
struct Options {
  bool constant_folding = true;
  bool common_subexpressions = true;
  bool dead_code = true;
  /// Batch norm, or any other scale and shift for each channel, goes into the convolution before it.
  bool batch_norm = true;
  bool fusion = true;
};

/// Runs the passes in their order. With `float16`, float32 work around convolutions and matrix products is
/// stored and multiplied as float16.
void run(ir::Graph& graph, const Options& options, bool float16 = false);

}  // namespace nnpass::optimize
