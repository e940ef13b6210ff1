#pragma once

#include <string_view>

#include "devices/backend.h"
#include "devices/vulkan/features.h"

namespace nnpass::devices::vulkan {

/// What never changes about a physical device.
struct Properties {
  Properties(const Functions& vk, VkPhysicalDevice physical, Features enabled);
  /// Throws an Error with the obstacle, if there is one.
  void require_usable() const;

  /// Why nnpass cannot use the device. Empty if it can.
  std::string obstacle;
  DeviceSummary summary;
  VkPhysicalDeviceProperties basic = {};
  VkPhysicalDeviceMemoryProperties memory = {};
  std::vector<VkQueueFamilyProperties> queue_families;
  /// The device has subgroups of several sizes, so a pipeline must name the target's.
  bool must_name_subgroup_size = false;
  /// Vulkan leaves the layout of a matrix open, so only a trial on the open device can tell.
  bool may_have_mma_layout = false;
  bool has_bfloat16_of_that_shape = false;
};

/// "baseline" has no optional feature; "nvidia" is any of their cards with matrices.
Target target_named(std::string_view architecture);

}  // namespace nnpass::devices::vulkan
