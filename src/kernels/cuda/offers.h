// Each kernel's answer to the planner. `uses_wgmma` picks between Hopper's instructions and mma.sync.
#pragma once

#include "plan/kernel.h"

namespace nnpass::kernels::cuda {

plan::Answer offer_attention(plan::Site& site);
plan::Answer offer_conv_gemm(plan::Site& site, bool uses_wgmma);
plan::Answer offer_conv_rows(plan::Site& site, bool uses_wgmma);
plan::Answer offer_conv_stem(plan::Site& site);
plan::Answer offer_depthwise(plan::Site& site);
plan::Answer offer_expand_depthwise(plan::Site& site);
plan::Answer offer_few_rows(plan::Site& site);
plan::Answer offer_recurrence(plan::Site& site);
plan::Answer offer_stem_rows(plan::Site& site, bool uses_wgmma);
plan::Answer offer_separable(plan::Site& site);

}  // namespace nnpass::kernels::cuda
