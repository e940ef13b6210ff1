#pragma once

#include <functional>
#include <memory>
#include <string>

#include "devices/d3d12/capabilities.h"
#include "runtime/device.h"

namespace nnpass::devices::d3d12 {

struct CompilerChoice {
  /// As runtime::Device has them.
  Target target;
  Target loadable_target;
  std::string description;
};

/// Keeps what DXC can compile here, of all that the device reports, and what then comes out right in a trial.
/// `open` gives a device to run those on.
CompilerChoice choose_compiler(const Adapter& adapter, Capabilities reported,
                               const std::function<std::unique_ptr<runtime::Device>()>& open);

}  // namespace nnpass::devices::d3d12
