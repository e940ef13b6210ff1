// Chooses the block of a matrix product, by an estimate of its time.
#pragma once

#include <array>
#include <vector>

#include "backends/shared/matrix_forms.h"

namespace nnpass::backends::shared {

inline constexpr std::array kDepthPieces = {1, 2, 3, 4, 6, 8, 12, 16};
inline constexpr std::array kBlocksInTurn = {1, 2, 4, 8};

/// A node in one form.
class MatrixProblem {
 public:
  /// With `pools`, a 2x2 maximum of the result is what leaves the kernel.
  MatrixProblem(const plan::Site& site, const Target::MatrixTile& tile, Form form, bool pools);

  Form form() const { return form_; }
  bool pools() const { return pools_; }

  /// Makes what follows from the block's other members fit them.
  void complete(MatrixBlock& block) const;
  bool fits(const MatrixBlock& block) const;
  /// In cycles.
  double estimate(const MatrixBlock& block) const;
  /// It may not fit, if nothing does.
  MatrixBlock best_block() const;
  /// One that asks little of the device.
  MatrixBlock short_block() const;

 private:
  struct Best {
    MatrixBlock block;
    double time;
  };
  struct Cycles {
    double round;
    double stores;
  };

  Cycles busy_cycles(const MatrixBlock& block, const SlabSizes& slabs) const;
  Cycles lone_cycles(const MatrixBlock& block, const SlabSizes& slabs) const;
  int64_t row_blocks(const MatrixBlock& block) const;
  int64_t column_blocks(const MatrixBlock& block) const;
  int64_t rounds(const MatrixBlock& block) const;
  double estimate(const MatrixBlock& block, const SlabSizes& slabs) const;
  std::vector<MatrixBlock> shapes() const;
  void consider(MatrixBlock block, Best& best) const;

  const Target* target_;
  Target::MatrixTile tile_;
  Form form_;
  bool pools_;
  ir::Node node_;
  ProductSizes sizes_;
  double gather_cycles_;
  bool has_residual_ = false;
  double bytes_ = 0;  ///< That the node reads and writes.
};

}  // namespace nnpass::backends::shared
