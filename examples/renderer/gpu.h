// The Vulkan that any small renderer has. Nothing here knows of nnpass.
#pragma once

#include <vulkan/vulkan.h>

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace renderer {

/// Throws unless it is a success.
void check(VkResult result);

struct Image {
  VkImage image = VK_NULL_HANDLE;
  VkImageCreateInfo info = {};

  VkExtent2D extent() const { return {info.extent.width, info.extent.height}; }
};

/// In memory that the host can see.
struct Buffer {
  VkBuffer buffer = VK_NULL_HANDLE;
  VkBufferUsageFlags usage = 0;
  std::span<uint8_t> bytes;
};

/// A command buffer, and the fence of its last submission.
struct Commands {
  VkCommandBuffer buffer = VK_NULL_HANDLE;
  VkFence fence = VK_NULL_HANDLE;
};

/// All that it makes lives as long as it does.
class Gpu {
 public:
  /// Picks a physical device, and its plainest queue family that has these flags.
  explicit Gpu(VkQueueFlags queue_flags);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  /// From `create_info`, which the caller may have added to.
  void create_device();

  template <class Handle, class Info>
  Handle make(VkResult (*create)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
              void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*), const Info& info) {
    Handle handle = VK_NULL_HANDLE;
    check(create(device, &info, nullptr, &handle));
    at_end([this, destroy, handle] { destroy(device, handle, nullptr); });
    return handle;
  }
  void at_end(std::function<void()> destroy) { cleanups_.push_back(std::move(destroy)); }

  Image make_image(VkFormat format, VkExtent2D extent, VkImageUsageFlags usage, uint32_t mips = 1,
                   uint32_t layers = 1);
  Buffer make_buffer(VkDeviceSize bytes, VkBufferUsageFlags usage);
  Commands make_commands();

  /// The last submission must have ended.
  void begin(const Commands& commands) const;
  /// What transfers and compute shaders wrote is visible to the host after `wait`.
  void submit(const Commands& commands) const;
  void wait(const Commands& commands) const;

  VkInstance instance = VK_NULL_HANDLE;
  VkPhysicalDevice physical = VK_NULL_HANDLE;
  VkDeviceCreateInfo create_info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO};
  VkDevice device = VK_NULL_HANDLE;
  uint32_t queue_family = 0;
  VkQueue queue = VK_NULL_HANDLE;

 private:
  VkDeviceMemory allocate(const VkMemoryRequirements& needs, VkMemoryPropertyFlags flags);

  float priority_ = 1;
  VkDeviceQueueCreateInfo queue_info_ = {};
  VkCommandPool pool_ = VK_NULL_HANDLE;
  std::vector<std::function<void()>> cleanups_;
};

VkImageAspectFlags aspect_of(VkFormat format);

/// A barrier from transfers to transfers that changes the layout of the whole image.
void change_layout(VkCommandBuffer commands, const Image& image, VkImageLayout from, VkImageLayout to);

/// From VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL.
void copy_to_buffer(VkCommandBuffer commands, const Image& image, const Buffer& buffer);

}  // namespace renderer
