// Direct3D 11 on the host, with the rules that Microsoft documents for what nnpass calls. Texels have four
// bytes.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "sharing/d3d11/kernel.h"

namespace d3d11_doubles {

/// The objects that have not been released.
inline int objects_alive = 0;

template <class First, class... Others>
class Object : public First, public Others... {
 public:
  Object() { ++objects_alive; }
  virtual ~Object() { --objects_alive; }

  ULONG STDMETHODCALLTYPE AddRef() override { return ++references_; }
  ULONG STDMETHODCALLTYPE Release() override {
    const ULONG left = --references_;
    if (left == 0) delete this;
    return left;
  }

  HRESULT STDMETHODCALLTYPE QueryInterface(REFIID id, void** result) override {
    *result = nullptr;
    const auto offer = [&](const GUID& one, void* object) {
      if (std::memcmp(&id, &one, sizeof(id)) == 0 && !lacks(one)) *result = object;
    };
    offer(id_of<IUnknown>(), static_cast<First*>(this));
    offer(id_of<First>(), static_cast<First*>(this));
    (offer(id_of<Others>(), static_cast<Others*>(this)), ...);
    if constexpr (std::is_base_of_v<ID3D11Device1, First>)
      offer(id_of<ID3D11Device1>(), static_cast<First*>(this));
    if (*result == nullptr) return E_NOINTERFACE;
    AddRef();
    return S_OK;
  }

 protected:
  virtual bool lacks(const GUID& /*id*/) const { return false; }

 private:
  ULONG references_ = 0;
};

template <class... Interfaces>
class Child : public Object<Interfaces...> {
 public:
  Child(Kernel& its_kernel, ID3D11Device* device, std::shared_ptr<KernelObject> its_state = {})
      : kernel(its_kernel), state(std::move(its_state)), device_(device) {}
  void GetDevice(ID3D11Device** device) override { (*device = device_.get())->AddRef(); }

  Kernel& kernel;
  std::shared_ptr<KernelObject> state;
  bool can_make_handle = false;

 private:
  Com<ID3D11Device> device_;
};

struct Fence final : Child<ID3D11Fence> {
  using Child::Child;

  HRESULT CreateSharedHandle(const SECURITY_ATTRIBUTES*, DWORD access, const WCHAR*,
                             HANDLE* handle) override {
    if (!can_make_handle || access != 0x10000000) return E_INVALIDARG;
    *handle = kernel.make_handle(state);
    return S_OK;
  }
};

struct Texture final : Child<ID3D11Texture2D, IDXGIResource1, IDXGIKeyedMutex> {
  using Child::Child;

  void GetDesc(D3D11_TEXTURE2D_DESC* desc) override { *desc = state->desc; }
  bool lacks(const GUID& id) const override {
    return &id == &id_of<IDXGIKeyedMutex>() && !state->has_mutex();
  }

  HRESULT CreateSharedHandle(const SECURITY_ATTRIBUTES*, DWORD access, const WCHAR*,
                             HANDLE* handle) override {
    EXPECT_EQ(access, DXGI_SHARED_RESOURCE_READ | DXGI_SHARED_RESOURCE_WRITE);
    if (!std::exchange(can_make_handle, false)) return DXGI_ERROR_INVALID_CALL;
    *handle = kernel.make_handle(state);
    return S_OK;
  }

  HRESULT AcquireSync(UINT64 key, DWORD milliseconds) override {
    EXPECT_LT(milliseconds, 60000U) << "that could hang";
    if (state->is_locked) return E_FAIL;
    if (is_abandoned) return 0x80;
    if (key != state->key) return 0x102;
    kernel.note("acquire " + std::to_string(key));
    state->is_locked = true;
    return S_OK;
  }

  HRESULT ReleaseSync(UINT64 key) override {
    kernel.note("release " + std::to_string(key));
    kernel.touch(*state);
    state->is_locked = false;
    state->key = key;
    return S_OK;
  }

  /// What an application's drawing and sampling do.
  void draw(const Texels& texels) {
    kernel.touch(*state);
    state->texels_in_11 = texels;
    state->was_written_in_11 = true;
  }
  const Texels& sample() const { return kernel.touch(*state), state->texels_in_11; }

  bool is_abandoned = false;
  Texels mapped;
};

class Context final : public Object<ID3D11DeviceContext4> {
 public:
  explicit Context(Kernel& kernel) : kernel_(kernel) {}

  void CopyResource(ID3D11Resource* to, ID3D11Resource* from) override {
    kernel_.note("copy");
    const D3D11_TEXTURE2D_DESC& ours = texture(to).state->desc;
    const D3D11_TEXTURE2D_DESC& theirs = texture(from).state->desc;
    // Of the formats in these tests, those of one family are neighbours.
    EXPECT_TRUE(ours.Width == theirs.Width && ours.Height == theirs.Height &&
                std::abs(int(ours.Format) - int(theirs.Format)) <= 2);
    EXPECT_TRUE(to != from && ours.Usage != D3D11_USAGE_IMMUTABLE && texture(to).mapped.empty() &&
                texture(from).mapped.empty());
    texture(to).draw(texture(from).sample());
  }

  HRESULT Map(ID3D11Resource* resource, UINT, D3D11_MAP purpose, UINT,
              D3D11_MAPPED_SUBRESOURCE* mapped) override {
    kernel_.note("map");
    const D3D11_TEXTURE2D_DESC& desc = texture(resource).state->desc;
    const UINT access = purpose == D3D11_MAP_READ ? D3D11_CPU_ACCESS_READ : D3D11_CPU_ACCESS_WRITE;
    if (desc.Usage != D3D11_USAGE_STAGING || (desc.CPUAccessFlags & access) == 0) return E_INVALIDARG;
    texture(resource).mapped.resize(size_t{pitch(desc)} * desc.Height);
    move_rows(texture(resource), true);
    *mapped = {texture(resource).mapped.data(), pitch(desc)};
    return S_OK;
  }

  void Unmap(ID3D11Resource* resource, UINT) override {
    move_rows(texture(resource), false);
    texture(resource).mapped.clear();
  }

  void Flush() override { kernel_.flush(); }
  HRESULT Signal(ID3D11Fence* fence, UINT64 value) override {
    return kernel_.signal(*static_cast<Fence*>(fence)->state, value, true), S_OK;
  }
  HRESULT Wait(ID3D11Fence* fence, UINT64 value) override {
    return kernel_.wait(*static_cast<Fence*>(fence)->state, value, true), S_OK;
  }

 private:
  static Texture& texture(ID3D11Resource* resource) { return *static_cast<Texture*>(resource); }
  static UINT pitch(const D3D11_TEXTURE2D_DESC& desc) { return 4 * desc.Width + 12; }

  static void move_rows(Texture& texture, bool to_mapped) {
    const D3D11_TEXTURE2D_DESC& desc = texture.state->desc;
    for (size_t y = 0; y < desc.Height; ++y) {
      uint8_t* dense = &texture.state->texels_in_11[y * 4 * desc.Width];
      uint8_t* mapped = &texture.mapped[y * pitch(desc)];
      std::copy_n(to_mapped ? dense : mapped, 4 * desc.Width, to_mapped ? mapped : dense);
    }
  }

  Kernel& kernel_;
};

class Device final : public Object<ID3D11Device5, IDXGIDevice, IDXGIAdapter> {
 public:
  explicit Device(Kernel& kernel) : context(new Context(kernel)), kernel_(kernel) {}

  bool lacks(const GUID& id) const override { return !has_fences && &id == &id_of<ID3D11Device5>(); }
  HRESULT GetAdapter(IDXGIAdapter** adapter) override { return (*adapter = this)->AddRef(), S_OK; }
  HRESULT GetDesc(DXGI_ADAPTER_DESC* desc) override { return desc->AdapterLuid = kernel_.luid_in_11, S_OK; }
  void GetImmediateContext(ID3D11DeviceContext** result) override { (*result = context.get())->AddRef(); }

  HRESULT CreateTexture2D(const D3D11_TEXTURE2D_DESC* desc, const D3D11_SUBRESOURCE_DATA*,
                          ID3D11Texture2D** result) override {
    const UINT kinds = desc->MiscFlags & (D3D11_RESOURCE_MISC_SHARED | D3D11_RESOURCE_MISC_SHARED_KEYEDMUTEX);
    const bool has_handle = (desc->MiscFlags & D3D11_RESOURCE_MISC_SHARED_NTHANDLE) != 0;
    if (std::popcount(kinds) > 1 || (has_handle && kinds == 0) || (kinds != 0 && !is_shareable(*desc)))
      return E_INVALIDARG;
    if (desc->Usage == D3D11_USAGE_STAGING ? desc->BindFlags != 0 : desc->CPUAccessFlags != 0)
      return E_INVALIDARG;
    const auto state = std::make_shared<KernelObject>(
        KernelObject{.desc = *desc, .texels_in_11 = Texels(size_t{4} * desc->Width * desc->Height)});
    return hand_out<Texture>(state, has_handle, id_of<ID3D11Texture2D>(), reinterpret_cast<void**>(result));
  }

  HRESULT CreateFence(UINT64, D3D11_FENCE_FLAG flags, REFIID id, void** result) override {
    return hand_out<Fence>(std::make_shared<KernelObject>(KernelObject{true}),
                           flags == D3D11_FENCE_FLAG_SHARED, id, result);
  }

  HRESULT OpenSharedResource1(HANDLE handle, REFIID id, void** result) override {
    const auto state = kernel_.find(handle);
    if (!state || state->desc.MiscFlags == 0 || !is_shareable(state->desc)) return E_INVALIDARG;
    return hand_out<Texture>(state, false, id, result);
  }

  HRESULT OpenSharedFence(HANDLE handle, REFIID id, void** result) override {
    const auto state = kernel_.find(handle);
    return state && state->is_fence ? hand_out<Fence>(state, false, id, result) : E_INVALIDARG;
  }

  Com<Context> context;
  bool has_fences = true;

 private:
  static bool is_shareable(const D3D11_TEXTURE2D_DESC& desc) {
    constexpr std::array kSure = {DXGI_FORMAT_R8G8B8A8_UNORM, DXGI_FORMAT_R8G8B8A8_UNORM_SRGB,
                                  DXGI_FORMAT_B8G8R8A8_UNORM, DXGI_FORMAT_R10G10B10A2_UNORM};
    return desc.MipLevels == 1 && desc.ArraySize == 1 && desc.SampleDesc.Count == 1 &&
           desc.Usage == D3D11_USAGE_DEFAULT && std::ranges::count(kSure, desc.Format) != 0;
  }

  template <class Made>
  HRESULT hand_out(const std::shared_ptr<KernelObject>& state, bool can_make_handle, REFIID id,
                   void** result) {
    const Com<Made> made(new Made(kernel_, this, state));
    made->can_make_handle = can_make_handle;
    return made->QueryInterface(id, result);
  }

  Kernel& kernel_;
};

}  // namespace d3d11_doubles
