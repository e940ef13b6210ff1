// Graph-to-graph passes that know no device.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "ir/graph.h"

namespace nnpass::passes {

/// What float32 work may be rounded to.
enum class Precision : uint8_t { f32, tf32, f16 };

/// Results agree, up to rounding, whichever of these are off.
struct Options {
  bool constant_folding = true;
  bool common_subexpressions = true;
  bool dead_code = true;
  /// Batch norm, or any other scale and shift for each channel, goes into the convolution before it.
  bool batch_norm = true;
  bool fusion = true;
  /// The user's nodes that read, compute and store float32 at any precision.
  std::set<std::string> float32_nodes;
};

/// Runs the passes in their order. On the host, 3x3 filters are cheaper than their size suggests, and 4-bit
/// weights are packed for its vectors.
void run(ir::Graph& graph, const Options& options, Precision precision = Precision::f32,
         bool is_host = false);

}  // namespace nnpass::passes
