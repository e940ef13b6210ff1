#include "api/vulkan/watched_loader.h"

#include <cstdlib>
#include <mutex>
#include <new>
#include <string_view>
#include <utility>

namespace nnpass::api_test {
namespace {

VulkanCalls calls;
std::mutex calls_mutex;
thread_local bool counts_heap = false;
PFN_vkCmdBeginDebugUtilsLabelEXT real_begin_label = nullptr;
PFN_vkCmdEndDebugUtilsLabelEXT real_end_label = nullptr;

/// The driver's allocations are not nnpass's.
struct InsideVulkan {
  bool counted = std::exchange(counts_heap, false);
  ~InsideVulkan() { counts_heap = counted; }
};

template <auto Real>
struct Watched;

template <class Result, class... Arguments, Result (*Real)(Arguments...)>
struct Watched<Real> {
  static inline const char* name = nullptr;

  static Result call(Arguments... arguments) {
    const InsideVulkan inside;
    {
      const std::lock_guard lock(calls_mutex);
      ++calls.counts[name];
    }
    if (calls.drops_barriers && std::string_view(name) == "vkCmdPipelineBarrier") return Result();
    return Real(arguments...);
  }
};

void begin_label(VkCommandBuffer commands, const VkDebugUtilsLabelEXT* label) {
  const InsideVulkan inside;
  calls.labels.emplace_back(label->pLabelName);
  real_begin_label(commands, label);
}

void end_label(VkCommandBuffer commands) {
  const InsideVulkan inside;
  real_end_label(commands);
}

PFN_vkVoidFunction watched_device_loader(VkDevice device, const char* name) {
#define WATCH(function)                                                    \
  if (std::string_view(name) == #function) {                               \
    Watched<function>::name = #function;                                   \
    return reinterpret_cast<PFN_vkVoidFunction>(&Watched<function>::call); \
  }
  // clang-format off
  WATCH(vkAllocateCommandBuffers) WATCH(vkAllocateDescriptorSets) WATCH(vkAllocateMemory) WATCH(vkCreateBuffer)
  WATCH(vkCreateComputePipelines) WATCH(vkCreateDescriptorPool) WATCH(vkGetPipelineCacheData)
  WATCH(vkGetDeviceQueue) WATCH(vkQueueSubmit) WATCH(vkWaitForFences) WATCH(vkUpdateDescriptorSets)
  WATCH(vkCmdBindDescriptorSets) WATCH(vkCmdBindPipeline) WATCH(vkCmdCopyBufferToImage)
  WATCH(vkCmdCopyImageToBuffer) WATCH(vkCmdDispatch) WATCH(vkCmdPipelineBarrier) WATCH(vkCmdPushConstants)
  return vkGetDeviceProcAddr(device, name);
  // clang-format on
#undef WATCH
}

}  // namespace

VulkanCalls& watch_vulkan_calls() {
  calls = {};
  counts_heap = true;
  return calls;
}

VulkanCalls stop_watching() {
  counts_heap = false;
  return std::exchange(calls, {});
}

PFN_vkVoidFunction watched_loader(VkInstance instance, const char* name) {
  const PFN_vkVoidFunction real = vkGetInstanceProcAddr(instance, name);
  const std::string_view wanted = name;
  if (wanted == "vkGetDeviceProcAddr") return reinterpret_cast<PFN_vkVoidFunction>(watched_device_loader);
  if (wanted == "vkCmdBeginDebugUtilsLabelEXT") {
    real_begin_label = reinterpret_cast<PFN_vkCmdBeginDebugUtilsLabelEXT>(real);
    return reinterpret_cast<PFN_vkVoidFunction>(begin_label);
  }
  if (wanted != "vkCmdEndDebugUtilsLabelEXT") return real;
  real_end_label = reinterpret_cast<PFN_vkCmdEndDebugUtilsLabelEXT>(real);
  return reinterpret_cast<PFN_vkVoidFunction>(end_label);
}

}  // namespace nnpass::api_test

// The sanitizers bring their own, and would take these for a mismatch.
#ifndef __SANITIZE_ADDRESS__
[[gnu::noinline]] void* operator new(size_t bytes) {
  if (nnpass::api_test::counts_heap) ++nnpass::api_test::calls.heap_allocations;
  void* memory = std::malloc(bytes == 0 ? 1 : bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
#endif
