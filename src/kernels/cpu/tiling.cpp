#include "kernels/cpu/tiling.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "base/integers.h"
#include "ir/polynomial.h"
#include "ir/rewrite.h"

namespace nnpass::cpu {
namespace {

using ir::Expr;

/// With fewer columns than this, another axis makes better vectors.
constexpr int64_t kFewestColumns = 8;

template <class Nest, class Visitor>
void for_each_in_nest(Nest& nest, const Visitor& visitor) {
  for (auto& store : nest.stores) {
    visitor(store.index[0]);
    visitor(store.element);
    visitor(store.when);
  }
  for (auto& element : nest.elements) visitor(element);
}

/// Roughly how far an offset moves along an axis. INT64_MAX if it does not.
int64_t rough_stride(const Expr& offset, int axis) {
  int64_t least = INT64_MAX;
  const ir::Polynomial polynomial(offset);
  for (const ir::Term& term : polynomial.terms()) {
    int64_t stride = std::abs(term.coefficient);
    bool moves = false;
    for (const Expr& atom : term.atoms) {
      moves = moves || (atom.axes_used() >> axis & 1) != 0;
      if (atom.axes_used() == 0) stride = saturating_mul(stride, std::max<int64_t>(atom.bounds().max, 1));
    }
    if (moves) least = std::min({least, stride, INT64_MAX - 1});
  }
  return least;
}

/// The offsets of the nest's accesses. The first is the one that matters most: that of a store or, in a
/// reduction, that of the load which reads most.
std::vector<Expr> offsets_in(const LoopNest& nest) {
  std::vector<Expr> offsets;
  const auto add_loads = [&](const Expr& expr) {
    const auto known = std::ssize(offsets);
    for (const Expr& load : loads_in(expr)) offsets.push_back(load.arg(1));
    std::stable_sort(offsets.begin() + known, offsets.end(), [](const Expr& a, const Expr& b) {
      return std::popcount(a.axes_used()) > std::popcount(b.axes_used());
    });
  };
  for (const Expr& element : nest.elements) add_loads(element);
  for (const ir::Store& store : nest.stores) offsets.push_back(store.index[0]);
  for (const ir::Store& store : nest.stores) add_loads(store.element);
  return offsets;
}

/// The axes that are longer than 1, by their stride in `offset`: innermost first.
std::vector<int> by_stride(const ir::Shape& space, const Expr& offset) {
  std::vector<int> axes;
  Point strides = {};
  for (int axis = static_cast<int>(space.size()); axis-- > 0;) {
    if (!space[axis].is(1)) axes.push_back(axis);
    strides[axis] = rough_stride(offset, axis);
  }
  std::ranges::stable_sort(axes, {}, [&](int axis) { return strides[axis]; });
  return axes;
}

/// The longest axis along which a gather that varies by column keeps its coordinates, as a warp's channels
/// do; or -1.
int axis_sharing_coordinates(const LoopNest& nest, const std::vector<Expr>& offsets, int column) {
  uint32_t of_gathers = 0;
  uint32_t of_coordinates = 0;
  for (const Expr& offset : offsets) {
    if (offset.has_load()) of_gathers |= offset.axes_used();
    for (const Expr& load : loads_in(offset)) of_coordinates |= load.axes_used();
  }
  int longest = -1;
  for (int axis = 0; axis < std::ssize(nest.space) && (of_coordinates >> column & 1) != 0; ++axis) {
    if (((of_gathers & ~of_coordinates) >> axis & 1) == 0) continue;
    if (longest < 0 || nest.space[axis].bounds().max > nest.space[longest].bounds().max) longest = axis;
  }
  return longest;
}

bool try_merge(LoopNest& nest, int outer, int inner) {
  if ((outer < nest.first_reduced) != (inner < nest.first_reduced)) return false;
  const Expr extent = nest.space[outer] * nest.space[inner];
  ir::Index forward(nest.space.size());
  forward[outer] = 0;
  forward[inner] = ir::axis(inner, extent);
  ir::Index back(nest.space.size());
  back[inner] = ir::axis(outer, nest.space[outer]) * nest.space[inner] + ir::axis(inner, nest.space[inner]);

  LoopNest merged = nest;
  bool is_same = true;
  for_each_in_nest(merged, [&](Expr& expr) {
    if (!is_same) return;
    const Expr before = expr;
    expr = substitute(before, ir::Variable::axis, forward);
    is_same = substitute(expr, ir::Variable::axis, back) == before;
  });
  if (!is_same) return false;
  merged.space[outer] = 1;
  merged.space[inner] = extent;
  nest = std::move(merged);
  return true;
}

}  // namespace

void merge_axes(LoopNest& nest) {
  const std::vector<Expr> offsets = offsets_in(nest);
  if (offsets.empty()) return;
  int inner = -1;
  for (const int axis : by_stride(nest.space, offsets[0])) {
    if (inner < 0 || !try_merge(nest, axis, inner)) inner = axis;
  }
}

Tiling choose_tiling(const LoopNest& nest) {
  const std::vector<Expr> offsets = offsets_in(nest);
  const std::vector<int> axes = by_stride(nest.space, offsets.empty() ? Expr(0) : offsets[0]);
  Tiling tiling = {.order = {axes.rbegin(), axes.rend()}};
  if (axes.empty()) return tiling;

  const auto length = [&](int axis) { return std::min(nest.space[axis].bounds().max, kFewestColumns); };
  const int column = std::ranges::max(axes, {}, length);
  tiling.axes.column = column;
  // A tile then computes each coordinate once for several rows.
  tiling.axes.row = axis_sharing_coordinates(nest, offsets, column);
  tiling.transposes = tiling.axes.row >= 0;
  if (tiling.transposes) return tiling;
  for (const Expr& offset : offsets) {
    const int innermost = by_stride(nest.space, offset)[0];
    const int64_t stride = rough_stride(offset, column);
    if (stride == INT64_MAX || rough_stride(offset, innermost) >= stride) continue;
    tiling.axes.row = innermost;
    tiling.transposes = true;
    return tiling;
  }
  // Rows make up for columns that do not fill the tile.
  const int64_t wanted =
      std::clamp<int64_t>(kTileLanes / std::max<int64_t>(nest.space[column].bounds().max, 1), 2, 8);
  std::vector<int> others = axes;
  std::erase(others, column);
  const auto rows = [&](int axis) { return std::min(nest.space[axis].bounds().max, wanted); };
  if (!others.empty()) tiling.axes.row = std::ranges::max(others, {}, rows);
  return tiling;
}

Tile Tiling::tile_for(const Point& extents) const {
  const auto extent = [&](int axis) { return axis < 0 ? 1 : std::max<int64_t>(extents[axis], 1); };
  const int64_t fewest_rows = transposes ? std::min(extent(axes.row), kWidestVector) : 1;
  const int64_t most_columns = kTileLanes / fewest_rows / kWidestVector * kWidestVector;
  const int64_t columns = std::min(extent(axes.column), most_columns);
  return {.rows = std::min(extent(axes.row), kTileLanes / columns), .columns = columns};
}

Point extents_for(const ir::Shape& space, std::span<const int64_t> sizes) {
  Point extents = {};
  for (size_t i = 0; i < space.size(); ++i) extents[i] = evaluate(space[i], sizes);
  return extents;
}

TileWalk::TileWalk(std::span<const int> order, TileAxes axes, const Tile& largest, const Point& begin,
                   const Point& end)
    : order_(order), axes_(axes), rows_(largest.rows), columns_(largest.columns), begin_(begin), end_(end) {}

int64_t TileWalk::count() const {
  int64_t tiles = 1;
  for (const int axis : order_)
    tiles *= ceil_div(std::max<int64_t>(end_[axis] - begin_[axis], 0), step(axis));
  return tiles;
}

void TileWalk::place(int axis, int64_t position, Tile& tile) const {
  tile.origin[axis] = position;
  if (axis == axes_.row) tile.rows = std::min(rows_, end_[axis] - position);
  if (axis == axes_.column) tile.columns = std::min(columns_, end_[axis] - position);
}

void TileWalk::seek(int64_t number, Tile& tile) const {
  for (auto axis = order_.rbegin(); axis != order_.rend(); ++axis) {
    const int64_t tiles = ceil_div(end_[*axis] - begin_[*axis], step(*axis));
    place(*axis, begin_[*axis] + floor_mod(number, tiles) * step(*axis), tile);
    number = floor_div(number, tiles);
  }
}

void TileWalk::advance(Tile& tile) const {
  for (auto axis = order_.rbegin(); axis != order_.rend(); ++axis) {
    const int64_t next = tile.origin[*axis] + step(*axis);
    place(*axis, next < end_[*axis] ? next : begin_[*axis], tile);
    if (next < end_[*axis]) return;
  }
}

int64_t tiles_in_a_piece(int64_t work) {
  constexpr int64_t kWorkInAPiece = 32 * 1024;
  return std::max<int64_t>(kWorkInAPiece / std::max<int64_t>(work, 1), 1);
}

}  // namespace nnpass::cpu
