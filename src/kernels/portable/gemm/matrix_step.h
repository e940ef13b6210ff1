// The GEMM kernel, for every form in matrix_forms.h and every kind of arithmetic.
#pragma once

#include <cstdint>
#include <vector>

#include "plan/kernel.h"

namespace nnpass::portable {

enum class Arithmetic : uint8_t {
  matrices,        ///< Of float16 or int8.
  split_matrices,  ///< float32 as three bfloat16 parts; see parts/float32_parts.h.
  words,           ///< float32 multiply-adds, or dot products of four int8.
  pair_dots,       ///< Dot products of two float16, added to float32.
  short_sums,      ///< Packed float16 multiply-adds, whose sums move to float32 every `kShortSumTerms` terms.
};

/// The most terms in a short sum. Its error grows with their root, and at 24 is twice that of its factors.
inline constexpr int kShortSumTerms = 24;

/// What multiplies. Without matrices, `tile.rows` threads stand for a subgroup: each has one row of the tile,
/// and K steps by one vector.
struct Multiplier {
  Target::MatrixTile tile;
  Arithmetic arithmetic = Arithmetic::matrices;
  /// The weights are constant and the layout is mma's, so their columns can be permuted for the epilogue.
  bool may_store_from_registers = false;

  bool uses_matrices() const { return arithmetic <= Arithmetic::split_matrices; }
  /// Otherwise the weights go from their buffer straight to fragments.
  bool stages_right() const { return arithmetic != Arithmetic::split_matrices; }
  int lanes(const Target& target) const { return uses_matrices() ? target.subgroup_size : tile.rows; }
};

/// How a workgroup's block of the output is divided. `row_tiles` and `column_tiles` count the tiles of one
/// subgroup.
struct MatrixBlock : Multiplier {
  int row_tiles = 2;
  int column_tiles = 4;
  int subgroups_down = 4;
  int subgroups_across = 1;
  int k_slices = 1;              ///< Sliced-K: the subgroups that divide each K tile.
  int tile_k = 32;               ///< The length of a K tile of the left operand.
  int k_splits = 1;              ///< Split-K: the workgroups that divide K.
  int blocks_per_workgroup = 1;  ///< At most. Each block prefetches the next one's first K tile.
  /// The workgroup's blocks all use the same single K tile of the right operand, so it stays in shared
  /// memory.
  bool right_is_resident = false;
  /// How many rows of matrix tiles issue their epilogue loads, such as a residual's, together.
  int stores_together = 1;
  /// A 2x2 max pool is fused: the stores get a window's four accumulators as results, at the window's first
  /// row. Each row of matrix tiles is then one row of the picture.
  bool pools = false;
  bool unrolls_stores = false;
  /// Without matrices: the code has each tap of a short column of the filter, so that they share their rows.
  bool unrolls_taps = false;

  bool stores_from_registers() const { return may_store_from_registers && k_slices == 1 && !pools; }
  int tiles_down() const { return row_tiles * subgroups_down; }
  int rows() const { return tiles_down() * tile.rows; }
  int columns() const { return column_tiles * subgroups_across * tile.columns; }
  int subgroups() const { return subgroups_down * subgroups_across * k_slices; }
};

/// A GEMM, cut into output blocks and K tiles.
///
/// Both operands have the axes (three axes of blocks, K tile, line, K within the tile), and the weights are
/// padded with zeros. A line is one M or N position. In the right operand it is a column. In the left one it
/// is a row or, in a direct convolution, an input pixel of the block or its halo; each tap then reads the
/// same lines at a different offset.
struct BlockedGemm {
  ir::Operand left;
  /// Its block axes are (the left operand's first axis or 1, column blocks, 1). Its K includes the taps.
  ir::Operand right;
  /// The distance in lines between consecutive rows of matrix tiles.
  int lines_between_tiles = 0;
  /// The taps, as (down, across), and the lines from one to the next.
  std::array<int, 2> taps = {1, 1};
  std::array<int, 2> lines_between_taps = {0, 0};
  /// Their axes are (the left operand's block axes, row in the block, column, split-K index).
  std::vector<ir::Store> stores;
  /// If the left operand's lines are the pixels of a rectangle, its width.
  int lines_in_row = 0;
  /// For Arithmetic::split_matrices.
  double least_sure_sum = 0;
};

/// The sizes of a BlockedGemm's shared-memory tiles.
struct SharedTileSizes {
  int64_t lines = 0;  ///< Of the left operand.
  int64_t line_k = 0;
  int64_t taps = 1;
};

/// The vectors that a workgroup loads for each K tile.
int64_t fetched_vectors(const MatrixBlock& block, const SharedTileSizes& sizes);

/// The shared memory of a workgroup.
int64_t matrix_step_bytes(const MatrixBlock& block, const SharedTileSizes& sizes);

/// Occupancy: the workgroups that fit on a multiprocessor, or zero if a thread would run out of registers.
/// NVIDIA's Vulkan driver gives all of them together only as much shared memory as one workgroup may have.
int resident_workgroups(const Target& target, const MatrixBlock& block, const SharedTileSizes& sizes);

void add_matrix_step(plan::Builder& builder, BlockedGemm product, const MatrixBlock& block);

}  // namespace nnpass::portable
