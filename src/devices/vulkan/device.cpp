#include "devices/vulkan/device.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "devices/common/trials.h"
#include "devices/vulkan/executable.h"
#include "devices/vulkan/textures.h"

namespace nnpass::devices::vulkan {
namespace {

constexpr size_t kLargestCopy = size_t{16} << 20;

}  // namespace

Device::Device(Handles handles)
    : context_(std::move(handles)),
      pipelines_(context_),
      texel_shaders_(context_),
      placeholder_(context_, 0, Buffer::Place::device, "nnpass empty tensor"),
      queue_(context_) {
  if (!context_.properties.may_have_mma_layout || !queue_.exists()) return;
  Target& target = context_.properties.summary.target;
  const auto has_layout_for = [&](DataType type) {
    return !obstacle_to([&] { try_mma_layout(*this, target, type); });
  };
  target.has_mma_layout = has_layout_for(DataType::f16);
  target.has_bfloat16_matrices = target.has_mma_layout && context_.properties.has_bfloat16_of_that_shape &&
                                 has_layout_for(DataType::bf16);
}

std::unique_ptr<runtime::Allocation> Device::allocate(int64_t bytes) {
  return allocate_in(Buffer::Place::device, bytes);
}

std::unique_ptr<runtime::MappedAllocation> Device::allocate_mapped(int64_t bytes) {
  return allocate_in(Buffer::Place::host, bytes);
}

runtime::Location Device::location_of(const runtime::Region& memory) const {
  const Resource resource = resources_.find(memory.handle);
  if (const auto* buffer = std::get_if<BufferResource>(&resource))
    return {reinterpret_cast<uint64_t>(buffer->buffer), memory.offset};
  const auto& image = std::get<ImageResource>(resource);
  const auto& [corner, size] = image.rectangle;
  const uint64_t subresource = uint64_t{image.layer} << 32 | image.mip << 16 | image.plane;
  return {reinterpret_cast<uint64_t>(image.image),
          0,
          {{subresource, corner.x, corner.y, size.width, size.height}}};
}

std::unique_ptr<runtime::MappedAllocation> Device::allocate_in(Buffer::Place place, int64_t bytes) {
  const auto buffer = std::make_shared<Buffer>(context_, bytes, place, "nnpass memory");
  const BufferResource resource = {buffer->get(), buffer->bytes(), Buffer::kUsage};
  return resources_.add(
      resource, 0, bytes, [this, buffer] { queue_.drain(); }, buffer->mapped());
}

std::unique_ptr<runtime::Allocation> Device::wrap(Resource resource, int64_t offset, int64_t bytes) {
  if (auto* image = std::get_if<ImageResource>(&resource)) image->view = texel_shaders_.view_of(*image);
  return resources_.add(resource, offset, bytes, [] {});
}

const Buffer& Device::staging_for(size_t bytes) {
  const auto needed = static_cast<int64_t>(std::bit_ceil(std::min(bytes, kLargestCopy)));
  if (!staging_ || staging_->bytes() < needed)
    staging_ = std::make_unique<Buffer>(context_, needed, Buffer::Place::host, "nnpass staging");
  return *staging_;
}

void Device::upload(const runtime::Region& to, std::span<const std::byte> from) {
  NNPASS_ASSERT(std::ssize(from) <= to.bytes);
  if (from.empty()) return;
  queue_.require_for("upload");
  VkBuffer buffer = resources_.find_buffer(to.handle, VK_BUFFER_USAGE_TRANSFER_DST_BIT).buffer;
  const std::lock_guard lock(staging_mutex_);
  const Buffer& staging = staging_for(from.size());
  for (size_t done = 0; done < from.size(); done += kLargestCopy) {
    const VkBufferCopy copy = {0, to.offset + done, std::min(from.size() - done, kLargestCopy)};
    std::memcpy(staging.mapped(), &from[done], copy.size);
    queue_.run_and_wait([&](VkCommandBuffer commands) {
      context_.barrier(commands, kCompute | kTransfer, kTransfer);
      context_.vk.CmdCopyBuffer(commands, staging.get(), buffer, 1, &copy);
    });
  }
}

void Device::download(const runtime::Region& from, std::span<std::byte> to) {
  NNPASS_ASSERT(std::ssize(to) <= from.bytes);
  if (to.empty()) return;
  queue_.require_for("download");
  VkBuffer buffer = resources_.find_buffer(from.handle, VK_BUFFER_USAGE_TRANSFER_SRC_BIT).buffer;
  const std::lock_guard lock(staging_mutex_);
  const Buffer& staging = staging_for(to.size());
  for (size_t done = 0; done < to.size(); done += kLargestCopy) {
    const VkBufferCopy copy = {from.offset + done, 0, std::min(to.size() - done, kLargestCopy)};
    queue_.run_and_wait([&](VkCommandBuffer commands) {
      context_.barrier(commands, kCompute | kTransfer, kTransfer);
      context_.vk.CmdCopyBuffer(commands, buffer, staging.get(), 1, &copy);
      context_.barrier(commands, kTransfer, VK_PIPELINE_STAGE_HOST_BIT);
    });
    std::memcpy(&to[done], staging.mapped(), copy.size);
  }
}

void Device::check_binding(const plan::Port* port, bool is_output, const runtime::Region& memory) const {
  if (memory.bytes == 0) return;
  const Resource resource = resources_.find(memory.handle);
  if (const auto* image = std::get_if<ImageResource>(&resource); image != nullptr && port != nullptr) {
    return check_texture(*image, *port, is_output);
  }
  const BufferResource buffer = resources_.find_buffer(memory.handle, VK_BUFFER_USAGE_STORAGE_BUFFER_BIT);
  // Weights and texels are copied to and from the memory that is no port's.
  if (port == nullptr) {
    resources_.find_buffer(memory.handle, VK_BUFFER_USAGE_TRANSFER_SRC_BIT);
    resources_.find_buffer(memory.handle, VK_BUFFER_USAGE_TRANSFER_DST_BIT);
  }
  const auto alignment =
      static_cast<int64_t>(context_.properties.basic.limits.minStorageBufferOffsetAlignment);
  require(memory.offset % alignment == 0, "its offset must be a multiple of {} on this device, but is {}",
          alignment, memory.offset);
  const int size = port != nullptr ? byte_size(port->type) : 4;
  const bool needs_whole_words =
      (size == 1 && !target().has_8bit_storage) || (size == 2 && !target().has_16bit_storage);
  require(!needs_whole_words || buffer.end % 4 == 0 || memory.offset + memory.bytes + 3 <= buffer.end,
          "round its buffer's size up to a multiple of 4 bytes, or enable storageBuffer{}BitAccess",
          8 * size);
}

std::unique_ptr<runtime::Executable> Device::load(std::shared_ptr<const plan::Program> program) {
  require(program->target.api == Api::vulkan, "the program was planned for {}, not for Vulkan",
          to_string(program->target.api));
  return std::make_unique<Executable>(*this, program, pipelines_.load(*program));
}

}  // namespace nnpass::devices::vulkan
