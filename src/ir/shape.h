#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/expr.h"

namespace nnpass::ir {

Shape to_shape(std::span<const int64_t> sizes);
Expr element_count(const Shape& shape);

/// The extents, if none depends on a named size.
std::optional<std::vector<int64_t>> fixed_sizes(const Shape& shape);
/// Each extent at the top of its range.
std::vector<int64_t> largest_sizes(const Shape& shape);
/// Each extent for the given named sizes.
std::vector<int64_t> sizes_for(const Shape& shape, std::span<const int64_t> named_sizes);

/// The position of `index` in row-major order, and back.
Expr ravel(const Index& index, const Shape& shape);
Index unravel(const Expr& position, const Shape& shape);

/// Whether `index` lies in `shape`.
Expr inside(const Index& index, const Shape& shape);

/// "1x3x540x960", or "scalar".
std::string to_string(const Shape& shape, const std::vector<std::string>& size_names = {});

}  // namespace nnpass::ir
