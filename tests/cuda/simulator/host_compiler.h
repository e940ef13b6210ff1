#pragma once

#include <span>
#include <vector>

#include "cuda/simulator/stand_ins/machine.h"
#include "plan/launch.h"

namespace nnpass::simulator {

/// Compiles and loads kernels, all that are new in one call of the compiler. They are cached on disk.
std::vector<const EntryPoint*> load_on_host(std::span<const plan::Code* const> kernels,
                                            int compute_capability);

}  // namespace nnpass::simulator
