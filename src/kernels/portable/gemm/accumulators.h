// What the GEMM kernel's main loop needs of each kind of arithmetic.
#pragma once

#include "codegen/writer.h"
#include "kernels/portable/gemm/matrix_step.h"
#include "kernels/portable/gemm/shared_tile.h"

namespace nnpass::portable {

/// One block of the output, as a workgroup computes it.
struct BlockContext {
  codegen::Writer& writer;
  const BlockedGemm& product;  ///< Flattened.
  const MatrixBlock& block;
  int lanes;  ///< Of a subgroup.
  const SharedTile& left;
  const SharedTile* right;  ///< Null if it is not staged.
  /// What holds the tiles, and is free for the epilogue.
  codegen::Memory memory;
  /// The left operand's block axes, and the split-K index.
  ir::Index at;
  ir::Expr column_block;

  /// A point of the stores' domain, given a row and a column of the block.
  ir::Index point(const ir::Expr& row, const ir::Expr& column) const {
    return {at[0], at[1], at[2], row, column_block * block.columns() + column, at[3]};
  }
};

/// One of the steps into which a K tile is cut: a tile's depth at one tap.
struct KStep {
  /// Vertical taps come innermost: each then needs only one row of the left operand that the tap before did
  /// not.
  static ir::Shape all_in(const BlockedGemm& product, const MatrixBlock& block);
  /// `slice` is the subgroup's, with sliced-K.
  KStep(const BlockedGemm& product, const MatrixBlock& block, const ir::Expr& number,
        const ir::Expr& slice = 0);

  ir::Expr shift;  ///< Of the left operand's lines.
  ir::Expr left_k;
  ir::Expr right_k;
};

/// They start at zero.
class Accumulators {
 public:
  virtual ~Accumulators() = default;

  /// Of the tile that is staged. `k_tile` counts over all splits of K.
  virtual void multiply_k_tile(const ir::Expr& k_tile) = 0;
  /// The epilogue.
  virtual void store() = 0;
};

}  // namespace nnpass::portable
