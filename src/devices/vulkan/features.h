// The optional features that kernels and sharing can use. None is needed.
#pragma once

#include <array>
#include <bitset>
#include <list>
#include <string_view>
#include <vector>

#include "devices/vulkan/functions.h"

namespace nnpass::devices::vulkan {

enum Feature : uint8_t {
  kFloat64,
  kFloat16,
  kInt8,
  kDotProduct,
  kStorage8Bit,
  kStorage16Bit,
  kSubgroupSizeControl,
  kFullSubgroups,
  kMemoryModel,
  kDeviceScope,
  kCooperativeMatrix,
  kBfloat16,
  kBfloat16Matrix,
  kTimelineSemaphore,
  kExternalMemory,
  kExternalSemaphore,
  kFeatureCount,
};
using Features = std::bitset<kFeatureCount>;

/// Vulkan's own names with commas between, as in "cooperativeMatrix,shaderFloat16", or "all".
Features parse_features(std::string_view names);
/// Those that NNPASS_VULKAN_WITHOUT lists.
Features unwanted_features();

bool has_extension(const Functions& vk, VkPhysicalDevice physical, std::string_view name);
Features supported_features(const Functions& vk, VkPhysicalDevice physical);
Features enabled_features(const VkDeviceCreateInfo& info);

/// Switches features on in a device's create info, which points into this object from then on. A feature
/// whose struct is already in the chain is set there.
class FeatureRequest {
 public:
  FeatureRequest(VkDeviceCreateInfo& info, Features features);
  FeatureRequest(const FeatureRequest&) = delete;
  FeatureRequest& operator=(const FeatureRequest&) = delete;

 private:
  /// Room for any of the structs that hold the features.
  struct AnyStruct {
    VkBaseOutStructure header;
    std::array<VkBool32, 4> members;
  };

  VkPhysicalDeviceFeatures core_ = {};
  std::list<AnyStruct> structs_;
  std::vector<const char*> extensions_;
};

}  // namespace nnpass::devices::vulkan
