#include "devices/vulkan/features.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <sstream>
#include <string>

#include "base/error.h"
#include "base/system.h"

namespace nnpass::devices::vulkan {
namespace {

struct Place {
  VkStructureType type = VK_STRUCTURE_TYPE_MAX_ENUM;
  size_t offset = 0;
};

struct FeatureEntry {
  std::string_view name;
  Place alone;
  /// Its other place, in the struct of a whole version. A chain may hold only one of the two.
  Place bundled;
  const char* extension = nullptr;

  bool is_only_an_extension() const { return alone.type == bundled.type; }
};

#ifdef _WIN32
#define NNPASS_HANDLES "_win32"
#else
#define NNPASS_HANDLES "_fd"
#endif

#define NNPASS_PLACE(type, structure, member)                   \
  Place {                                                       \
    VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type##_FEATURES,        \
        offsetof(VkPhysicalDevice##structure##Features, member) \
  }
#define NNPASS_FEATURE(member, type, structure, major, minor) \
#member, NNPASS_PLACE(type, structure, member),             \
      NNPASS_PLACE(VULKAN_##major##_##minor, Vulkan##major##minor, member)

// In the order of Feature.
constexpr std::array<FeatureEntry, kFeatureCount> kFeatureTable = {{
    {"shaderFloat64",
     {},
     {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
      offsetof(VkPhysicalDeviceFeatures2, features.shaderFloat64)}},
    {NNPASS_FEATURE(shaderFloat16, SHADER_FLOAT16_INT8, ShaderFloat16Int8, 1, 2)},
    {NNPASS_FEATURE(shaderInt8, SHADER_FLOAT16_INT8, ShaderFloat16Int8, 1, 2)},
    {NNPASS_FEATURE(shaderIntegerDotProduct, SHADER_INTEGER_DOT_PRODUCT, ShaderIntegerDotProduct, 1, 3),
     "VK_KHR_shader_integer_dot_product"},
    {NNPASS_FEATURE(storageBuffer8BitAccess, 8BIT_STORAGE, 8BitStorage, 1, 2)},
    {NNPASS_FEATURE(storageBuffer16BitAccess, 16BIT_STORAGE, 16BitStorage, 1, 1)},
    {NNPASS_FEATURE(subgroupSizeControl, SUBGROUP_SIZE_CONTROL, SubgroupSizeControl, 1, 3),
     "VK_EXT_subgroup_size_control"},
    {NNPASS_FEATURE(computeFullSubgroups, SUBGROUP_SIZE_CONTROL, SubgroupSizeControl, 1, 3),
     "VK_EXT_subgroup_size_control"},
    {NNPASS_FEATURE(vulkanMemoryModel, VULKAN_MEMORY_MODEL, VulkanMemoryModel, 1, 2)},
    {NNPASS_FEATURE(vulkanMemoryModelDeviceScope, VULKAN_MEMORY_MODEL, VulkanMemoryModel, 1, 2)},
    {"cooperativeMatrix", {kMatrixFeaturesType, sizeof(VkBaseOutStructure)}, {}, "VK_KHR_cooperative_matrix"},
    {"shaderBFloat16Type", {kBfloat16FeaturesType, sizeof(VkBaseOutStructure)}, {}, "VK_KHR_shader_bfloat16"},
    {"shaderBFloat16CooperativeMatrix",
     {kBfloat16FeaturesType, sizeof(VkBaseOutStructure) + 2 * sizeof(VkBool32)},
     {},
     "VK_KHR_shader_bfloat16"},
    {NNPASS_FEATURE(timelineSemaphore, TIMELINE_SEMAPHORE, TimelineSemaphore, 1, 2)},
    {"externalMemory", {}, {}, "VK_KHR_external_memory" NNPASS_HANDLES},
    {"externalSemaphore", {}, {}, "VK_KHR_external_semaphore" NNPASS_HANDLES},
}};
#undef NNPASS_HANDLES
#undef NNPASS_FEATURE
#undef NNPASS_PLACE

/// Null if the chain has no struct for it.
VkBool32* find_flag(const void* chain, const FeatureEntry& feature) {
  for (auto* link = static_cast<VkBaseOutStructure*>(const_cast<void*>(chain)); link != nullptr;
       link = link->pNext) {
    for (const Place& place : {feature.alone, feature.bundled}) {
      if (link->sType == place.type)
        return reinterpret_cast<VkBool32*>(reinterpret_cast<std::byte*>(link) + place.offset);
    }
  }
  return nullptr;
}

bool is_listed(const char* extension, std::span<const char* const> list) {
  return std::ranges::any_of(list, [&](std::string_view name) { return name == extension; });
}

Features features_in(const void* chain, const VkDeviceCreateInfo& info) {
  const std::span extensions(info.ppEnabledExtensionNames, info.enabledExtensionCount);
  Features features;
  for (size_t i = 0; i < kFeatureCount; ++i) {
    const FeatureEntry& feature = kFeatureTable.at(i);
    const VkBool32* flag = find_flag(chain, feature);
    features[i] = feature.is_only_an_extension() ? is_listed(feature.extension, extensions)
                                                 : flag != nullptr && *flag != VK_FALSE;
  }
  return features;
}

}  // namespace

Features parse_features(std::string_view names) {
  if (names == "all") return Features().set();
  Features features;
  std::istringstream list{std::string(names)};
  for (std::string name; std::getline(list, name, ',');) {
    const size_t index = std::ranges::find(kFeatureTable, name, &FeatureEntry::name) - kFeatureTable.begin();
    if (index == kFeatureCount) {
      std::string known = "all";
      for (const FeatureEntry& feature : kFeatureTable) known.append(", ").append(feature.name);
      fail(Fault::invalid, "Vulkan feature {} is not one of {}", quote(name), known);
    }
    features.set(index);
  }
  return features;
}

Features unwanted_features() {
  const char* const name = "NNPASS_VULKAN_WITHOUT";
  return with_context(name, [&] { return parse_features(environment_variable(name).value_or("")); });
}

bool has_extension(const Functions& vk, VkPhysicalDevice physical, std::string_view name) {
  const auto all = enumerate<VkExtensionProperties>([&](uint32_t* count, VkExtensionProperties* items) {
    check(vk.EnumerateDeviceExtensionProperties(physical, nullptr, count, items),
          "list the device's extensions");
  });
  return std::ranges::any_of(all,
                             [&](const VkExtensionProperties& one) { return name == one.extensionName; });
}

Features supported_features(const Functions& vk, VkPhysicalDevice physical) {
  Features known;
  for (size_t i = 0; i < kFeatureCount; ++i) {
    const char* extension = kFeatureTable.at(i).extension;
    known[i] = extension == nullptr || has_extension(vk, physical, extension);
  }
  // A request for them all is the chain that the query fills in.
  VkDeviceCreateInfo info = {};
  const FeatureRequest request(info, known);
  VkPhysicalDeviceFeatures2 query = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                     const_cast<void*>(info.pNext)};
  vk.GetPhysicalDeviceFeatures2(physical, &query);
  return features_in(&query, info);
}

Features enabled_features(const VkDeviceCreateInfo& info) {
  Features features = features_in(info.pNext, info);
  if (info.pEnabledFeatures != nullptr) features[kFloat64] = info.pEnabledFeatures->shaderFloat64 != VK_FALSE;
  return features;
}

FeatureRequest::FeatureRequest(VkDeviceCreateInfo& info, Features features)
    : extensions_(info.ppEnabledExtensionNames, info.ppEnabledExtensionNames + info.enabledExtensionCount) {
  for (size_t i = 0; i < kFeatureCount; ++i) {
    if (!features[i]) continue;
    const FeatureEntry& feature = kFeatureTable.at(i);
    VkBool32* flag = find_flag(info.pNext, feature);
    if (flag == nullptr && i == kFloat64) {
      if (info.pEnabledFeatures != nullptr) core_ = *info.pEnabledFeatures;
      info.pEnabledFeatures = &core_;
      flag = &core_.shaderFloat64;
    } else if (flag == nullptr && !feature.is_only_an_extension()) {
      structs_.push_back(
          {{feature.alone.type, static_cast<VkBaseOutStructure*>(const_cast<void*>(info.pNext))}});
      info.pNext = &structs_.back();
      flag = find_flag(info.pNext, feature);
    }
    if (flag != nullptr) *flag = VK_TRUE;
    if (feature.extension != nullptr && !is_listed(feature.extension, extensions_))
      extensions_.push_back(feature.extension);
  }
  info.enabledExtensionCount = static_cast<uint32_t>(extensions_.size());
  info.ppEnabledExtensionNames = extensions_.data();
}

}  // namespace nnpass::devices::vulkan
