#include "renderer/gpu.h"

#include <bit>
#include <stdexcept>
#include <string>

namespace renderer {
namespace {

VkPhysicalDevice best_device(VkInstance instance) {
  uint32_t count = 0;
  check(vkEnumeratePhysicalDevices(instance, &count, nullptr));
  if (count == 0) throw std::runtime_error("Vulkan has no device");
  std::vector<VkPhysicalDevice> devices(count);
  check(vkEnumeratePhysicalDevices(instance, &count, devices.data()));
  for (const auto wanted : {VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU}) {
    for (VkPhysicalDevice device : devices) {
      VkPhysicalDeviceProperties properties = {};
      vkGetPhysicalDeviceProperties(device, &properties);
      if (properties.deviceType == wanted) return device;
    }
  }
  return devices[0];
}

uint32_t plainest_family(VkPhysicalDevice physical, VkQueueFlags flags) {
  uint32_t count = 0;
  vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, nullptr);
  std::vector<VkQueueFamilyProperties> families(count);
  vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families.data());
  uint32_t best = count;
  for (uint32_t i = 0; i < count; ++i) {
    if ((families[i].queueFlags & flags) != flags) continue;
    if (best == count || std::popcount(families[i].queueFlags) < std::popcount(families[best].queueFlags))
      best = i;
  }
  if (best == count) throw std::runtime_error("the device has no suitable queue");
  return best;
}

}  // namespace

void check(VkResult result) {
  if (result < VK_SUCCESS) throw std::runtime_error("Vulkan failed with VkResult " + std::to_string(result));
}

Gpu::Gpu(VkQueueFlags queue_flags) {
  const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                         .apiVersion = VK_API_VERSION_1_2};
  const char* const extension = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
  const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                     .pApplicationInfo = &application,
                                     .enabledExtensionCount = 1,
                                     .ppEnabledExtensionNames = &extension};
  check(vkCreateInstance(&info, nullptr, &instance));
  at_end([this] { vkDestroyInstance(instance, nullptr); });
  physical = best_device(instance);
  queue_family = plainest_family(physical, queue_flags);
  queue_info_ = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, queue_family, 1, &priority_};
  create_info.queueCreateInfoCount = 1;
  create_info.pQueueCreateInfos = &queue_info_;
}

Gpu::~Gpu() {
  if (device != VK_NULL_HANDLE) vkDeviceWaitIdle(device);
  for (; !cleanups_.empty(); cleanups_.pop_back()) cleanups_.back()();
}

void Gpu::create_device() {
  check(vkCreateDevice(physical, &create_info, nullptr, &device));
  at_end([this] { vkDestroyDevice(device, nullptr); });
  vkGetDeviceQueue(device, queue_family, 0, &queue);
  pool_ = make(vkCreateCommandPool, vkDestroyCommandPool,
               {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, queue_family});
}

VkDeviceMemory Gpu::allocate(const VkMemoryRequirements& needs, VkMemoryPropertyFlags flags) {
  VkPhysicalDeviceMemoryProperties memory = {};
  vkGetPhysicalDeviceMemoryProperties(physical, &memory);
  for (const VkMemoryPropertyFlags wanted :
       {flags, flags & ~VkMemoryPropertyFlags{VK_MEMORY_PROPERTY_HOST_CACHED_BIT}}) {
    for (uint32_t i = 0; i < memory.memoryTypeCount; ++i) {
      if ((needs.memoryTypeBits >> i & 1) != 0 && (memory.memoryTypes[i].propertyFlags & wanted) == wanted)
        return make(vkAllocateMemory, vkFreeMemory,
                    {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size, i});
    }
  }
  throw std::runtime_error("the device has no suitable memory");
}

Image Gpu::make_image(VkFormat format, VkExtent2D extent, VkImageUsageFlags usage, uint32_t mips,
                      uint32_t layers) {
  const VkImageCreateInfo info = {.sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
                                  .imageType = VK_IMAGE_TYPE_2D,
                                  .format = format,
                                  .extent = {extent.width, extent.height, 1},
                                  .mipLevels = mips,
                                  .arrayLayers = layers,
                                  .samples = VK_SAMPLE_COUNT_1_BIT,
                                  .usage = usage};
  VkImage image = make(vkCreateImage, vkDestroyImage, info);
  VkMemoryRequirements needs = {};
  vkGetImageMemoryRequirements(device, image, &needs);
  check(vkBindImageMemory(device, image, allocate(needs, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT), 0));
  return {image, info};
}

Buffer Gpu::make_buffer(VkDeviceSize bytes, VkBufferUsageFlags usage) {
  VkBuffer buffer =
      make(vkCreateBuffer, vkDestroyBuffer, {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, nullptr, 0, bytes, usage});
  VkMemoryRequirements needs = {};
  vkGetBufferMemoryRequirements(device, buffer, &needs);
  VkDeviceMemory memory =
      allocate(needs, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT |
                          VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
  check(vkBindBufferMemory(device, buffer, memory, 0));
  void* mapped = nullptr;
  check(vkMapMemory(device, memory, 0, VK_WHOLE_SIZE, 0, &mapped));
  return {buffer, usage, {static_cast<uint8_t*>(mapped), static_cast<size_t>(bytes)}};
}

Commands Gpu::make_commands() {
  Commands commands = {
      .fence = make(vkCreateFence, vkDestroyFence,
                    {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO, nullptr, VK_FENCE_CREATE_SIGNALED_BIT})};
  const VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool_,
                                           VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  check(vkAllocateCommandBuffers(device, &one, &commands.buffer));
  return commands;
}

void Gpu::begin(const Commands& commands) const {
  const VkCommandBufferBeginInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                         VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  check(vkBeginCommandBuffer(commands.buffer, &info));
}

void Gpu::submit(const Commands& commands) const {
  const VkMemoryBarrier to_host = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                   VK_ACCESS_TRANSFER_WRITE_BIT | VK_ACCESS_SHADER_WRITE_BIT,
                                   VK_ACCESS_HOST_READ_BIT};
  vkCmdPipelineBarrier(commands.buffer, VK_PIPELINE_STAGE_TRANSFER_BIT | VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                       VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0, nullptr, 0, nullptr);
  check(vkEndCommandBuffer(commands.buffer));
  const VkSubmitInfo info = {
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands.buffer};
  check(vkResetFences(device, 1, &commands.fence));
  check(vkQueueSubmit(queue, 1, &info, commands.fence));
}

void Gpu::wait(const Commands& commands) const {
  check(vkWaitForFences(device, 1, &commands.fence, VK_TRUE, UINT64_MAX));
}

VkImageAspectFlags aspect_of(VkFormat format) {
  const bool is_depth = format >= VK_FORMAT_D16_UNORM && format <= VK_FORMAT_D32_SFLOAT;
  return is_depth ? VK_IMAGE_ASPECT_DEPTH_BIT : VK_IMAGE_ASPECT_COLOR_BIT;
}

void change_layout(VkCommandBuffer commands, const Image& image, VkImageLayout from, VkImageLayout to) {
  const VkImageMemoryBarrier barrier = {
      .sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
      .srcAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
      .dstAccessMask = VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
      .oldLayout = from,
      .newLayout = to,
      .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
      .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
      .image = image.image,
      .subresourceRange = {aspect_of(image.info.format), 0, image.info.mipLevels, 0, image.info.arrayLayers}};
  vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_TRANSFER_BIT, 0, 0,
                       nullptr, 0, nullptr, 1, &barrier);
}

void copy_to_buffer(VkCommandBuffer commands, const Image& image, const Buffer& buffer) {
  const VkBufferImageCopy whole = {.imageSubresource = {aspect_of(image.info.format), 0, 0, 1},
                                   .imageExtent = image.info.extent};
  vkCmdCopyImageToBuffer(commands, image.image, VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL, buffer.buffer, 1,
                         &whole);
}

}  // namespace renderer
