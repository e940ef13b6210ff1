// What the offers of shared.matrix_product and shared.tiled_product have in common.
#pragma once

#include "kernels/portable/gemm/matrix_schedule.h"

namespace nnpass::portable {

/// A problem, and the block that suits it.
struct GemmCandidate {
  GemmCandidate(const plan::Site& site, const Multiplier& multiplier, Form form, bool pools)
      : problem(site, multiplier, form, pools), block(problem.best_block()) {}

  double estimate() const { return problem.estimate(block); }

  MatrixProblem problem;
  MatrixBlock block;
};

/// The better of that form and the implicit GEMM. It declares the knobs `direct` and `pool`.
GemmCandidate choose_candidate(plan::Site& site, const Multiplier& multiplier, Form form,
                               bool could_pool = false);

/// All of the offer for `node` but its `build`.
plan::Offer offer_of(const plan::Site& site, const ir::Node& node, const GemmCandidate& candidate);

/// `padding` is the value outside a convolution's input.
void build_gemm(plan::Builder& builder, ir::Node node, Form form, const MatrixBlock& block,
                const ir::Expr& padding = 0, double least_sure_sum = 0);

}  // namespace nnpass::portable
