// shared.map: the vectorised elementwise kernel, for any Map or Concat.
//
// Tiling: threads follow the memory order of the first store, and each writes one vector of up to 16 bytes.
// In a transpose, a thread takes a 2-D tile, so that its loads are vectors too.
#include <algorithm>
#include <bit>

#include "codegen/coalesce.h"
#include "ir/index_algebra.h"
#include "ir/shape.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/parts/step_builder.h"
#include "kernels/portable/parts/tiling.h"
#include "plan/cost.h"

namespace nnpass::portable {
namespace {

using ir::Expr;

/// Extends a thread's tile along the axis in which the largest load is contiguous, if neither the thread nor
/// its neighbours move along that axis yet. This happens in a change of layout.
void widen_for_load(Tiling& tiling, const StepBuilder& step, const Expr& load, int budget) {
  const auto run =
      longest_run(load.arg(1), tiling.space, std::min(16 / byte_size(step.type_of(load.id())), 8));
  if (!run || tiling.tile_shape[run->axis] > 1 || run->axis == tiling.order.back()) return;
  const Expr& extent = tiling.space[run->axis];
  const int vector_width =
      extent.as_int() && *extent.as_int() < run->length ? static_cast<int>(*extent.as_int()) : run->length;
  if (vector_width > budget || !provably_multiple(extent, vector_width)) return;
  int& store_width = *std::ranges::max_element(tiling.tile_shape);
  while (store_width * vector_width > budget)
    store_width = static_cast<int>(std::bit_ceil(unsigned(store_width)) / 2);
  tiling.tile_shape[run->axis] = vector_width;
}

Tiling tiling_for_map(const StepBuilder& step, ir::Shape space, std::vector<ir::Store>& stores) {
  const std::vector<Expr*> exprs = exprs_of(stores);
  const Expr& offset = stores[0].index[0];
  const int rank = static_cast<int>(space.size());
  merge_axes(space, memory_order(offset, space, 0, rank), exprs);
  Tiling tiling(space, memory_order(offset, space, 0, rank));

  const int most = schedule_figure(step.target(), "map/elements");
  const int budget = static_cast<int>(std::bit_floor(unsigned(std::min(affordable_copies(exprs), most))));
  if (const auto run =
          longest_run(offset, space, std::min(16 / byte_size(step.type_of(stores[0].value)), budget))) {
    tiling.tile_shape[run->axis] =
        static_cast<int>(std::min<int64_t>(run->length, space[run->axis].bounds().max));
  }
  // Move axes that a single tile covers to the front, so that `order.back()` is the axis along which
  // neighbouring threads differ.
  std::stable_partition(tiling.order.begin(), tiling.order.end(),
                        [&](int axis) { return space[axis].is(tiling.tile_shape[axis]); });
  if (const auto load = largest_load(exprs, space)) widen_for_load(tiling, step, *load, budget);
  return tiling;
}

}  // namespace

void add_map(plan::Builder& builder, const ir::Node& node) {
  if (node.stores.empty() || element_count(node.domain).is(0)) return;
  StepBuilder step(builder);
  std::vector<ir::Store> stores = step.flatten(node.stores);
  const Tiling tiling = tiling_for_map(step, node.domain, stores);
  const Expr tiles = tiling.tile_count();
  const int threads = usual_threads(step.target());

  codegen::Writer w = step.begin("map", ceil_div(tiles, threads), threads);
  const Expr tile = w.group() * threads + w.thread();
  w.when(lt(tile, tiles), [&] {
    const std::vector<ir::Index> points = tiling.points(w, w.let_below(tile, tiles));
    const auto store_points = [&](bool checked) {
      std::vector<ir::Store> all;
      for (const ir::Index& point : points) {
        append_stores_at(all, stores, point, {}, checked ? inside(point, tiling.space) : ir::boolean(true));
      }
      store_together(w, all);
    };
    w.when(
        inside(points.back(), tiling.space), [&] { store_points(false); }, [&] { store_points(true); });
  });
  step.finish(std::move(w));
}

plan::Answer offer_map(plan::Site& site) {
  ir::Node node = definition_of(site.node());
  if (node.as<ir::Map>() == nullptr) return plan::Decline{"takes only Map and Concat"};
  if (auto decline = lacks_types_for(site)) return *std::move(decline);
  plan::Work work;
  if (const auto* concat = site.node().as<ir::Concat>()) {
    // A vector that spans parts is gathered element by element, and each element tries every part.
    const auto is_ragged = [&](const ir::Operand& part) {
      return !provably_multiple(part.shape[concat->axis], 4);
    };
    if (std::ranges::any_of(concat->parts, is_ragged)) {
      work.counts["tried_parts"] =
          plan::count_of(node.domain) * static_cast<double>(concat->parts.size()) / site.target.processors;
    }
  }
  return plan::Offer{.build = [node = std::move(node)](plan::Builder& builder) { add_map(builder, node); },
                     .work = work,
                     .can_work_in_place = true};
}

}  // namespace nnpass::portable
