// float32 on tensor cores where neither factor is a constant.
//
// As in parts/float32_parts.h, a value is the sum of bfloat16 parts. Here part i is stored times
// kPartScale^i, so that tiny values keep their bits, and each order of products has an accumulator of its
// own. An infinity or a NaN goes in the last part, which meets only the other factor's first. So no sum is
// ever computed again.
#pragma once

#include <vector>

#include "codegen/writer.h"

namespace nnpass::portable {

/// A part is under 2^-7 of the one before, so this cannot make it overflow.
inline constexpr double kPartScale = 64;

/// For each part, the words of `values`, of which there is an even number.
std::vector<std::vector<ir::Expr>> split_into_words(const std::vector<ir::Expr>& values, int parts,
                                                    bool are_finite = false);

/// `orders[i]` is the sum of the products of parts whose numbers add up to i.
ir::Expr sum_of_orders(const std::vector<ir::Expr>& orders);

}  // namespace nnpass::portable
