#include "devices/vulkan/shared_objects.h"

#include <algorithm>

#include "base/integers.h"
#include "devices/vulkan/os_handles.h"
#include "devices/vulkan/textures.h"

namespace nnpass::devices::vulkan {
namespace {

constexpr VkImageUsageFlags kCopyUsage = VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT;
/// With what the other API is likely to do.
constexpr VkImageUsageFlags kSharedUsage =
    kCopyUsage | VK_IMAGE_USAGE_SAMPLED_BIT | VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT;

VkFormat shared_format(const TextureFormat& format) {
  for (const VkFormat known :
       {VK_FORMAT_R8_UNORM, VK_FORMAT_R8G8_UNORM, VK_FORMAT_R8G8B8A8_UNORM, VK_FORMAT_R8G8B8A8_SRGB,
        VK_FORMAT_B8G8R8A8_UNORM, VK_FORMAT_B8G8R8A8_SRGB, VK_FORMAT_A2B10G10R10_UNORM_PACK32,
        VK_FORMAT_B10G11R11_UFLOAT_PACK32, VK_FORMAT_R16_UNORM, VK_FORMAT_R16G16_UNORM,
        VK_FORMAT_R16G16B16A16_UNORM, VK_FORMAT_R16_SFLOAT, VK_FORMAT_R16G16_SFLOAT,
        VK_FORMAT_R16G16B16A16_SFLOAT, VK_FORMAT_R32_SFLOAT, VK_FORMAT_R32G32_SFLOAT,
        VK_FORMAT_R32G32B32A32_SFLOAT}) {
    if (texture_format_of(known).name == format.name) return known;
  }
  fail(Fault::unsupported, "a texture of {} cannot be shared; convert it to rgba8 or rgba16f", format.name);
}

bool allows(VkExternalMemoryFeatureFlags features, Crossing crossing) {
  return (features & (crossing == Crossing::exported ? VK_EXTERNAL_MEMORY_FEATURE_EXPORTABLE_BIT
                                                     : VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT)) != 0;
}

const char* verb_for(Crossing crossing) { return crossing == Crossing::exported ? "export" : "import"; }

/// A buffer or an image, with its memory.
class SharedMemory final : public runtime::Allocation {
 public:
  explicit SharedMemory(Device& device) : device_(device) {}
  ~SharedMemory() override { device_.queue().drain(); }

  runtime::Region region() const override { return wrapped->region(); }

  /// For the buffer or the image that it has by now.
  void allocate(Crossing crossing, const VkMemoryRequirements& needs, runtime::External& external) {
    const Context& context = device_.context();
    const VkMemoryDedicatedAllocateInfo dedicated = {VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO,
                                                     nullptr, image.get(), buffer.get()};
    const bool is_opaque = external.kind == runtime::External::Kind::opaque;
    const uint32_t types = needs.memoryTypeBits & importable_types(context, external);
    VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                 external.is_dedicated || !is_opaque ? &dedicated : nullptr, needs.size,
                                 memory_type_for(context.properties.memory, types, Buffer::Place::device)};
    if (crossing == Crossing::imported) {
      // Direct3D's resources know their own size.
      if (is_opaque) info.allocationSize = static_cast<VkDeviceSize>(external.bytes);
      memory = allocate_imported(context, info, external);
      return;
    }
    const VkExportMemoryAllocateInfo exportable = {
        VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO, info.pNext,
        static_cast<VkFlags>(memory_handle_type(context, external.kind))};
    info.pNext = &exportable;
    external.bytes = static_cast<int64_t>(needs.size);
    if (external.bytes > context.properties.summary.memory_bytes)
      check(VK_ERROR_OUT_OF_DEVICE_MEMORY, "allocate shared memory");
    memory = context.create(context.vk.AllocateMemory, context.vk.FreeMemory, info, "allocate shared memory");
    external.handle = memory_handle(context, memory.get());
  }

  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;
  Owned<VkImage> image;
  std::unique_ptr<runtime::Allocation> wrapped;

 private:
  Device& device_;
};

void require_room(Crossing crossing, const VkMemoryRequirements& needs, int64_t offset,
                  const runtime::External& external) {
  if (crossing == Crossing::exported || external.kind != runtime::External::Kind::opaque) return;
  require(static_cast<VkDeviceSize>(offset) % needs.alignment == 0, "shared.offset must be a multiple of {}",
          needs.alignment);
  require(offset + static_cast<int64_t>(needs.size) <= external.bytes,
          "Vulkan needs {} bytes for it, but shared.bytes is {}; give the size of the whole allocation",
          offset + static_cast<int64_t>(needs.size), external.bytes);
}

void require_image_support(const Context& context, Crossing crossing, const VkImageCreateInfo& info,
                           const runtime::External& external) {
  const VkPhysicalDeviceExternalImageFormatInfo handle = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_IMAGE_FORMAT_INFO, nullptr,
      memory_handle_type(context, external.kind)};
  const VkPhysicalDeviceImageFormatInfo2 question = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_IMAGE_FORMAT_INFO_2,
                                                     &handle,
                                                     info.format,
                                                     info.imageType,
                                                     info.tiling,
                                                     info.usage};
  VkExternalImageFormatProperties shared = {VK_STRUCTURE_TYPE_EXTERNAL_IMAGE_FORMAT_PROPERTIES};
  VkImageFormatProperties2 answer = {VK_STRUCTURE_TYPE_IMAGE_FORMAT_PROPERTIES_2, &shared};
  if (context.vk.GetPhysicalDeviceImageFormatProperties2(context.physical, &question, &answer) !=
          VK_SUCCESS ||
      !allows(shared.externalMemoryProperties.externalMemoryFeatures, crossing)) {
    fail(Fault::unsupported, "the Vulkan driver cannot {} such a texture of {}; try rgba8 or rgba16f",
         verb_for(crossing), external.picture.format->name);
  }
  const VkExtent3D largest = answer.imageFormatProperties.maxExtent;
  require(info.extent.width <= largest.width && info.extent.height <= largest.height,
          "the Vulkan device's textures are at most {}x{}", largest.width, largest.height);
}

}  // namespace

std::unique_ptr<runtime::Allocation> shared_buffer(Device& device, Crossing crossing, int64_t bytes,
                                                   runtime::External& external) {
  const Context& context = device.context();
  const Functions& vk = context.vk;
  const auto type = memory_handle_type(context, external.kind);
  const VkPhysicalDeviceExternalBufferInfo question = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_BUFFER_INFO,
                                                       nullptr, 0, Buffer::kUsage, type};
  VkExternalBufferProperties answer = {VK_STRUCTURE_TYPE_EXTERNAL_BUFFER_PROPERTIES};
  vk.GetPhysicalDeviceExternalBufferProperties(context.physical, &question, &answer);
  const VkExternalMemoryFeatureFlags features = answer.externalMemoryProperties.externalMemoryFeatures;
  if (!allows(features, crossing))
    fail(Fault::unsupported, "the Vulkan driver cannot {} such a buffer; share a texture",
         verb_for(crossing));

  int64_t end = round_up(std::max<int64_t>(external.offset + bytes, 1), 16);
  if (crossing == Crossing::imported) {
    end = std::min(end, external.bytes);
  } else {
    external.is_dedicated = (features & VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT) != 0;
  }
  const VkExternalMemoryBufferCreateInfo shareable = {VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO,
                                                      nullptr, static_cast<VkFlags>(type)};
  const VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, &shareable, 0,
                                   static_cast<VkDeviceSize>(end), Buffer::kUsage};
  auto shared = std::make_unique<SharedMemory>(device);
  shared->buffer = context.create(vk.CreateBuffer, vk.DestroyBuffer, info, "make a shared buffer");
  VkMemoryRequirements needs = {};
  vk.GetBufferMemoryRequirements(context.device, shared->buffer.get(), &needs);
  require_room(crossing, needs, 0, external);
  shared->allocate(crossing, needs, external);
  check(vk.BindBufferMemory(context.device, shared->buffer.get(), shared->memory.get(), 0),
        "make a shared buffer");
  shared->wrapped =
      device.wrap(BufferResource{shared->buffer.get(), end, Buffer::kUsage}, external.offset, bytes);
  return shared;
}

std::unique_ptr<runtime::Allocation> shared_image(Device& device, Crossing crossing,
                                                  runtime::External& external) {
  const Context& context = device.context();
  const Functions& vk = context.vk;
  const runtime::Picture& picture = external.picture;
  if (crossing == Crossing::exported) external.is_dedicated = true;
  if (external.vulkan_usage == 0)
    external.vulkan_usage = external.kind == runtime::External::Kind::opaque ? kSharedUsage : kCopyUsage;
  require((external.vulkan_usage & kCopyUsage) == kCopyUsage,
          "create the image with VK_IMAGE_USAGE_TRANSFER_SRC_BIT and VK_IMAGE_USAGE_TRANSFER_DST_BIT");
  const VkExternalMemoryImageCreateInfo shareable = {
      VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMAGE_CREATE_INFO, nullptr,
      static_cast<VkFlags>(memory_handle_type(context, external.kind))};
  const VkExtent2D extent = {static_cast<uint32_t>(picture.width), static_cast<uint32_t>(picture.height)};
  const VkImageCreateInfo info = {.sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
                                  .pNext = &shareable,
                                  .imageType = VK_IMAGE_TYPE_2D,
                                  .format = shared_format(*picture.format),
                                  .extent = {extent.width, extent.height, 1},
                                  .mipLevels = 1,
                                  .arrayLayers = 1,
                                  .samples = VK_SAMPLE_COUNT_1_BIT,
                                  .tiling = VK_IMAGE_TILING_OPTIMAL,
                                  .usage = external.vulkan_usage};
  require_image_support(context, crossing, info, external);

  auto shared = std::make_unique<SharedMemory>(device);
  shared->image = context.create(vk.CreateImage, vk.DestroyImage, info, "make a shared texture");
  VkMemoryRequirements needs = {};
  vk.GetImageMemoryRequirements(context.device, shared->image.get(), &needs);
  require_room(crossing, needs, external.offset, external);
  shared->allocate(crossing, needs, external);
  check(vk.BindImageMemory(context.device, shared->image.get(), shared->memory.get(),
                           static_cast<VkDeviceSize>(external.offset)),
        "make a shared texture");
  const ImageResource resource = {
      .image = shared->image.get(), .format = info.format, .usage = info.usage, .rectangle = {{}, extent}};
  shared->wrapped = device.wrap(resource, 0, picture.row_bytes() * picture.height);
  return shared;
}

SharedSemaphore::SharedSemaphore(Device& device, Crossing crossing, VkSemaphoreType type,
                                 runtime::External& external)
    : device_(device) {
  const Context& context = device.context();
  const auto handle_type = semaphore_handle_type(context, external.kind);
  if (type == VK_SEMAPHORE_TYPE_TIMELINE && !context.enabled[kTimelineSemaphore])
    fail(Fault::unsupported,
         "the Vulkan device lacks timelineSemaphore; enable it with nnpass_vulkan_request_features");
  const VkSemaphoreTypeCreateInfo typed = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr, type};
  const VkPhysicalDeviceExternalSemaphoreInfo question = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_SEMAPHORE_INFO, &typed, handle_type};
  VkExternalSemaphoreProperties answer = {VK_STRUCTURE_TYPE_EXTERNAL_SEMAPHORE_PROPERTIES};
  context.vk.GetPhysicalDeviceExternalSemaphoreProperties(context.physical, &question, &answer);
  const bool exports = crossing == Crossing::exported;
  if ((answer.externalSemaphoreFeatures & (exports ? VK_EXTERNAL_SEMAPHORE_FEATURE_EXPORTABLE_BIT
                                                   : VK_EXTERNAL_SEMAPHORE_FEATURE_IMPORTABLE_BIT)) == 0) {
    fail(Fault::unsupported, "the Vulkan driver cannot {} such a fence", verb_for(crossing));
  }
  const VkExportSemaphoreCreateInfo exportable = {VK_STRUCTURE_TYPE_EXPORT_SEMAPHORE_CREATE_INFO, &typed,
                                                  static_cast<VkFlags>(handle_type)};
  semaphore_ = create_semaphore(context, exports ? &exportable : exportable.pNext);
  if (exports) {
    external.handle = semaphore_handle(context, get());
  } else {
    import_semaphore(context, get(), external);
  }
}

}  // namespace nnpass::devices::vulkan
