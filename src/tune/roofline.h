#pragma once

#include <memory>
#include <span>

#include "plan/explain.h"
#include "plan/kernel.h"
#include "runtime/device.h"

namespace nnpass::tune {

/// Times a large copy, and a large matrix product in each width of float that the steps use. A step that
/// multiplies faster than that raises the line to its own rate.
plan::Roofline measure_roofline(runtime::Device& device, std::span<const plan::Kernel> kernels,
                                std::span<const plan::Pace> paces, std::span<const double> seconds);

}  // namespace nnpass::tune
