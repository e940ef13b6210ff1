// How threads are mapped onto an iteration space so that their accesses are vectorised and coalesced.
//
// Everything here looks at flattened offsets, never at layouts, so it holds for any view of any layout.
#pragma once

#include <optional>
#include <vector>

#include "codegen/writer.h"
#include "ir/node.h"

namespace nnpass::portable {

/// How far `offset` moves, on average, for one step along an axis of `space`.
double mean_stride(const ir::Expr& offset, const ir::Shape& space, int axis);

/// The axes from `first` to `last` - 1, sorted by decreasing stride in `offset`.
std::vector<int> memory_order(const ir::Expr& offset, const ir::Shape& space, int first, int last);

/// Along `axis`, `length` consecutive elements from a multiple of `length` form one aligned vector.
struct Run {
  int axis = 0;
  int length = 1;
};
/// The length of the longest run along an axis: a power of two up to `limit`.
int run_length(const ir::Expr& offset, const ir::Shape& space, int axis, int limit);
/// The longest along any axis, if one is longer than 1.
std::optional<Run> longest_run(const ir::Expr& offset, const ir::Shape& space, int limit);

/// The load in `exprs` that touches the most elements over `space`.
std::optional<ir::Expr> largest_load(const std::vector<ir::Expr*>& exprs, const ir::Shape& space);

/// Merges axes that are adjacent in `order`, wherever that adds no division to `exprs`. The outer axis is
/// left with an extent of 1.
void merge_axes(ir::Shape& space, const std::vector<int>& order, const std::vector<ir::Expr*>& exprs);

/// Undoes a reshape that made one axis of channels and pixels, which may lie in any order. An axis from
/// `first` on is split where `guides` divide it, and its inner part becomes a new last axis.
void split_reshaped_axes(ir::Shape& space, int first, const std::vector<ir::Expr*>& exprs,
                         const std::function<std::vector<ir::Expr>()>& guides);

/// The largest unroll factor for `exprs` that keeps the kernel's code to a reasonable size.
int affordable_copies(const std::vector<ir::Expr*>& exprs);

std::vector<ir::Expr*> exprs_of(std::vector<ir::Store>& stores);

/// Cuts some axes of a space into tiles. A thread handles all the points of a tile at once.
struct Tiling {
  Tiling(ir::Shape space, std::vector<int> order)
      : space(std::move(space)), order(std::move(order)), tile_shape(this->space.size(), 1) {}

  ir::Shape space;
  std::vector<int> order;       ///< The axes that are cut, outermost first.
  std::vector<int> tile_shape;  ///< A tile's extent along each axis.

  ir::Expr tile_count() const;
  int tile_size() const;
  /// The points of a tile, the last of which may lie outside the space. Other axes are taken from `base`.
  std::vector<ir::Index> points(codegen::Writer& writer, const ir::Expr& tile, ir::Index base = {}) const;
};

}  // namespace nnpass::portable
