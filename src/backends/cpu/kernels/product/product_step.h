#pragma once

#include "backends/cpu/kernels/product/panels.h"

namespace nnpass::cpu {

/// Whether a Conv or MatMul multiplies levels, and the processor can do so as pairs of int16.
bool suits_pairs(const Target& target, ir::Node node);

/// What convolutions and matrix products have in common: rows of patches times panels of weights. The node's
/// stores take the sums, and the other axes of its domain are those of the patches.
void add_product_step(plan::Builder& builder, const ir::Node& node, size_t column_axis,
                      const Patches& patches, const Weights& weights);

}  // namespace nnpass::cpu
