// Devices whose driver calls are counted, and fail as sabotage.h says.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "nnpass/nnpass.h"

namespace nnpass::robustness {

/// "cpu", and those of "cuda", "vulkan" and "d3d12" that are present. NNPASS_TEST_DEVICES narrows the list.
/// With NVRTC but no GPU it has "fake_cuda", which runs nothing.
std::vector<std::string> watchable_devices();

std::shared_ptr<nnpass_device> open_watched(const std::string& name);

/// Direct3D's objects are counted by their references to the device.
void count_driver_objects(const nnpass_device& device);

}  // namespace nnpass::robustness
