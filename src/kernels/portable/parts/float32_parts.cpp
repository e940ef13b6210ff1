#include "kernels/portable/parts/float32_parts.h"

#include <algorithm>
#include <cmath>

#include "base/half.h"
#include "interpreter/interpreter.h"
#include "ir/shape.h"
#include "kernels/portable/parts/filters.h"
#include "passes/weights.h"
#include "target/profile.h"

namespace nnpass::portable {
namespace {

ir::Expr upper_half_of(const ir::Expr& value) {
  return bitcast(DataType::u32, value) & ir::number(DataType::u32, 0xffff0000);
}

uint16_t take_part(float& rest) {
  const uint16_t part = float_to_bf16(rest);
  rest -= bf16_to_float(part);
  return part;
}

bool is_sum_of_parts(float weight) {
  if (const float size = std::abs(weight); size > 0x1p-100F && size < 0x1p127F) return true;
  for (int part = 0; part < kFloat32Parts; ++part) take_part(weight);
  return weight == 0;
}

}  // namespace

bool splits_float32(const Target& target) {
  return target.has_bfloat16_matrices && schedule_figure(target, "split_float32") != 0;
}

bool may_split_float32(const plan::Site& site) {
  const ir::Node& node = site.node();
  return splits_float32(site.target) && !node.needs_float32 && weights_of(node).type == DataType::f32 &&
         has_fixed_filters(site.graph, node);
}

ir::Expr first_parts_of(const ir::Expr& low, const ir::Expr& high) {
  return make(ir::Op::shift_right, {bitcast(DataType::u32, low), 16}) | upper_half_of(high);
}

ir::Expr without_first_part(const ir::Expr& value) {
  return value - bitcast(DataType::f32, upper_half_of(value));
}

ir::ValueId store_in_parts(plan::Builder& builder, const ir::Operand& weights, size_t axis) {
  ir::Shape shape = weights.shape;
  const auto inner = shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), kFloat32Parts) + 1;
  const auto run = static_cast<size_t>(*ir::element_count({inner, shape.end()}).as_int());
  return builder.convert_constant(weights, DataType::bf16, shape, [run](const Bytes& content) {
    const std::span<const float> whole = content.as<float>();
    Bytes split = Bytes::allocate(whole.size() * kFloat32Parts * sizeof(uint16_t));
    const std::span<uint16_t> to = split.as<uint16_t>();
    for (size_t first = 0; first < whole.size(); first += run) {
      for (size_t i = 0; i < run; ++i) {
        float rest = whole[first + i];
        for (size_t part = 0; part < kFloat32Parts; ++part)
          to[first * kFloat32Parts + part * run + i] = take_part(rest);
      }
    }
    return split;
  });
}

void build_split(plan::Builder& builder, ir::Node node, const std::function<void(double)>& build) {
  const Bytes content = interpreter::fold(builder.graph(), distinct_weights_of(node));
  const std::span<const float> weights = content.as<float>();
  const bool splits = std::ranges::all_of(weights, is_sum_of_parts);
  if (!splits) {
    node.needs_float32 = true;
    return builder.add_node(std::move(node));
  }
  // An input loses less than the least normal number, 2^-126. The steps are coarse, so that layers of one
  // shape share their code.
  constexpr double kStep = 0x1p16;
  const int64_t filters = *weights_of(node).shape[filter_axis_of(node)].as_int();
  double largest_sum =
      passes::largest_magnitude(weights) * static_cast<double>(weights.size()) / static_cast<double>(filters);
  double least_sure_sum = 0x1p-101 * kStep;
  for (; largest_sum > kStep; largest_sum /= kStep) least_sure_sum *= kStep;
  build(least_sure_sum);
}

}  // namespace nnpass::portable
