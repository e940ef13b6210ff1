// Accumulators whose weights, in bfloat16 parts, are too large for Vulkan's shared memory.
//
// Each subgroup streams them from their buffer, through the cache, straight into fragments. They are packed
// in the order of their use, and loaded a little ahead of it.
#pragma once

#include <vector>

#include "kernels/portable/gemm/subgroup_accumulators.h"

namespace nnpass::portable {

class StreamedAccumulators : public SubgroupAccumulators {
 public:
  /// What takes the place of the product's right operand. Its first two axes stay.
  static ir::Operand packed(plan::Builder& builder, const BlockedGemm& product, const MatrixBlock& block);

  explicit StreamedAccumulators(const BlockContext& context);

 protected:
  /// The number of a K step's first tile in the stream.
  ir::Expr first_tile_of(const ir::Expr& k_tile, const ir::Expr& step) const;
  /// Element `at` of a tile: (part, line in its eight, lane in its quad, eight of K, eight of lines, half).
  ir::Expr weight(const ir::Expr& tile, ir::Index at) const;
  /// The parts of a step's tile in that column. It starts the loads of a later tile.
  std::vector<codegen::Fragment> take_weights(const ir::Expr& first_tile, int column_tile) const;

  ir::Expr lane_;

 private:
  std::vector<ir::Expr> load_weights(const ir::Expr& tile) const;

  /// The words of the tiles that are loaded ahead.
  std::vector<std::vector<codegen::Variable>> ahead_;
};

}  // namespace nnpass::portable
