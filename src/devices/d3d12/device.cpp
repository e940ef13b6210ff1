#include "devices/d3d12/device.h"

#include <algorithm>
#include <bit>

#include "base/integers.h"
#include "devices/d3d12/executable.h"

namespace nnpass::devices::d3d12 {
namespace {

constexpr size_t kLargestCopy = size_t{16} << 20;

}  // namespace

Device::Device(Handles handles, Trials trials)
    : context_(std::move(handles), trials),
      pipelines_(context_),
      placeholder_(create_buffer(context_, 0, D3D12_HEAP_TYPE_DEFAULT, "nnpass empty tensor")),
      queue_(context_) {}

std::unique_ptr<runtime::Allocation> Device::allocate(int64_t bytes) {
  return wrap({create_buffer(context_, bytes, D3D12_HEAP_TYPE_DEFAULT, "nnpass memory")}, 0, bytes);
}

std::unique_ptr<runtime::MappedAllocation> Device::allocate_mapped(int64_t bytes) {
  const Resource resource = {create_buffer(context_, bytes, D3D12_HEAP_TYPE_CUSTOM, "nnpass run state")};
  // It stays mapped until it is released.
  void* mapped = nullptr;
  check(resource.object->Map(0, nullptr, &mapped), "map a buffer");
  return resources_.add(
      resource, 0, bytes, [this] { queue_.drain(); }, mapped);
}

runtime::Location Device::location_of(const runtime::Region& memory) const {
  const auto [object, texture] = resources_.find(memory.handle);
  const auto address = reinterpret_cast<uintptr_t>(object.get());
  if (!texture) return {address, memory.offset};
  return {address,
          0,
          {{texture->subresource, texture->box.left, texture->box.top, texture->width(), texture->height()}}};
}

std::unique_ptr<runtime::Allocation> Device::wrap(const Resource& resource, int64_t offset, int64_t bytes) {
  // Even of the application's resource, this may be the last reference.
  return resources_.add(resource, offset, bytes, [this] { queue_.drain(); });
}

const HostBuffer& Device::staging(D3D12_HEAP_TYPE heap, size_t bytes) {
  std::unique_ptr<HostBuffer>& kept = heap == D3D12_HEAP_TYPE_UPLOAD ? upload_staging_ : download_staging_;
  const auto needed = static_cast<int64_t>(std::bit_ceil(bytes));
  if (!kept || kept->bytes() < needed)
    kept = std::make_unique<HostBuffer>(context_, needed, heap, "nnpass staging");
  return *kept;
}

void Device::upload(const runtime::Region& to, std::span<const std::byte> from) {
  NNPASS_ASSERT(std::ssize(from) <= to.bytes);
  const std::lock_guard lock(staging_mutex_);
  for (size_t done = 0; done < from.size(); done += kLargestCopy) {
    const auto part = from.subspan(done, std::min(from.size() - done, kLargestCopy));
    Queue::Batch batch(queue_, "upload");
    const HostBuffer& buffer = staging(D3D12_HEAP_TYPE_UPLOAD, part.size());
    buffer.write(0, part);
    buffer.copy_to(batch.list(), resources_.find_buffer(to.handle).get(),
                   to.offset + static_cast<int64_t>(done), std::ssize(part));
    queue_.wait(std::move(batch).submit());
  }
}

void Device::download(const runtime::Region& from, std::span<std::byte> to) {
  NNPASS_ASSERT(std::ssize(to) <= from.bytes);
  const std::lock_guard lock(staging_mutex_);
  for (size_t done = 0; done < to.size(); done += kLargestCopy) {
    const auto part = to.subspan(done, std::min(to.size() - done, kLargestCopy));
    Queue::Batch batch(queue_, "download");
    const HostBuffer& buffer = staging(D3D12_HEAP_TYPE_READBACK, part.size());
    buffer.copy_from(batch.list(), resources_.find_buffer(from.handle).get(),
                     from.offset + static_cast<int64_t>(done), std::ssize(part));
    queue_.wait(std::move(batch).submit());
    buffer.read(part);
  }
}

void Device::check_binding(const plan::Port* port, bool /*is_output*/, const runtime::Region& memory) const {
  if (memory.bytes == 0) return;
  const std::optional<TexturePart> texture = resources_.find(memory.handle).texture;
  if (texture && port != nullptr)
    return devices::check_texture_port(*port, texture->format->name, texture->width(), texture->height());
  const D3D12_RESOURCE_DESC desc = resources_.find_buffer(memory.handle)->GetDesc();
  require(round_up(memory.offset + memory.bytes, 4) <= static_cast<int64_t>(desc.Width),
          "round its buffer's size up to a multiple of 4 bytes");
}

std::unique_ptr<runtime::Executable> Device::load(std::shared_ptr<const plan::Program> program) {
  require(program->target.api == Api::d3d12, "the program was planned for {}, not for Direct3D 12",
          to_string(program->target.api));
  // Or else each kernel would be blamed in turn.
  context_.require_present("compile");
  return std::make_unique<Executable>(*this, program, pipelines_.load(*program));
}

}  // namespace nnpass::devices::d3d12
