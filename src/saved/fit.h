#pragma once

#include <span>

#include "plan/program.h"

namespace nnpass::saved {

/// Of the programs that a device can run, the one that was planned for the device most like it, or null.
const plan::Program* best_for(const Target& device, std::span<const plan::Program> programs);

}  // namespace nnpass::saved
