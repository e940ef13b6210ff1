// The tiles of sums that one subgroup holds. They leave through shared memory, which gives each thread
// neighbouring columns of one row.
#pragma once

#include <vector>

#include "backends/shared/matrix_step.h"
#include "backends/shared/slab.h"
#include "kernel/writer.h"

namespace nnpass::backends::shared {

class SubgroupSums {
 public:
  /// The shared memory that `store` needs, in vectors.
  static int64_t vectors_needed(const MatrixBlock& block);

  /// They start as zeros.
  SubgroupSums(kernel::Writer& writer, const MatrixBlock& block, int subgroup_size);

  void add_round(const BlockedProduct& product, const Slab& left, const Slab& right) const;
  /// `stores` are flattened. `at` is a point of their domain: the block's first row and column.
  void store(const std::vector<ir::Store>& stores, kernel::Memory memory, const ir::Index& at) const;

 private:
  /// Columns of one row of a tile, which a thread stores together.
  struct Strip {
    ir::Expr row;
    ir::Expr column;
    ir::Expr exists;
  };

  std::vector<Strip> own_strips(bool rows_are_adjacent) const;
  int window() const { return block_.pools ? 2 : 1; }
  void publish(kernel::Memory memory, const ir::Expr& row_tile) const;
  std::vector<ir::Expr> read(kernel::Memory memory, const ir::Expr& row, const ir::Expr& column) const;
  std::vector<ir::Expr> take(kernel::Memory memory, const ir::Expr& row_tile,
                             const std::vector<Strip>& strips) const;
  void wait_for_sharers() const;

  kernel::Writer& w_;
  const MatrixBlock& block_;
  int lanes_;
  int strip_;  ///< The columns of one: a vector, if the result has the type of the factors.
  ir::Expr subgroup_;
  ir::Expr first_row_tile_;
  ir::Expr first_column_;
  kernel::Tile right_;
  std::vector<kernel::Tile> lefts_;
  std::vector<std::vector<kernel::Tile>> sums_;
};

}  // namespace nnpass::backends::shared
