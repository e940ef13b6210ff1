// The steps that the portable kernels for routines build on. No workgroup ever waits for another.
#pragma once

#include <functional>
#include <vector>

#include "plan/kernel.h"

namespace nnpass::portable {

/// Adds the steps that write the row-major `order`, which is as ir::Sort gives it.
void add_sort(plan::Builder& builder, const ir::Operand& keys, bool descending, ir::ValueId order);
/// The same for whole rows, into a new value. Constant keys are sorted now.
ir::ValueId ascending_order(plan::Builder& builder, const ir::Operand& keys);

/// Running totals of tuples along the middle axis of `space`, which is (outer, position, inner).
struct TupleScan {
  ir::Shape space;
  /// Of the axes of `space`, and of 32 or 64 bits each.
  std::vector<ir::Expr> elements;
  /// Of the earlier tuple `local(0..n-1)` and the later `local(n..2n-1)`.
  std::vector<ir::Expr> combine;
  /// Of the axes, and of `result(i)` for the total up to and with that element.
  std::vector<ir::Store> stores;
};

void add_scan(plan::Builder& builder, const TupleScan& scan);

/// The operand under another shape of as many elements.
ir::Operand with_shape(const ir::Operand& x, const ir::Shape& shape);
/// (outer, the axis, inner)
ir::Shape around_axis(const ir::Shape& shape, size_t axis);
/// An integer from memory as a position below `extent`.
ir::Expr position_below(const ir::Expr& integer, const ir::Expr& extent);

/// The threads of a workgroup that works on one long row: a power of two, with that much shared memory each.
int threads_for_row(const Target& target, int shared_bytes_each);

}  // namespace nnpass::portable
