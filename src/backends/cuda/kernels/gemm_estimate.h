#pragma once

#include "backends/cuda/kernels/gemm_schedule.h"

namespace nnpass::backends::cuda {

/// The nanoseconds that a schedule takes, less what all of one product's schedules cost alike.
double estimate_time(const GemmSchedule& schedule, const Target& target);

}  // namespace nnpass::backends::cuda
