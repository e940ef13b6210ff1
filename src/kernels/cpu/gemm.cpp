// The offers of cpu.conv and cpu.matmul, which both run product/product_step.h.
#include "base/integers.h"
#include "ir/shape.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/product/product_step.h"
#include "plan/cost.h"

namespace nnpass::cpu {
namespace {

/// `terms_in_lane` of K share one lane of a vector.
plan::Offer offer_gemm(const plan::Site& site, int terms_in_lane) {
  const match::GemmShape gemm = match::gemm_shape_of(site.node());
  const double k = plan::count_of({gemm.k_per_tap, gemm.all_taps()}) / terms_in_lane;
  return {.build = [node = site.node()](plan::Builder& builder) { add_product_step(builder, node); },
          .work = work_of_product(site, plan::count_of(site.node().domain), k, gemm.columns.bounds().max)};
}

}  // namespace

const ir::Conv* as_float_conv(const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  const bool suits = conv != nullptr && conv->weights.element.type() == DataType::f32 &&
                     element_count(conv->weights.shape).bounds().min > 0;
  return suits ? conv : nullptr;
}

std::map<ir::ValueId, plan::MemoryFormat> channels_last_preferences(const plan::Site& site,
                                                                    const ir::Node& node) {
  std::vector<ir::ValueId> values = inputs_of(node);
  for (const ir::Store& store : node.stores) values.push_back(store.value);
  std::map<ir::ValueId, plan::MemoryFormat> layout_preferences;
  for (const ir::ValueId value : values) {
    if (site.graph.values[value].shape.size() != node.domain.size() || site.fixed_layout(value) != nullptr)
      continue;
    layout_preferences.emplace(value, plan::MemoryFormat::channels_last(node.domain.size()));
  }
  return layout_preferences;
}

plan::Work work_of_product(const plan::Site& site, double outputs, double k, int64_t columns) {
  const double rows = outputs / static_cast<double>(std::max<int64_t>(columns, 1)) / site.target.processors;
  const auto vectors = static_cast<double>(ceil_div(columns, kWidestVector));
  return {.counts = {{"vector_multiply_adds", rows * k * vectors}, {"broadcasts", rows * k}, {"rows", rows}}};
}

plan::Answer offer_conv(plan::Site& site) {
  if (as_float_conv(site.node()) == nullptr) return plan::Decline{"the node is not a convolution in float32"};
  // A pair of int16 takes the place of one float.
  plan::Offer offer = offer_gemm(site, suits_pairs(site.target, site.node()) ? 2 : 1);
  offer.layout_preferences = channels_last_preferences(site, site.node());
  return offer;
}

plan::Answer offer_matmul(plan::Site& site) {
  const auto* product = site.node().as<ir::MatMul>();
  if (product == nullptr || product->a.element.type() != DataType::f32)
    return plan::Decline{"the node is not a matrix product in float32"};
  if (product->a.shape.back().is(0) || site.node().domain.back().is(0))
    return plan::Decline{"the product is empty"};
  return offer_gemm(site, 1);
}

}  // namespace nnpass::cpu
