// The wrapper of nnpass_vulkan.h, where each function is described. It fills in `struct_size`.
#pragma once

#include "nnpass/nnpass.hpp"
#include "nnpass/nnpass_vulkan.h"

namespace nnpass {
inline namespace NNPASS_WRAPPER {
namespace vulkan {

using DeviceDesc = nnpass_vulkan_device_desc;
using BufferDesc = nnpass_vulkan_buffer_desc;
using TextureDesc = nnpass_vulkan_texture_desc;
using Request = detail::Handle<nnpass_vulkan_request>;

/// `create_info` points into the result from then on.
[[nodiscard]] inline Request request_features(DeviceDesc desc, VkDeviceCreateInfo& create_info) {
  desc.struct_size = sizeof(desc);
  return Request(
      detail::make(nnpass_vulkan_request_release, nnpass_vulkan_request_features, &desc, &create_info));
}

inline Device adopt(DeviceDesc desc, const Settings& settings = {}) {
  desc.struct_size = sizeof(desc);
  return Device(
      detail::make(nnpass_device_release, nnpass_vulkan_adopt, &desc, detail::options(settings).get()));
}

inline Tensor buffer(const Device& device, const TensorDesc& desc, BufferDesc range) {
  range.struct_size = sizeof(range);
  const auto c_desc = desc.to_c();
  return Tensor(
      detail::make(nnpass_tensor_release, nnpass_vulkan_wrap_buffer, device.get(), &c_desc, &range));
}

inline BufferDesc buffer_of(const Tensor& tensor) {
  auto range = detail::sized<BufferDesc>();
  detail::check(nnpass_vulkan_get_buffer(tensor.get(), &range));
  return range;
}

inline Tensor texture(const Device& device, TextureDesc desc) {
  desc.struct_size = sizeof(desc);
  return Tensor(detail::make(nnpass_tensor_release, nnpass_vulkan_wrap_texture, device.get(), &desc));
}

inline void record_initialize(VkCommandBuffer commands, const Program& program) {
  detail::check(nnpass_vulkan_record_initialize(program.get(), commands));
}

inline void record(VkCommandBuffer commands, const Bindings& bindings) {
  detail::check(nnpass_vulkan_record(bindings.get(), commands));
}

}  // namespace vulkan
}  // namespace NNPASS_WRAPPER
}  // namespace nnpass
