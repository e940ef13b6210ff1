// What convolutions and matrix products have in common: rows of patches times panels of weights.
#pragma once

#include <functional>

#include "backends/cpu/kernels/product/patches.h"
#include "plan/kernel.h"

namespace nnpass::cpu {

struct ProductSpec {
  /// Its stores take the sums. The other axes of its domain are those of the patches.
  const ir::Node& node;
  size_t column_axis;
  Patches patches;
  /// Each has its own share of the channels and of the columns.
  int64_t groups = 1;
  /// A column reads the channel of the same number, and no other.
  bool is_depthwise = false;
  /// The weight at (position..., tap..., channel in its group, column).
  std::function<ir::Expr(const ir::Index& position, const ir::Index& tap, const ir::Expr& channel,
                         const ir::Expr& column)>
      weight;
};

void add_product_step(plan::Builder& builder, const ProductSpec& spec);

}  // namespace nnpass::cpu
