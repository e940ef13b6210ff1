// The ways that conv_gemm.cuh can see a convolution as a matrix product.
#pragma once

#include <vector>

#include "backends/cuda/kernels/convolution.h"
#include "backends/cuda/kernels/gemm_schedule.h"

namespace nnpass::backends::cuda {

/// The plain form and, where there is one, the form in which the taps across share their input.
std::vector<GemmProblem> gemm_forms(const Convolution& problem, bool uses_wgmma);

/// (batch, spatial...) of a form's rows.
ir::Shape pixels_with_padding(const Convolution& problem, const GemmProblem& form);

}  // namespace nnpass::backends::cuda
