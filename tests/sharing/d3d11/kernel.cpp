#include "sharing/d3d11/kernel.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

namespace d3d11_doubles {
namespace {

Kernel* the_kernel = nullptr;

std::optional<uint64_t> inode_of(HANDLE handle) {
  struct stat file = {};
  if (fstat(static_cast<int>(reinterpret_cast<intptr_t>(handle)), &file) != 0) return {};
  return file.st_ino;
}

ID3D12Resource* resource_of(const KernelObject& texture) {
  return static_cast<ID3D12Resource*>(texture.in_12.get());
}

}  // namespace

/// Replaces a method of a class for a while. vkd3d knows its objects by their tables, so those change in
/// place.
class Kernel::Patch {
 public:
  template <class Method, class Function>
  Patch(void* object, Method method, Function replacement, Function* original = nullptr) {
    // A pointer to a virtual method starts with one more than its place in the table.
    uintptr_t place = 0;
    std::memcpy(&place, &method, sizeof(place));
    entry_ = *static_cast<void***>(object) + (place - 1) / sizeof(void*);
    const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
    if (mprotect(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(entry_) / page * page), page,
                 PROT_READ | PROT_WRITE) != 0)
      throw std::runtime_error("cannot change vkd3d's methods");
    original_ = std::exchange(*entry_, reinterpret_cast<void*>(replacement));
    if (original != nullptr) *original = reinterpret_cast<Function>(original_);
  }
  ~Patch() { *entry_ = original_; }

 private:
  void** entry_;
  void* original_;
};

struct Kernel::Direct3d12 {
  using FenceCall = HRESULT(STDMETHODCALLTYPE*)(ID3D12CommandQueue*, ID3D12Fence*, UINT64);
  static inline FenceCall own_signal = nullptr;

  static KernelObject* shared(const ID3D12DeviceChild* object) {
    for (const auto& entry : the_kernel->objects_) {
      if (entry.second->in_12.get() == object) return entry.second.get();
    }
    return nullptr;
  }

  /// vkd3d initialises a texture in the first list that records it, which must also be the first to run.
  static void clear_in_12(KernelObject& texture) {
    const Texels zeros(texture.texels_in_11.size());
    if (!zeros.empty()) the_kernel->exchange_texels(texture, &zeros);
  }

  static HRESULT STDMETHODCALLTYPE signal(ID3D12CommandQueue* queue, ID3D12Fence* fence, UINT64 value) {
    if (shared(fence) == nullptr) return own_signal(queue, fence, value);
    the_kernel->signal(*shared(fence), value, false);
    return S_OK;
  }

  static HRESULT STDMETHODCALLTYPE wait(ID3D12CommandQueue*, ID3D12Fence* fence, UINT64 value) {
    if (shared(fence) == nullptr) return E_INVALIDARG;
    the_kernel->wait(*shared(fence), value, false);
    return S_OK;
  }

  static LUID* STDMETHODCALLTYPE luid(ID3D12Device*, LUID* result) { return &(*result = {7, 0}); }

  static HRESULT STDMETHODCALLTYPE create_handle(ID3D12Device*, ID3D12DeviceChild* child,
                                                 const SECURITY_ATTRIBUTES*, DWORD access, const WCHAR*,
                                                 HANDLE* handle) {
    EXPECT_EQ(access, 0x10000000U) << "only GENERIC_ALL is accepted";
    auto object =
        std::make_shared<KernelObject>(KernelObject{.in_12 = Com(child), .was_written_in_11 = false});
    Com<ID3D12Resource> resource;
    object->is_fence = FAILED(child->QueryInterface(id_of<ID3D12Resource>(), resource.receive_void()));
    if (const auto desc = resource ? resource->GetDesc() : D3D12_RESOURCE_DESC();
        desc.Dimension == D3D12_RESOURCE_DIMENSION_TEXTURE2D) {
      const UINT needed =
          D3D12_RESOURCE_FLAG_ALLOW_RENDER_TARGET | D3D12_RESOURCE_FLAG_ALLOW_SIMULTANEOUS_ACCESS;
      object->desc = {static_cast<UINT>(desc.Width), desc.Height, desc.MipLevels,
                      desc.DepthOrArraySize,         desc.Format, desc.SampleDesc};
      if ((desc.Flags & needed) == needed)
        object->desc.MiscFlags = D3D11_RESOURCE_MISC_SHARED | D3D11_RESOURCE_MISC_SHARED_NTHANDLE;
      object->texels_in_11.resize(4 * desc.Width * desc.Height);
    }
    clear_in_12(*object);
    *handle = the_kernel->make_handle(object);
    return S_OK;
  }

  static HRESULT STDMETHODCALLTYPE open_handle(ID3D12Device* device, HANDLE handle, REFIID id,
                                               void** result) {
    const auto object = the_kernel->find(handle);
    if (!object) return E_INVALIDARG;
    if (!object->in_12 && object->is_fence) {
      device->CreateFence(0, D3D12_FENCE_FLAG_NONE, id_of<ID3D12Fence>(), object->in_12.receive_void());
    } else if (!object->in_12) {
      const D3D12_HEAP_PROPERTIES heap = {D3D12_HEAP_TYPE_DEFAULT};
      const auto desc =
          renderer::d3d12::texture_desc(object->desc.Format, object->desc.Width, object->desc.Height);
      device->CreateCommittedResource(&heap, D3D12_HEAP_FLAG_NONE, &desc, D3D12_RESOURCE_STATE_COMMON,
                                      nullptr, id_of<ID3D12Resource>(), object->in_12.receive_void());
      clear_in_12(*object);
    }
    return object->in_12->QueryInterface(id, result);
  }
};

Kernel::Kernel() {
  the_kernel = this;
  const auto patch = [&](auto... arguments) { patches_.push_back(std::make_unique<Patch>(arguments...)); };
  patch(gpu.queue, &ID3D12CommandQueue::Signal, &Direct3d12::signal, &Direct3d12::own_signal);
  patch(gpu.queue, &ID3D12CommandQueue::Wait, &Direct3d12::wait);
  patch(gpu.device, &ID3D12Device::CreateSharedHandle, &Direct3d12::create_handle);
  patch(gpu.device, &ID3D12Device::OpenSharedHandle, &Direct3d12::open_handle);
  patch(gpu.device,
        static_cast<LUID* (STDMETHODCALLTYPE ID3D12Device::*)(LUID*)>(&ID3D12Device::GetAdapterLuid),
        &Direct3d12::luid);
}

Kernel::~Kernel() {
  EXPECT_FALSE(is_turn_of_12) << "Direct3D 11 never waited for its last frame";
  gpu.wait_idle();
}

HANDLE Kernel::make_handle(const std::shared_ptr<KernelObject>& object) {
  const auto handle = reinterpret_cast<HANDLE>(intptr_t{memfd_create("handle", MFD_CLOEXEC)});
  objects_[inode_of(handle).value()] = object;
  return handle;
}

std::shared_ptr<KernelObject> Kernel::find(HANDLE handle) const {
  const auto found = objects_.find(inode_of(handle).value_or(0));
  return found != objects_.end() ? found->second : nullptr;
}

Texels Kernel::exchange_texels(KernelObject& texture, const Texels* upload) {
  namespace plain = renderer::d3d12;
  ID3D12Resource* resource = resource_of(texture);
  const auto picture =
      gpu.make_host_picture(resource, upload != nullptr ? D3D12_HEAP_TYPE_UPLOAD : D3D12_HEAP_TYPE_READBACK);
  const auto state = upload != nullptr ? D3D12_RESOURCE_STATE_COPY_DEST : D3D12_RESOURCE_STATE_COPY_SOURCE;
  if (upload != nullptr) picture.write(*upload);
  plain::Gpu::begin(commands_);
  plain::change_state(commands_.list, resource, D3D12_RESOURCE_STATE_COMMON, state);
  upload != nullptr ? picture.copy_to(commands_.list, resource) : picture.copy_from(commands_.list, resource);
  plain::change_state(commands_.list, resource, state, D3D12_RESOURCE_STATE_COMMON);
  gpu.submit(commands_);
  gpu.wait_idle();
  return std::exchange(texture.known_in_12, upload != nullptr ? *upload : picture.read());
}

void Kernel::signal(KernelObject& fence, uint64_t value, bool is_from_11) {
  note((is_from_11 ? "11 signals " : "12 signals ") + std::to_string(value));
  EXPECT_GT(value, fence.signals.empty() ? 0 : fence.signals.rbegin()->first) << "a fence must rise";
  KernelObject::Signal& signal = fence.signals[value] = {is_from_11, !is_from_11};
  is_turn_of_12 = is_turn_of_12 || is_from_11;
  for (const auto& entry : objects_) {
    KernelObject& texture = *entry.second;
    if (texture.texels_in_11.empty() || !texture.in_12) continue;
    if (is_from_11 && std::exchange(texture.was_written_in_11, false))
      signal.changes.emplace_back(&texture, texture.texels_in_11);
    if (is_from_11) continue;
    if (const Texels before = exchange_texels(texture, nullptr); before == texture.known_in_12) continue;
    EXPECT_TRUE(!texture.has_mutex() || texture.is_locked)
        << "Direct3D 12 wrote a texture whose mutex nobody held";
    signal.changes.emplace_back(&texture, texture.known_in_12);
  }
}

void Kernel::wait(KernelObject& fence, uint64_t value, bool is_in_11) {
  note((is_in_11 ? "11 waits for " : "12 waits for ") + std::to_string(value));
  const auto reached = fence.signals.lower_bound(value);
  if (reached == fence.signals.end() || !reached->second.is_flushed) {
    ADD_FAILURE() << "this wait might never end";
    return;
  }
  for (auto signal = fence.signals.begin(); signal != std::next(reached); ++signal) {
    if (signal->second.is_from_11 == is_in_11) continue;
    if (is_in_11 && signal == reached) is_turn_of_12 = false;
    for (const auto& [texture, texels] : std::exchange(signal->second.changes, {})) {
      if (is_in_11) texture->texels_in_11 = texels;
      if (!is_in_11) exchange_texels(*texture, &texels);
    }
  }
}

void Kernel::flush() {
  note("flush");
  for (const auto& object : objects_) {
    for (auto& signal : object.second->signals) signal.second.is_flushed = true;
  }
}

void Kernel::touch(const KernelObject& texture) const {
  EXPECT_TRUE(!texture.has_mutex() || texture.is_locked) << "a texture was used without its mutex";
  EXPECT_FALSE(texture.in_12 && is_turn_of_12) << "a texture was used while Direct3D 12 may have it";
}

int Kernel::references_in_12() const {
  int count = 0;
  for (const auto& entry : objects_) {
    if (!entry.second->in_12) continue;
    entry.second->in_12->AddRef();
    count += static_cast<int>(entry.second->in_12->Release()) - 1;
  }
  return count;
}

}  // namespace d3d11_doubles
