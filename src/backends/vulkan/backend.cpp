#include "backends/vulkan/backend.h"

#include "backends/shared/kernels.h"
#include "backends/vulkan/device/device.h"
#include "backends/vulkan/device/own_device.h"

namespace nnpass::backends::vulkan {
namespace {

std::shared_ptr<runtime::Device> open_device(const DeviceOptions& options) {
  return std::make_shared<Device>(create_device(options.index, unwanted_features()));
}

}  // namespace

Backend backend() {
  return {Api::vulkan, [] { return list_devices(unwanted_features()); }, open_device, target_named,
          shared::kernels};
}

}  // namespace nnpass::backends::vulkan
