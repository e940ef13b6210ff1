#include <algorithm>
#include <memory>

#include "base/integers.h"
#include "kernels/cpu/copy.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/tiling.h"

namespace nnpass::cpu {
namespace {

class MapTask final : public plan::HostTask {
 public:
  MapTask(Isa isa, const plan::Signature& signature, const LoopNest& nest)
      : space_(nest.space),
        tiling_(choose_tiling(nest)),
        tape_(isa, signature, {.axes = tiling_.axes, .stores = nest.stores}) {}

  int64_t pieces(std::span<const int64_t> sizes) const override {
    const Schedule schedule = schedule_for(sizes);
    return ceil_div(schedule.walk.count(), schedule.tiles_in_piece);
  }

  int64_t thread_bytes() const override { return tape_.frame_bytes(); }

  void run(const Call& call, int64_t piece) const override {
    const auto [walk, tiles_in_piece] = schedule_for(call.sizes);
    Frame frame(tape_, call, call.thread_memory);
    Tile tile;
    walk.seek(piece * tiles_in_piece, tile);
    for (int64_t left = std::min(tiles_in_piece, walk.count() - piece * tiles_in_piece); left > 0; --left) {
      frame.run(tile);
      walk.advance(tile);
    }
  }

 private:
  struct Schedule {
    TileWalk walk;
    int64_t tiles_in_piece;
  };

  Schedule schedule_for(std::span<const int64_t> sizes) const {
    const Point extents = extents_for(space_, sizes);
    const Tile largest = tiling_.tile_for(extents);
    return {TileWalk(tiling_.order, tiling_.axes, largest, {}, extents),
            tiles_in_a_piece(tape_.work(largest.rows * largest.columns))};
  }

  ir::Shape space_;
  Tiling tiling_;
  Tape tape_;
};

}  // namespace

plan::Answer offer_map(plan::Site& site) {
  const ir::Node node = definition_of(site.node());
  if (node.as<ir::Map>() == nullptr) return plan::Decline{"the node is not a map"};
  const auto build = [node](plan::Builder& builder) {
    const Isa isa = parse_isa(builder.target().architecture);
    plan::Signature signature(builder);
    auto task = copy_task(isa, builder, signature, node);
    if (task == nullptr) {
      LoopNest nest = {.space = node.domain};
      for (const ir::Store& store : node.stores) nest.stores.push_back(signature.flatten(store));
      merge_axes(nest);
      task = std::make_shared<MapTask>(isa, signature, nest);
    }
    builder.add_step(signature, task);
  };
  return plan::Offer{.build = build, .can_work_in_place = true};
}

}  // namespace nnpass::cpu
