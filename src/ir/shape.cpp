#include "ir/shape.h"

#include "base/error.h"
#include "ir/rewrite.h"

namespace nnpass::ir {

Shape to_shape(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

Expr element_count(const Shape& shape) {
  Expr count = 1;
  for (const Expr& extent : shape) count = count * extent;
  return count;
}

std::optional<std::vector<int64_t>> fixed_sizes(const Shape& shape) {
  for (const Expr& extent : shape) {
    if (!extent.as_int()) return std::nullopt;
  }
  return largest_sizes(shape);
}

std::vector<int64_t> largest_sizes(const Shape& shape) {
  std::vector<int64_t> sizes;
  for (const Expr& extent : shape) sizes.push_back(extent.bounds().max);
  return sizes;
}

std::vector<int64_t> sizes_for(const Shape& shape, std::span<const int64_t> named_sizes) {
  std::vector<int64_t> sizes;
  for (const Expr& extent : shape) sizes.push_back(evaluate(extent, named_sizes));
  return sizes;
}

Expr ravel(const Index& index, const Shape& shape) {
  NNPASS_ASSERT(index.size() == shape.size());
  Expr position = 0;
  for (size_t i = 0; i < shape.size(); ++i) position = position * shape[i] + index[i];
  return position;
}

Index unravel(const Expr& position, const Shape& shape) {
  Index index(shape.size(), 0);
  // The outermost dimension that is not 1 takes all that is left, which saves a remainder.
  size_t outermost = 0;
  while (outermost < shape.size() && shape[outermost].is(1)) ++outermost;
  Expr rest = position;
  for (size_t i = shape.size(); i-- > outermost;) {
    index[i] = i == outermost ? rest : rest % shape[i];
    if (i > outermost) rest = rest / shape[i];
  }
  return index;
}

Expr inside(const Index& index, const Shape& shape) {
  NNPASS_ASSERT(index.size() == shape.size());
  Expr all = boolean(true);
  for (size_t i = 0; i < shape.size(); ++i) all = all & inside(index[i], shape[i]);
  return all;
}

std::string to_string(const Shape& shape, const std::vector<std::string>& size_names) {
  std::string text;
  for (const Expr& extent : shape) {
    const std::string size = to_string(extent, size_names);
    text += text.empty() ? "" : "x";
    text += extent.as_int() || size.starts_with('(') ? size : "(" + size + ")";
  }
  return shape.empty() ? "scalar" : text;
}

}  // namespace nnpass::ir
