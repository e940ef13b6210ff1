#include "backends/vulkan/backend.h"

#include "backends/shared/kernels.h"
#include "backends/vulkan/device/device.h"
#include "backends/vulkan/device/own_device.h"
#include "base/error.h"
#include "base/system.h"

namespace nnpass::backends::vulkan {
namespace {

Features unwanted_features() {
  const char* const name = "NNPASS_VULKAN_WITHOUT";
  return with_context(name, [&] { return parse_features(environment_variable(name).value_or("")); });
}

std::shared_ptr<runtime::Device> open_device(const DeviceOptions& options) {
  return std::make_shared<Device>(create_device(options.index, unwanted_features()));
}

}  // namespace

Backend backend() {
  return {Api::vulkan, [] { return list_devices(unwanted_features()); }, open_device, target_named,
          shared::kernels};
}

}  // namespace nnpass::backends::vulkan
