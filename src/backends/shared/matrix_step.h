// The step that multiplies float16 on a subgroup's matrix tiles, for any way of laying rows over a domain.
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
  int depth = 32;  ///< Of the left operand, in one round.
  int pieces = 1;  ///< Workgroups that share the rounds.
  /// Vectors of the result whose loads, as of a residual, a thread has in flight together.
  int stores_together = 1;

  int tiles_down() const { return row_tiles * subgroups_down; }
  int rows() const { return tiles_down() * tile.rows; }
  int columns() const { return column_tiles * subgroups_across * tile.columns; }
  int subgroups() const { return subgroups_down * subgroups_across; }
};

/// A product, cut into blocks and rounds.
///
/// Both operands are over (three axes of blocks, round, line, depth), with zeros where they have run out. A
/// line of the right one is a column. Lines of the left one are rows or, in a convolution, the pixels that a
/// block's windows cover: each tap then reads them again, a little further on.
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
};

/// The shared memory of a workgroup whose left operand has that many lines.
int64_t matrix_step_bytes(const MatrixBlock& block, int64_t lines, int64_t taps);

void add_matrix_step(plan::Builder& builder, BlockedProduct product, const MatrixBlock& block);

}  // namespace nnpass::backends::shared
