#include "kernels/portable/gemm/accumulators.h"

#include "ir/shape.h"

namespace nnpass::portable {

ir::Shape KStep::all_in(const BlockedGemm& product, const MatrixBlock& block) {
  return {product.taps[1], block.tile_k / block.k_slices / block.tile.depth, product.taps[0]};
}

KStep::KStep(const BlockedGemm& product, const MatrixBlock& block, const ir::Expr& number,
             const ir::Expr& slice) {
  const ir::Index at = unravel(number, all_in(product, block));
  shift = at[2] * product.lines_between_taps[0] + at[0] * product.lines_between_taps[1];
  left_k = slice * (block.tile_k / block.k_slices) + at[1] * block.tile.depth;
  right_k = (at[2] * product.taps[1] + at[0]) * block.tile_k + left_k;
}

}  // namespace nnpass::portable
