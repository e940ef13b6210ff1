// float32 on cooperative matrices of bfloat16, as parts/float32_parts.h describes. The input is staged as
// float32, and each subgroup splits it in its registers.
#pragma once

#include <array>

#include "kernels/portable/gemm/streamed_accumulators.h"
#include "kernels/portable/parts/float32_parts.h"

namespace nnpass::portable {

class SplitAccumulators : public StreamedAccumulators {
 public:
  explicit SplitAccumulators(const BlockContext& context);

  void multiply_k_tile(const ir::Expr& k_tile) override;
  void store() override;

 private:
  using Parts = std::array<codegen::Fragment, kFloat32Parts>;

  Parts split_inputs(const ir::Expr& line, const ir::Expr& k) const;
  ir::Expr plain_sum(const ir::Expr& number) const;
  void recompute_unsure_sums() const;

  /// The bits of the least input but zero, shifted up past the sign, less one.
  codegen::Variable least_input_;
};

}  // namespace nnpass::portable
