#include "frontend/ops/views.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ir/sizes.h"

namespace nnpass::ops {
namespace {

/// The fewest dimensions of each shape, from the given starts, that hold equally many elements. Gives their
/// ends.
std::pair<size_t, size_t> matching_group(const Shape& a, size_t a_start, const Shape& b, size_t b_start) {
  Expr a_count = 1;
  for (size_t i = a_start; i < a.size(); ++i) {
    a_count = a_count * a[i];
    Expr b_count = 1;
    for (size_t j = b_start; j < b.size(); ++j) {
      b_count = b_count * b[j];
      if (a_count == b_count) return {i + 1, j + 1};
    }
  }
  return {a.size(), b.size()};
}

}  // namespace

Operand tabulate(DataType type, const Shape& shape, const std::function<Expr(const Index&)>& element) {
  constexpr size_t kMostAxes = 24;
  require(shape.size() <= kMostAxes, "it needs a tensor of rank {}, which is too high", shape.size());
  return {type, shape, element(ir::axes(shape))};
}

Operand converted(const Operand& x, DataType type) {
  return x.type == type ? x : Operand{type, x.shape, ir::cast(type, x.element)};
}

Expr broadcast_at(const Operand& x, const Index& index) {
  NNPASS_ASSERT(index.size() >= x.shape.size());
  // The axis of a dimension of 1 does not occur in the element.
  return x.at(part_of(index, index.size() - x.shape.size()));
}

Operand broadcast(const Operand& x, const Shape& shape) {
  if (x.shape == shape) return x;
  return tabulate(x.type, shape, [&](const Index& at) { return broadcast_at(x, at); });
}

bool may_stretch(const Expr& from, const Expr& to) {
  return from.is_variable(ir::Variable::size) && from.bounds().min <= 1 &&
         ir::sizes_in({to}) != std::set{from.id()};
}

Operand stretched(const Operand& x, const Shape& shape) {
  if (x.shape == shape) return x;
  return tabulate(x.type, shape, [&](Index at) {
    for (size_t i = 0, axis = shape.size() - x.shape.size(); i < x.shape.size(); ++i, ++axis) {
      if (may_stretch(x.shape[i], shape[axis])) at[axis] = at[axis] * ir::clamp(x.shape[i] - 1, 0, 1);
    }
    return broadcast_at(x, at);
  });
}

Operand transposed(const Operand& x, const Integers& order) {
  Shape shape;
  for (const int64_t axis : order) shape.push_back(x.shape[axis]);
  return tabulate(x.type, shape, [&](const Index& at) {
    Index source(at.size());
    for (size_t i = 0; i < at.size(); ++i) source[order[i]] = at[i];
    return x.at(source);
  });
}

Operand with_axis_moved(const Operand& x, int from, int to) {
  Integers order = integers_between(0, rank_of(x));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transposed(x, order);
}

Operand reshaped(const Operand& x, const Shape& shape) {
  if (ir::element_count(shape).is(0)) return {x.type, shape, ir::number(x.type, 0)};
  return tabulate(x.type, shape, [&](const Index& at) {
    Index source;
    size_t done = 0;
    while (source.size() < x.shape.size()) {
      if (x.shape[source.size()].is(1)) {
        source.emplace_back(0);
        continue;
      }
      const auto [source_end, end] = matching_group(x.shape, source.size(), shape, done);
      const Expr position = ir::ravel(part_of(at, done, end), part_of(shape, done, end));
      source = joined(source, ir::unravel(position, part_of(x.shape, source.size(), source_end)));
      done = end;
    }
    return x.at(source);
  });
}

Operand sliced(const Operand& x, int axis, const Expr& start, const Expr& count, const Expr& step) {
  return tabulate(x.type, replaced(x.shape, axis, count),
                  [&](const Index& at) { return x.at(replaced(at, axis, start + at[axis] * step)); });
}

Operand picked(const Operand& x, int axis, const Expr& position) {
  return tabulate(x.type, erased(x.shape, axis),
                  [&](const Index& at) { return x.at(inserted(at, axis, position)); });
}

Shape part_of(const Shape& shape, size_t first, size_t end) {
  end = std::min(end, shape.size());
  NNPASS_ASSERT(first <= end);
  return {shape.begin() + static_cast<ptrdiff_t>(first), shape.begin() + static_cast<ptrdiff_t>(end)};
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Shape replaced(Shape shape, int axis, const Expr& entry) {
  shape.at(axis) = entry;
  return shape;
}

Shape inserted(Shape shape, int axis, const Expr& entry) {
  shape.insert(shape.begin() + axis, entry);
  return shape;
}

Shape erased(Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

Integers integers_between(int64_t first, int64_t end) {
  Integers integers;
  for (int64_t i = first; i < end; ++i) integers.push_back(i);
  return integers;
}

}  // namespace nnpass::ops
