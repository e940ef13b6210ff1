#include "kernels/portable/attention/scaled_parts.h"

#include <cfloat>

#include "kernels/portable/parts/float32_parts.h"

namespace nnpass::portable {

using ir::Expr;

std::vector<std::vector<Expr>> split_into_words(const std::vector<Expr>& values, int parts, bool are_finite) {
  std::vector<std::vector<Expr>> split(parts);
  for (const Expr& value : values) {
    const Expr is_finite =
        are_finite ? ir::boolean(true) : le(make(ir::Op::abs, {value}), ir::number(DataType::f32, FLT_MAX));
    Expr rest = select(is_finite, value, select(lt(value, 0), ir::number(DataType::f32, -1), 1));
    for (int part = 0; part + 1 < parts; ++part) {
      split[part].push_back(rest);
      rest = without_first_part(rest) * ir::number(DataType::f32, kPartScale);
    }
    // Truncating a signalling NaN could make it an infinity, and a product quiets it.
    split.back().push_back(select(is_finite, rest, value * ir::number(DataType::f32, kPartScale)));
  }
  for (std::vector<Expr>& part : split) {
    for (size_t i = 0; i < part.size() / 2; ++i) part[i] = first_parts_of(part[2 * i], part[2 * i + 1]);
    part.resize(part.size() / 2);
  }
  return split;
}

Expr sum_of_orders(const std::vector<Expr>& orders) {
  Expr sum = orders.back();
  for (size_t i = orders.size() - 1; i-- > 0;)
    sum = orders[i] + sum * ir::number(DataType::f32, 1 / kPartScale);
  return sum;
}

}  // namespace nnpass::portable
