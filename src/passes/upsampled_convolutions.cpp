// Neighbouring taps of a filter see the same pixel of a picture that was doubled by repeating pixels. With
// their weights added, a 3x3 layer on the large picture is a 2x2 one on the small picture, with a channel for
// each of four phases and a pixel shuffle on the way out. That takes 4/9 of the multiplications.
#include <algorithm>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "passes/passes.h"

namespace nnpass::passes {
namespace {

using ir::Expr;

/// An odd padding adds a row and a column, which in a smaller picture cost more than the phases save.
constexpr int64_t kFewestUpsampledPixels = 4096;

/// The picture that the convolution's input doubles.
std::optional<ir::Operand> before_doubling(const ir::Operand& source) {
  if (source.element.op() != ir::Op::load || !(source.shape[2] % 2).is(0) || !(source.shape[3] % 2).is(0))
    return std::nullopt;
  const ir::Shape shape = {source.shape[0], source.shape[1], source.shape[2] / 2, source.shape[3] / 2};
  const ir::Index at = axes(shape);
  const auto read = [&](int phase) {
    return source.at({at[0], at[1], at[2] * 2 + phase / 2, at[3] * 2 + phase % 2});
  };
  const Expr element = read(0);
  for (int phase = 1; phase < 4; ++phase) {
    if (read(phase) != element) return std::nullopt;
  }
  return ir::Operand{source.type, shape, element};
}

bool gains_from_phases(const ir::Graph& graph, const ir::Node& node, const ir::Conv& conv) {
  const std::vector<int64_t> ones = {1, 1};
  // The phases of an even filter differ in size, and a tap of zero in the smaller would spread a NaN.
  const auto is_wide = [&](size_t axis) {
    return conv.weights.shape[axis].bounds().min >= 3 && (conv.weights.shape[axis] % 2).is(1) &&
           conv.pads_before[axis - 2].as_int().value_or(-1) >= 0;
  };
  const auto holds_floats = [&](const Expr& load) { return is_float(graph.values[load.id()].type); };
  return conv.strides == ones && conv.dilations == ones && conv.groups == 1 && conv.sources.size() == 1 &&
         is_wide(2) && is_wide(3) && is_float(conv.weights.type) && graph.is_constant(conv.weights.element) &&
         std::ranges::all_of(loads_in(conv.weights.element), holds_floats) &&
         (node.domain[2] * node.domain[3]).bounds().max >= kFewestUpsampledPixels;
}

/// Output channel c of the phase (y, x) becomes channel (2 * y + x) * channels + c.
ir::Operand weights_of_phases(const ir::Operand& weights) {
  const ir::Shape& old = weights.shape;
  const ir::Shape shape = {old[0] * 4, old[1], old[2] / 2 + 1, old[3] / 2 + 1};
  const ir::Index at = axes(shape);
  const Expr phase = at[0] / old[0];
  Expr sum = ir::number(weights.element.type(), 0);
  for (int i = 0; i < 4; ++i) {
    const ir::Index index = {at[0] % old[0], at[1], at[2] * 2 - phase / 2 + i / 2,
                             at[3] * 2 - phase % 2 + i % 2};
    sum = sum + guarded(inside(index, old), weights.at(index));
  }
  return {weights.type, shape, sum};
}

}  // namespace

void shrink_upsampled_convolutions(ir::Graph& graph) {
  for (ir::Node& node : graph.nodes) {
    auto* conv = std::get_if<ir::Conv>(&node.core);
    if (conv == nullptr || !gains_from_phases(graph, node, *conv)) continue;
    const auto small = before_doubling(conv->sources[0]);
    if (!small) continue;

    const ir::Shape large = node.domain;
    const ir::Index shifts = {conv->pads_before[0] % 2, conv->pads_before[1] % 2};
    node.domain = {large[0], large[1] * 4, ceil_div(large[2] + shifts[0], 2),
                   ceil_div(large[3] + shifts[1], 2)};
    const ir::Index at = axes(node.domain);
    const Expr phase = at[1] / large[1];
    const ir::Index point = {at[0], at[1] % large[1], at[2] * 2 + phase / 2 - shifts[0],
                             at[3] * 2 + phase % 2 - shifts[1]};
    const Expr exists = inside(point, large);
    const auto moved = [&](const Expr& expr) {
      return replace_loads(substitute(expr, ir::Variable::axis, point), [&](const Expr& load) {
        const bool is_per_channel =
            load.axes_used() < 4 && !std::ranges::any_of(load.args(), &Expr::has_load);
        return is_per_channel ? load : graph.load(load.id(), index_of(load), exists & condition_of(load));
      });
    };
    for (ir::Store& store : node.stores) {
      store = {store.value, substitute(store.index, ir::Variable::axis, point), moved(store.element),
               exists & moved(store.when)};
    }
    conv->sources = {*small};
    conv->weights = weights_of_phases(conv->weights);
    for (Expr& pad : conv->pads_before) pad = ceil_div(pad, 2);
  }
}

}  // namespace nnpass::passes
