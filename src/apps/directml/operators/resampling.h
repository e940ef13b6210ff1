// What resizing a picture shares with sampling regions of it.
#pragma once

#include "apps/directml/operators/node.h"
#include "frontend/ops/sampler.h"

namespace nnpass::directml {

/// Whether InterpolationMode is linear.
bool interpolates(const Node& node);

/// How much of a sample comes from that pixel, which is also how much of its gradient goes there.
Expr share_of(const ops::Taps& taps, const Expr& pixel);

}  // namespace nnpass::directml
