// Vulkan's functions, as the loader that nnpass was given finds them. Nothing is linked.
#pragma once

#include <vulkan/vulkan_core.h>

#include <vector>

namespace nnpass::devices::vulkan {

#ifndef VK_KHR_cooperative_matrix
// The extension is younger than the headers of Debian 12.
// NOLINTBEGIN(readability-identifier-naming)
struct VkCooperativeMatrixPropertiesKHR {
  VkStructureType sType;
  void* pNext;
  uint32_t MSize, NSize, KSize;
  uint32_t AType, BType, CType, ResultType;
  VkBool32 saturatingAccumulation;
  uint32_t scope;
};
using PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR =
    VkResult(VKAPI_PTR*)(VkPhysicalDevice, uint32_t*, VkCooperativeMatrixPropertiesKHR*);
// NOLINTEND(readability-identifier-naming)
#endif
inline constexpr auto kMatrixFeaturesType = static_cast<VkStructureType>(1000506000);
inline constexpr auto kMatrixPropertiesType = static_cast<VkStructureType>(1000506001);
inline constexpr auto kBfloat16FeaturesType = static_cast<VkStructureType>(1000141000);

// clang-format off
#define NNPASS_VULKAN_INSTANCE_FUNCTIONS(X) \
  X(CreateDevice) X(DestroyInstance) X(EnumerateDeviceExtensionProperties) X(EnumeratePhysicalDevices) \
  X(GetDeviceProcAddr) X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties) \
  X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties) \
  X(GetPhysicalDeviceExternalBufferProperties) X(GetPhysicalDeviceExternalSemaphoreProperties) \
  X(GetPhysicalDeviceImageFormatProperties2)

#define NNPASS_VULKAN_EXTENSION_FUNCTIONS(X) \
  X(CmdBeginDebugUtilsLabelEXT) X(CmdEndDebugUtilsLabelEXT) X(SetDebugUtilsObjectNameEXT) \
  X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)

#define NNPASS_VULKAN_DEVICE_FUNCTIONS(X) \
  X(AllocateCommandBuffers) X(AllocateDescriptorSets) X(AllocateMemory) X(BeginCommandBuffer) \
  X(BindBufferMemory) X(CmdBindDescriptorSets) X(CmdBindPipeline) X(CmdCopyBuffer) X(CmdCopyBufferToImage) \
  X(CmdCopyImageToBuffer) X(CmdDispatch) X(CmdPipelineBarrier) X(CmdPushConstants) X(CmdResetQueryPool) \
  X(CmdDispatchBase) X(CmdWriteTimestamp) X(CreateBuffer) X(CreateCommandPool) \
  X(CreateComputePipelines) X(CreateDescriptorPool) \
  X(CreateDescriptorSetLayout) X(CreateFence) X(CreatePipelineCache) X(CreatePipelineLayout) \
  X(CreateQueryPool) X(CreateShaderModule) X(DestroyBuffer) X(DestroyCommandPool) X(DestroyDescriptorPool) \
  X(DestroyDescriptorSetLayout) X(DestroyDevice) X(DestroyFence) X(DestroyPipeline) X(DestroyPipelineCache) \
  X(DestroyPipelineLayout) X(DestroyQueryPool) X(DestroyShaderModule) X(EndCommandBuffer) X(FreeMemory) \
  X(GetBufferMemoryRequirements) X(GetDeviceQueue) X(GetFenceStatus) X(GetPipelineCacheData) \
  X(GetQueryPoolResults) X(MapMemory) X(QueueSubmit) X(UpdateDescriptorSets) X(WaitForFences) \
  X(BindImageMemory) X(CreateImage) X(DestroyImage) X(DestroySemaphore) X(GetImageMemoryRequirements) \
  X(ResetCommandPool) X(ResetFences) X(CreateImageView) X(DestroyImageView)
// clang-format on

/// Those of extensions may be null.
struct Functions {
#define NNPASS_DECLARE(name) PFN_vk##name name = nullptr;
  NNPASS_VULKAN_INSTANCE_FUNCTIONS(NNPASS_DECLARE)
  NNPASS_VULKAN_EXTENSION_FUNCTIONS(NNPASS_DECLARE)
  NNPASS_VULKAN_DEVICE_FUNCTIONS(NNPASS_DECLARE)
#undef NNPASS_DECLARE

  Functions(PFN_vkGetInstanceProcAddr loader, VkInstance instance);
  void load_for(VkDevice device);
};

/// Throws an Error if the machine has none.
PFN_vkGetInstanceProcAddr system_loader();

/// Throws an Error that says "cannot `action`" and why, unless `result` is a success.
void check(VkResult result, const char* action);

/// Calls `list(&count, items)` twice, as Vulkan's enumerations need.
template <class Item, class List>
std::vector<Item> enumerate(const List& list, const Item& blank = {}) {
  uint32_t count = 0;
  list(&count, nullptr);
  std::vector<Item> items(count, blank);
  list(&count, items.data());
  items.resize(count);
  return items;
}

}  // namespace nnpass::devices::vulkan
