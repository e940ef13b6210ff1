// Tensors described by expressions. Nothing here adds to a graph: Builder::store does that.
#pragma once

#include <functional>
#include <vector>

#include "ir/node.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::ops {

using ir::Expr;
using ir::Index;
using ir::Op;
using ir::Operand;
using ir::Shape;
using Integers = std::vector<int64_t>;

inline int rank_of(const Operand& x) { return static_cast<int>(x.shape.size()); }

/// The tensor with `element(index)` at each index.
Operand tabulate(DataType type, const Shape& shape, const std::function<Expr(const Index&)>& element);

/// Another element or type in the same shape.
inline Operand with_element(const Operand& x, const Expr& element) { return {x.type, x.shape, element}; }
Operand converted(const Operand& x, DataType type);
/// In the type that its arithmetic uses, for what must not be rounded to 16 bits on the way.
inline Operand widened(const Operand& x) { return {compute_type(x.type), x.shape, x.element}; }

/// The element that broadcasts to `index`, whose last coordinates line up with the tensor's.
Expr broadcast_at(const Operand& x, const Index& index);
/// Each dimension of `x` is 1 or has the size of its counterpart in `shape`.
Operand broadcast(const Operand& x, const Shape& shape);
/// Whether `from` is an input's own size that may be 1 when `to` is not. Sizes that the model derives are
/// left out: those of a U-Net's levels would all cost every kernel a test.
bool may_stretch(const Expr& from, const Expr& to);
/// The same as `broadcast`, and such a size is broadcast in the runs in which it is 1.
Operand stretched(const Operand& x, const Shape& shape);

/// Dimension i of the result is dimension `order[i]` of `x`.
Operand transposed(const Operand& x, const Integers& order);
Operand with_axis_moved(const Operand& x, int from, int to);
/// `shape` has as many elements. Only dimensions that merge or split get arithmetic in the index.
Operand reshaped(const Operand& x, const Shape& shape);
/// `count` elements along one axis, from `start`.
Operand sliced(const Operand& x, int axis, const Expr& start, const Expr& count, const Expr& step = 1);
/// The part at one position of an axis, without that axis.
Operand picked(const Operand& x, int axis, const Expr& position);

// Shapes and indices.

/// Entries `first` to `end` - 1.
Shape part_of(const Shape& shape, size_t first, size_t end = SIZE_MAX);
Shape joined(Shape front, const Shape& back);
Shape replaced(Shape shape, int axis, const Expr& entry);
Shape inserted(Shape shape, int axis, const Expr& entry);
Shape erased(Shape shape, int axis);
/// first, first + 1, ..., end - 1.
Integers integers_between(int64_t first, int64_t end);

}  // namespace nnpass::ops
