#pragma once

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "api/support.h"
#include "api/vulkan/watched_loader.h"
#include "nnpass/nnpass_vulkan.hpp"
#include "renderer/gpu.h"

namespace nnpass::api_test {

class RecordedFrames : public testing::Test {
 protected:
  void SetUp() override {
    if (std::ranges::count(device_ids(), "vulkan") != 0) return;
    ASSERT_EQ(std::getenv("CI"), nullptr) << "CI needs a Vulkan device";
    GTEST_SKIP() << "there is no Vulkan device";
  }

  void TearDown() override { stop_watching(); }

  Device adopt(PFN_vkGetInstanceProcAddr loader = nullptr) {
    gpu = std::make_unique<renderer::Gpu>(VK_QUEUE_COMPUTE_BIT);
    vulkan::DeviceDesc desc = {.instance = gpu->instance,
                               .physical_device = gpu->physical,
                               .create_info = &gpu->create_info,
                               .get_instance_proc_addr = loader};
    const vulkan::Request request = vulkan::request_features(desc, gpu->create_info);
    gpu->create_device();
    desc.device = gpu->device;
    desc.queue = gpu->queue;
    desc.queue_family = gpu->queue_family;
    return vulkan::adopt(desc);
  }

  /// A secondary command buffer with one run in it, which frames in flight may share.
  VkCommandBuffer recorded_once(const Bindings& bindings) const {
    VkCommandPool pool =
        gpu->make(vkCreateCommandPool, vkDestroyCommandPool,
                  {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0, gpu->queue_family});
    const VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool,
                                             VK_COMMAND_BUFFER_LEVEL_SECONDARY, 1};
    VkCommandBuffer commands = VK_NULL_HANDLE;
    renderer::check(vkAllocateCommandBuffers(gpu->device, &one, &commands));
    const VkCommandBufferInheritanceInfo nothing = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_INFO};
    const VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                            VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT, &nothing};
    renderer::check(vkBeginCommandBuffer(commands, &begin));
    vulkan::record(commands, bindings);
    renderer::check(vkEndCommandBuffer(commands));
    return commands;
  }

  std::unique_ptr<renderer::Gpu> gpu;
};

}  // namespace nnpass::api_test
