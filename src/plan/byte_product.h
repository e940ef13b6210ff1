#pragma once

#include "plan/kernel.h"

namespace nnpass::plan {

/// The stores of a product of levels, in terms of the int32 sums of its bytes times its weights. `zero` is
/// the byte that stands for a level of 0.
std::vector<ir::Store> stores_of_byte_product(Builder& builder, const ir::Node& product,
                                              const ir::Expr& zero);

}  // namespace nnpass::plan
