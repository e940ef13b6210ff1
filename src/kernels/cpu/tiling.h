// Tiles a loop nest so that it walks memory in order.
#pragma once

#include <span>
#include <vector>

#include "ir/node.h"
#include "kernels/cpu/tape/frame.h"

namespace nnpass::cpu {

/// Flattened expressions and stores over one space.
struct LoopNest {
  ir::Shape space;
  std::vector<ir::Expr> elements;
  std::vector<ir::Store> stores;
  /// The axes from this one on are reduced. They never merge with those before.
  int first_reduced = kMostAxes;
};

/// The tile axes and loop order of a nest.
struct Tiling {
  TileAxes axes;
  /// Outermost first. Axes of extent 1 are left out.
  std::vector<int> order;
  /// Memory is contiguous along the rows for some accesses, or they share work, so a tile should have
  /// several.
  bool transposes = false;

  /// The largest tile for a box of those extents.
  Tile tile_for(const Point& extents) const;
};

/// Merges an axis with its outer neighbour, which gets the extent 1, wherever no expression can tell the
/// difference.
void merge_axes(LoopNest& nest);

Tiling choose_tiling(const LoopNest& nest);

Point extents_for(const ir::Shape& space, std::span<const int64_t> sizes);

/// Visits the tiles of a box along some of its axes.
class TileWalk {
 public:
  TileWalk(std::span<const int> order, TileAxes axes, const Tile& largest, const Point& begin,
           const Point& end);

  int64_t count() const;
  /// Both change only the coordinates along this walk's axes. The walk wraps round after the last tile.
  void seek(int64_t number, Tile& tile) const;
  void advance(Tile& tile) const;

 private:
  int64_t step(int axis) const { return axis == axes_.row ? rows_ : axis == axes_.column ? columns_ : 1; }
  void place(int axis, int64_t position, Tile& tile) const;

  std::span<const int> order_;
  TileAxes axes_;
  int64_t rows_;
  int64_t columns_;
  Point begin_;
  Point end_;
};

/// How many tiles make a work item (a piece) that is worth handing to a thread, if each costs `work` lane
/// operations.
int64_t tiles_in_a_piece(int64_t work);

}  // namespace nnpass::cpu
