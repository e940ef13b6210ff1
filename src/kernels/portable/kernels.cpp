#include "kernels/portable/kernels.h"

#include "plan/dense.h"
#include "plan/loops.h"

namespace nnpass::portable {

std::vector<plan::Kernel> kernels() {
  return {
      // These outrank a back end's plain GEMMs, which would store the scores or dequantise all the weights.
      {"shared.attention", plan::priority::kChain + 5, offer_attention},
      {"shared.decode_attention", plan::priority::kChain + 6, offer_decode_attention},
      {"shared.four_bit_product", plan::priority::kSpecialised - 1, offer_four_bit_product},
      {"shared.rows", plan::priority::kShared - 3, offer_rows},
      {"shared.bottleneck", plan::priority::kShared - 3, offer_bottleneck},
      {"shared.expand_depthwise", plan::priority::kShared - 2, offer_expand_depthwise},
      {"shared.separable", plan::priority::kShared - 2, offer_separable},
      {"shared.matrix_product", plan::priority::kShared - 1, offer_matrix_product},
      {"shared.tiled_product", plan::priority::kShared, offer_tiled_product},
      {"shared.map", plan::priority::kLastResort, offer_map},
      {"shared.reduce", plan::priority::kLastResort, offer_reduce},
      // These accept almost any node, so they win on cost alone, and take none from a custom kernel.
      {"shared.pixel_chain", plan::priority::kLastResort + 1, offer_pixel_chain},
      {"shared.moments", plan::priority::kLastResort + 1, offer_moments},
      plan::routine_kernel("shared.sort", plan::priority::kLastResort, offer_sort),
      plan::routine_kernel("shared.scan", plan::priority::kLastResort, offer_scan),
      plan::routine_kernel("shared.scatter", plan::priority::kLastResort, offer_scatter),
      plan::routine_kernel("shared.compaction", plan::priority::kLastResort, offer_compaction),
      plan::routine_kernel("shared.suppression", plan::priority::kLastResort, offer_suppression),
      plan::routine_kernel("shared.recurrence", plan::priority::kShared, offer_recurrence),
      plan::routine_kernel("shared.loop", plan::priority::kLastResort, plan::offer_loop),
  };
}

}  // namespace nnpass::portable
