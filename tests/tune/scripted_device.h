// The CPU, with a clock that a test controls, and kernels whose results and speed it decides.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "plan/kernel.h"
#include "runtime/device.h"

namespace nnpass::tune {

struct Script {
  /// The time of one step.
  std::function<double(const plan::Step&)> seconds;
  /// The standard deviation of a timing, as a share of it.
  double noise = 0.001;
  /// Added to a timing of these steps together.
  std::function<double(const plan::Program&)> extra_seconds;
};

std::shared_ptr<runtime::Device> scripted_device(Script script);

/// Runs any Conv through its definition, with the knobs "tile" (1 to 8, usually 2) and "stages" (1 to 3,
/// usually 1). It declines a tile of 5. `edit` may spoil the node before it is built.
plan::Kernel knobbed_conv(std::string name, double priority,
                          std::function<void(ir::Node&, int64_t tile)> edit = nullptr);
plan::Kernel last_resort();

/// 0 if it has no such knob.
int64_t knob_of(const plan::Step& step, const std::string& name);

}  // namespace nnpass::tune
