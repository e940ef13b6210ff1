#include "kernels/portable/gemm/accumulators.h"

#include "ir/shape.h"

namespace nnpass::portable {

ir::Shape KStep::all_in(const BlockContext& context) {
  const MatrixBlock& block = context.block;
  return {context.product.taps[1], block.tile_k / block.k_slices / block.tile.depth, context.product.taps[0]};
}

KStep::KStep(const BlockContext& context, const ir::Expr& number, const ir::Expr& slice) {
  const BlockedGemm& product = context.product;
  const MatrixBlock& block = context.block;
  const ir::Index at = unravel(number, all_in(context));
  shift = at[2] * product.lines_between_taps[0] + at[0] * product.lines_between_taps[1];
  left_k = slice * (block.tile_k / block.k_slices) + at[1] * block.tile.depth;
  right_k = (at[2] * product.taps[1] + at[0]) * block.tile_k + left_k;
}

}  // namespace nnpass::portable
