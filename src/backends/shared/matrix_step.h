// The step that multiplies on a subgroup's matrix tiles, for any way of laying rows over a domain.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/kernel.h"

namespace nnpass::backends::shared {

/// How a workgroup's block of the result is shared out. Sizes in tiles are those of one subgroup.
struct MatrixBlock {
  Target::MatrixTile tile;
  int row_tiles = 2;
  int column_tiles = 4;
  int subgroups_down = 4;
  int subgroups_across = 1;
  int subgroups_deep = 1;  ///< Subgroups that share each round's depth.
  int depth = 32;          ///< Of the left operand, in one round.
  int pieces = 1;          ///< Workgroups that share the rounds.
  int in_turn = 1;         ///< The most blocks that a workgroup computes, each while it fetches for the next.
  /// All of those have the same right operand, of one round, which stays in shared memory.
  bool keeps_right = false;
  /// Tiles of rows whose loads, as of a residual, are in flight together.
  int stores_together = 1;
  /// The stores take the four sums of a 2x2 window as their results, at its first row. Tiles are rows of a
  /// picture.
  bool pools = false;
  bool unrolls_stores = false;

  int tiles_down() const { return row_tiles * subgroups_down; }
  int rows() const { return tiles_down() * tile.rows; }
  int columns() const { return column_tiles * subgroups_across * tile.columns; }
  int subgroups() const { return subgroups_down * subgroups_across * subgroups_deep; }
};

/// A product, cut into blocks and rounds.
///
/// Both operands are over (three axes of blocks, round, line, depth), with the weights zero where they have
/// run out. A line of the right one is a column. Lines of the left one are rows or, in a convolution, the
/// pixels that a block's windows cover: each tap then reads them again, a little further on.
struct BlockedProduct {
  ir::Operand left;
  /// Its blocks are (the left one's first axis or 1, blocks of columns, 1). Its depth runs over the taps.
  ir::Operand right;
  /// From the first line of one tile of rows to that of the next.
  int lines_between_tiles = 0;
  /// The taps, as (down, across), and the lines from one to the next.
  std::array<int, 2> taps = {1, 1};
  std::array<int, 2> lines_between_taps = {0, 0};
  /// Over (the left operand's blocks, row in the block, column, piece of the depth).
  std::vector<ir::Store> stores;
  /// If the left operand's lines are the pixels of a rectangle, its width.
  int lines_in_row = 0;
};

/// One round of a BlockedProduct.
struct SlabSizes {
  int64_t lines = 0;  ///< Of the left operand.
  int64_t line_depth = 0;
  int64_t taps = 1;
};

/// By a workgroup, in each round.
int64_t fetched_vectors(const MatrixBlock& block, const SlabSizes& sizes);

/// The shared memory of a workgroup.
int64_t matrix_step_bytes(const MatrixBlock& block, const SlabSizes& sizes);

/// How many share a processor. Zero if one would have too few registers. Under NVIDIA's Vulkan driver, all of
/// them together get no more shared memory than one may have.
int resident_workgroups(const Target& target, const MatrixBlock& block, const SlabSizes& sizes);

void add_matrix_step(plan::Builder& builder, BlockedProduct product, const MatrixBlock& block);

}  // namespace nnpass::backends::shared
