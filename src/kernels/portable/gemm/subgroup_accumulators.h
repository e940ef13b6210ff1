// The accumulator fragments of one subgroup, and the GEMM's epilogue. A fragment's layout is usually opaque,
// so the epilogue passes it through shared memory, where each thread reads neighbouring columns of one row.
// With mma's layout, the weights' columns are permuted instead, and a thread has those in its registers
// already.
#pragma once

#include <vector>

#include "kernels/portable/gemm/accumulators.h"

namespace nnpass::portable {

class SubgroupAccumulators : public Accumulators {
 public:
  /// The shared memory that `store` needs, in vectors.
  static int64_t vectors_needed(const MatrixBlock& block);

  /// The right operand of a block that stores from registers.
  static ir::Operand with_permuted_columns(ir::Operand right, const MatrixBlock& block);

  explicit SubgroupAccumulators(const BlockContext& context);

  void multiply_k_tile(const ir::Expr& k_tile) override;
  void store() override;

 protected:
  codegen::Fragment new_fragment(codegen::Fragment::Role role) const;
  ir::Expr k_slice() const { return subgroup_ % block_.k_slices; }

  const BlockContext& context_;
  codegen::Writer& w_;
  const MatrixBlock& block_;
  ir::Expr subgroup_;
  ir::Expr first_row_tile_;
  ir::Expr first_column_;
  /// By row tile and column tile.
  std::vector<std::vector<codegen::Fragment>> accumulators_;

 private:
  /// Columns of one row of a tile, which a thread stores together.
  struct Strip {
    ir::Expr row;
    ir::Expr column;
    ir::Expr exists;
  };

  void store_from_registers() const;
  void store_by_exchange() const;
  std::vector<Strip> own_strips(bool rows_are_adjacent) const;
  int window() const { return block_.pools ? 2 : 1; }
  void stage(codegen::Memory memory, const ir::Expr& row_tile) const;
  std::vector<ir::Expr> read(codegen::Memory memory, const ir::Expr& row, const ir::Expr& column) const;
  std::vector<ir::Expr> exchange(codegen::Memory memory, const ir::Expr& row_tile,
                                 const std::vector<Strip>& strips) const;
  void sync_epilogue_threads() const;

  int strip_;  ///< Columns in a Strip: one vector, if the output has the operands' type.
};

}  // namespace nnpass::portable
