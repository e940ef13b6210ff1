#include "kernels/portable/parts/float32_parts.h"

#include <algorithm>
#include <cmath>

#include "base/half.h"
#include "kernels/portable/parts/filters.h"
#include "passes/weights.h"
#include "target/profile.h"

namespace nnpass::portable {
namespace {

bool is_sum_of_parts(float weight) {
  for (int part = 0; part < kFloat32Parts; ++part) weight -= bf16_to_float(float_to_bf16(weight));
  return weight == 0;
}

}  // namespace

bool may_split_float32(const plan::Site& site) {
  const ir::Node& node = site.node();
  return site.target.has_bfloat16_matrices && schedule_figure(site.target, "split_float32") != 0 &&
         !node.needs_float32 && weights_of(node).type == DataType::f32 && has_fixed_filters(site.graph, node);
}

ir::Expr part_of_weight(const ir::Expr& weight, const ir::Expr& part) {
  const ir::Expr rest = weight - cast(DataType::bf16, weight);
  return select(eq(part, 0), weight, select(eq(part, 1), rest, rest - cast(DataType::bf16, rest)));
}

void build_split(plan::Builder& builder, ir::Node node, const std::function<void(double)>& build) {
  double largest_sum = 0;
  bool splits = true;
  for_each_filter(builder.graph(), node, [&](std::span<const float> filter) {
    splits = splits && std::ranges::all_of(filter, is_sum_of_parts);
    largest_sum =
        std::max(largest_sum, static_cast<double>(filter.size()) * passes::largest_magnitude(filter));
  });
  if (!splits) {
    node.needs_float32 = true;
    return builder.add_node(std::move(node));
  }
  // An input loses less than the least normal number, 2^-126. The steps are coarse, so that layers of one
  // shape share their code.
  constexpr double kStep = 0x1p16;
  double least_sure_sum = 0x1p-101 * kStep;
  for (; largest_sum > kStep; largest_sum /= kStep) least_sure_sum *= kStep;
  build(least_sure_sum);
}

}  // namespace nnpass::portable
