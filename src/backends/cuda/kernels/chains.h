// Recognises what follows a convolution, for the kernels that compute both.
#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/kernels/convolution.h"

namespace nnpass::backends::cuda {

struct NextConvolution {
  ir::NodeId node = -1;
  Convolution problem;
};

/// What shared::convolution_after finds.
std::optional<NextConvolution> following_convolution(const plan::Site& site);

/// The wishes of the site's convolution and of a later one.
std::map<ir::ValueId, plan::Arrangement> channel_block_wishes(const plan::Site& site, ir::NodeId later);

/// A 2x2 maximum with stride 2 that rounds the size down.
struct MaxPool {
  ir::NodeId node = -1;
  ir::Shape domain;
  /// The maximum is `result(0)` in these.
  std::vector<ir::Store> stores;
};

std::optional<MaxPool> following_max_pool(const plan::Site& site, ir::NodeId after);

}  // namespace nnpass::backends::cuda
