// The GEMM's arithmetic on a device without matrices. A thread holds one row of each of its subgroup's tiles,
// which in a direct convolution is a column of pixels, and stores it from its registers.
#pragma once

#include <span>
#include <vector>

#include "kernels/portable/gemm/accumulators.h"

namespace nnpass::portable {

/// The instructions of one thread for one K step.
struct ThreadInstructions {
  explicit ThreadInstructions(const MatrixBlock& block, bool shares_rows);

  double arithmetic;
  double loads;
};

class ThreadAccumulators : public Accumulators {
 public:
  explicit ThreadAccumulators(const BlockContext& context);

  void multiply_k_tile(const ir::Expr& k_tile) override;
  void store() override;

 private:
  using Words = std::vector<ir::Expr>;

  int columns() const { return block_.column_tiles * block_.tile.columns; }
  ir::Expr multiply_add(const ir::Expr& left, const ir::Expr& right, const ir::Expr& sum) const;
  void multiply_words(std::span<const Words> rows, const ir::Expr& first_k) const;
  void multiply_taps(const ir::Expr& first_step, int taps) const;
  void join_short_sums() const;

  const BlockContext& context_;
  codegen::Writer& w_;
  const MatrixBlock& block_;
  ir::Expr lane_;
  ir::Expr first_row_tile_;
  ir::Expr first_column_;
  /// Both go row by row. A word of short sums has the even terms in one half and the odd ones in the other.
  /// Two columns to a word would need each input in both halves, which halves the rate of an H100.
  std::vector<codegen::Variable> sums_;
  std::vector<codegen::Variable> short_sums_;
};

}  // namespace nnpass::portable
