#include "kernels/portable/routines/parts.h"

#include <algorithm>
#include <bit>

#include "ir/shape.h"

namespace nnpass::portable {

ir::Operand with_shape(const ir::Operand& x, const ir::Shape& shape) {
  return {x.type, shape, x.at(ir::unravel(ravel(axes(shape), shape), x.shape))};
}

ir::Shape around_axis(const ir::Shape& shape, size_t axis) {
  const auto middle = shape.begin() + static_cast<ptrdiff_t>(axis);
  return {ir::element_count({shape.begin(), middle}), *middle, ir::element_count({middle + 1, shape.end()})};
}

ir::Expr position_below(const ir::Expr& integer, const ir::Expr& extent) {
  return clamp(cast(DataType::index, integer), 0, max(extent - 1, 0));
}

int threads_for_row(const Target& target, int shared_bytes_each) {
  constexpr int kMostThreads = 1024;
  const int most =
      std::min({kMostThreads, target.max_workgroup_size, target.max_shared_bytes / shared_bytes_each});
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(most)));
}

}  // namespace nnpass::portable
