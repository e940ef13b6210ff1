// Recognises what follows a convolution, for the kernels that compute both.
#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/kernels/convolution.h"
#include "backends/shared/successors.h"

namespace nnpass::backends::cuda {

using shared::following_max_pool;
using shared::MaxPool;

struct NextConvolution {
  ir::NodeId node = -1;
  Convolution problem;
};

/// What shared::convolution_after finds.
std::optional<NextConvolution> following_convolution(const plan::Site& site);

/// The wishes of the site's convolution and of a later one.
std::map<ir::ValueId, plan::Arrangement> channel_block_wishes(const plan::Site& site, ir::NodeId later);

}  // namespace nnpass::backends::cuda
