#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/product/product_step.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::cpu {
namespace {

plan::Offer conv_offer(const plan::Site& site, bool is_depthwise) {
  const ir::Node& node = site.node();
  const auto build = [node, is_depthwise](plan::Builder& builder) {
    ir::Conv conv = *node.as<ir::Conv>();
    if (is_depthwise && node.domain[1] != conv.groups) {
      // Each channel is repeated for the columns that read it.
      const ir::Operand input = conv.input();
      ir::Shape shape = input.shape;
      shape[1] = node.domain[1];
      ir::Index index = ir::axes(shape);
      index[1] = index[1] / (shape[1] / conv.groups);
      conv.sources = {{input.type, shape, input.at(index)}};
    }
    const auto weight = [&](const ir::Index& /*position*/, ir::Index tap, const ir::Expr& channel,
                            const ir::Expr& column) {
      tap[0] = channel;
      tap.insert(tap.begin(), column);
      return conv.weights.at(tap);
    };
    add_product_step(builder, {node, 1, Patches::of(conv, node.domain), is_depthwise ? 1 : conv.groups,
                               is_depthwise, weight});
  };
  return {.wishes = channels_last_wishes(site), .build = build};
}

}  // namespace

const ir::Conv* as_float_conv(const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  const bool suits = conv != nullptr && conv->weights.element.type() == DataType::f32 &&
                     element_count(conv->weights.shape).bounds().min > 0;
  return suits ? conv : nullptr;
}

std::map<ir::ValueId, plan::Arrangement> channels_last_wishes(const plan::Site& site) {
  const ir::Node& node = site.node();
  std::vector<ir::ValueId> values = inputs_of(node);
  for (const ir::Store& store : node.stores) values.push_back(store.value);
  std::map<ir::ValueId, plan::Arrangement> wishes;
  for (const ir::ValueId value : values) {
    if (site.graph.values[value].shape.size() != node.domain.size() || site.fixed_layout(value) != nullptr)
      continue;
    wishes.emplace(value, plan::Arrangement::channels_last(node.domain.size()));
  }
  return wishes;
}

plan::Answer offer_conv(plan::Site& site) {
  if (as_float_conv(site.node()) == nullptr) return plan::Decline{"the node is not a convolution in float32"};
  return conv_offer(site, false);
}

plan::Answer offer_depthwise(plan::Site& site) {
  const ir::Conv* conv = as_float_conv(site.node());
  if (conv == nullptr) return plan::Decline{"the node is not a convolution in float32"};
  if (conv->groups == 1 || !conv->weights.shape[1].is(1))
    return plan::Decline{"the convolution is not depthwise"};
  return conv_offer(site, true);
}

}  // namespace nnpass::cpu
