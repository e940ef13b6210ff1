// shared.scatter: copies the data, and then writes each target once. The updates are sorted by their targets,
// and the last of each run writes: its own value, or the run's total from a segmented scan. No atomics are
// used, so the order of a sum is fixed.
#include <utility>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/parts/step_builder.h"
#include "kernels/portable/routines/parts.h"
#include "plan/dense.h"

namespace nnpass::portable {
namespace {

void add_scatter(plan::Builder& builder, const ir::Node& node, ir::ValueId result) {
  using ir::Expr;
  const ir::Scatter& scatter = *node.runs<ir::Scatter>();
  const std::vector<ir::Operand>& inputs = node.as<ir::Routine>()->inputs;
  const size_t axis = inputs[1].shape.size() - 1;
  const ir::Shape places = around_axis(node.domain, axis);
  const ir::Shape space = around_axis(inputs[2].shape, axis);
  const ir::Index at = axes(space);
  add_map(builder, {ir::Map(), node.domain, {{result, axes(node.domain), inputs[0].element}}});

  const ir::Operand targets = with_shape(inputs[1], {space[0], space[1]});
  const ir::ValueId order = scatter.has_unique_targets ? -1 : ascending_order(builder, targets);
  const auto update_at = [&](const Expr& place) {
    return order < 0 ? place : position_below(builder.graph().load(order, {at[0], place}), space[1]);
  };
  const auto target_at = [&](const Expr& place) {
    return guarded(inside(place, space[1]), targets.at({at[0], update_at(place)}), -1);
  };
  const Expr target = target_at(at[1]);
  const Expr update = with_shape(inputs[2], space).at({at[0], update_at(at[1]), at[2]});
  const ir::Index place = {at[0], position_below(target, places[1]), at[2]};
  ir::Store store = {result, ir::unravel(ravel(place, places), node.domain), update,
                     inside(target, cast(DataType::i32, places[1]))};
  if (order >= 0) store.when = store.when & ne(target, target_at(at[1] + 1));
  if (!scatter.combine.defined()) return add_map(builder, {ir::Map(), space, {store}});

  // A tuple is a total, and whether a run begins within what it covers.
  const DataType type = inputs[0].type;
  const auto combine = [&](const Expr& a, const Expr& b) {
    return substitute(scatter.combine, ir::Variable::local, {a, b});
  };
  const Expr later = ir::local(2, type);
  const Expr later_begins = ir::local(3, DataType::i32);
  store.element = combine(with_shape(inputs[0], places).at(place), ir::result(0, type));
  add_scan(builder, {space,
                     {update, cast(DataType::i32, ne(target, target_at(at[1] - 1)))},
                     {select(eq(later_begins, 0), combine(ir::local(0, type), later), later),
                      ir::local(1, DataType::i32) | later_begins},
                     {store}});
}

}  // namespace

plan::Answer offer_scatter(plan::Site& site) {
  if (site.node().runs<ir::Scatter>() == nullptr) return plan::Decline{"takes only Scatter"};
  if (auto decline = lacks_types_for(site)) return *std::move(decline);
  return plan::offer_with_dense_result(site.node(), 3, add_scatter);
}

}  // namespace nnpass::portable
