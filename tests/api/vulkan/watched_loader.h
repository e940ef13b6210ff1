// A Vulkan loader that passes everything on, and keeps count.
#pragma once

#include <vulkan/vulkan.h>

#include <cstddef>
#include <map>
#include <string>
#include <vector>

namespace nnpass::api_test {

struct VulkanCalls {
  /// By the function's name.
  std::map<std::string, int> counts;
  std::vector<std::string> labels;
  /// Calls of `new` on the watching thread, outside Vulkan.
  int heap_allocations = 0;
  bool drops_barriers = false;
};

/// Forgets the calls so far. The result goes on counting.
VulkanCalls& watch_vulkan_calls();
/// What it has counted by now.
VulkanCalls stop_watching();

VKAPI_ATTR PFN_vkVoidFunction VKAPI_CALL watched_loader(VkInstance instance, const char* name);

}  // namespace nnpass::api_test
