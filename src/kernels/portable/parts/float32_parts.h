// float32 products on tensor cores, at float32's accuracy: what the portable and the CUDA kernel share.
//
// A float32 is the sum of three bfloat16 parts, which have its range. Of the nine products of parts, the six
// largest are computed, smallest first. Tensor cores truncate as they sum, so their sum moves to an ordinary
// addition after at most 64 terms. Weights are split when compiling, by rounding, so that the three products
// that are left out have no bias. Inputs are split in registers, by truncating.
//
// An infinity, or a value too small to have three parts, does not split. Outputs that it could have spoilt
// are computed again with ordinary arithmetic.
#pragma once

#include <array>
#include <functional>
#include <utility>

#include "plan/kernel.h"

namespace nnpass::portable {

inline constexpr int kFloat32Parts = 3;
/// The parts of the input and of the weight, in the order in which they are multiplied. Part 0 is the
/// largest.
inline constexpr std::array<std::pair<int, int>, 6> kProductsOfParts = {
    {{2, 0}, {0, 2}, {1, 1}, {1, 0}, {0, 1}, {0, 0}}};

/// Whether its profile says that splitting pays there.
bool splits_float32(const Target& target);
/// Whether the site's node is a float32 product with constant weights, on such a device.
bool may_split_float32(const plan::Site& site);

/// For an input: the word of two values' first parts, and what is left of a value without that.
ir::Expr first_parts_of(const ir::Expr& low, const ir::Expr& high);
ir::Expr without_first_part(const ir::Expr& value);

/// Stores constant float32 weights as bfloat16, with a new axis of their parts before `axis`.
ir::ValueId store_in_parts(plan::Builder& builder, const ir::Operand& weights, size_t axis);

/// Calls `build` with a size above which a sum is accurate, however small its inputs were. If some weight
/// does not split, it leaves the node to another kernel instead.
void build_split(plan::Builder& builder, ir::Node node,
                 const std::function<void(double least_sure_sum)>& build);

}  // namespace nnpass::portable
