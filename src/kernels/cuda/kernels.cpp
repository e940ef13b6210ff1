#include "kernels/cuda/kernels.h"

#include "kernels/cuda/offers.h"
#include "plan/dense.h"

namespace nnpass::kernels::cuda {

std::vector<plan::Kernel> tuned_kernels() {
  using namespace plan::priority;  // NOLINT(google-build-using-namespace)
  return {
      {"cuda.separable", kChain, offer_separable},
      {"cuda.expand_depthwise", kChain + 1, offer_expand_depthwise},
      {"cuda.stem_rows_wgmma", kChain + 2, [](plan::Site& site) { return offer_stem_rows(site, true); }},
      {"cuda.stem_rows_mma", kChain + 3, [](plan::Site& site) { return offer_stem_rows(site, false); }},
      {"cuda.attention", kChain + 4, offer_attention},
      {"cuda.few_rows", kSpecialised - 2, offer_few_rows},
      {"cuda.depthwise", kSpecialised, offer_depthwise},
      {"cuda.conv_stem", kSpecialised + 1, offer_conv_stem},
      {"cuda.conv_rows_wgmma", kSpecialised + 2,
       [](plan::Site& site) { return offer_conv_rows(site, true); }},
      {"cuda.conv_gemm_wgmma", kSpecialised + 3,
       [](plan::Site& site) { return offer_conv_gemm(site, true); }},
      {"cuda.conv_rows_mma", kSpecialised + 4, [](plan::Site& site) { return offer_conv_rows(site, false); }},
      {"cuda.conv_gemm_mma", kTuned, [](plan::Site& site) { return offer_conv_gemm(site, false); }},
      plan::routine_kernel("cuda.recurrence", kTuned, offer_recurrence),
  };
}

}  // namespace nnpass::kernels::cuda
