// The wrapper of nnpass_sharing.h, where each function is described. It fills in `struct_size`.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "nnpass/nnpass.hpp"
#include "nnpass/nnpass_sharing.h"

namespace nnpass {
inline namespace NNPASS_WRAPPER {

using Identity = nnpass_identity;
using Fence = detail::Handle<nnpass_fence>;
using FenceValues = std::vector<std::pair<Fence, uint64_t>>;

/// Closes its handle when it goes. The functions that import also take a plain nnpass_shared.
struct Shared : nnpass_shared {
  Shared() : nnpass_shared(detail::sized<nnpass_shared>()) {}
  Shared(Shared&& other) noexcept : nnpass_shared(other) { other.kind = 0; }
  Shared& operator=(Shared&& other) noexcept {
    std::swap<nnpass_shared>(*this, other);
    return *this;
  }
  ~Shared() { nnpass_shared_close(this); }
};

template <class Object>
struct Exported {
  Object object;
  Shared shared;
};

namespace detail {

template <class Function, class Source>
Identity identity(Function get, Source source) {
  auto result = sized<Identity>();
  check(get(source, &result));
  return result;
}

template <class Object, class Inner, class Function, class... Arguments>
Exported<Object> exported(void (*release)(Inner*), Function function, Arguments... arguments) {
  Shared shared;
  Object object(make(release, function, arguments..., &shared));
  return {std::move(object), std::move(shared)};
}

class FenceList {
 public:
  explicit FenceList(const FenceValues& list) {
    for (const auto& [fence, value] : list) {
      fences_.push_back(fence.get());
      values_.push_back(value);
    }
    list_ = {sizeof(list_), list.size(), fences_.data(), values_.data()};
  }
  FenceList(const FenceList&) = delete;
  FenceList& operator=(const FenceList&) = delete;
  const nnpass_fence_values* get() const { return &list_; }

 private:
  std::vector<const nnpass_fence*> fences_;
  std::vector<uint64_t> values_;
  nnpass_fence_values list_;
};

inline std::vector<const nnpass_tensor*> tensor_list(const std::vector<Tensor>& tensors) {
  std::vector<const nnpass_tensor*> list;
  for (const Tensor& tensor : tensors) list.push_back(tensor.get());
  return list;
}

}  // namespace detail

inline Identity identity(const Device& device) {
  return detail::identity(nnpass_device_get_identity, device.get());
}

inline Device open_matching(const std::string& api, Identity gpu, const Settings& settings = {}) {
  gpu.struct_size = sizeof(gpu);
  return Device(detail::make(nnpass_device_release, nnpass_device_open_matching, api.c_str(), &gpu,
                             detail::options(settings).get()));
}

inline Tensor import_memory(const Device& device, nnpass_shared shared, const TensorDesc& desc,
                            nnpass_access access) {
  shared.struct_size = sizeof(shared);
  const auto c_desc = desc.to_c();
  return Tensor(
      detail::make(nnpass_tensor_release, nnpass_import_memory, device.get(), &shared, &c_desc, access));
}

inline Tensor import_texture(const Device& device, nnpass_shared shared, nnpass_access access) {
  shared.struct_size = sizeof(shared);
  return Tensor(detail::make(nnpass_tensor_release, nnpass_import_texture, device.get(), &shared, access));
}

inline Fence import_fence(const Device& device, nnpass_shared shared) {
  shared.struct_size = sizeof(shared);
  return Fence(detail::make(nnpass_fence_release, nnpass_import_fence, device.get(), &shared));
}

inline Exported<Tensor> export_memory(const Device& device, const TensorDesc& desc, nnpass_access access) {
  const auto c_desc = desc.to_c();
  return detail::exported<Tensor>(nnpass_tensor_release, nnpass_export_memory, device.get(), &c_desc, access);
}

inline Exported<Tensor> export_texture(const Device& device, const std::string& format, uint32_t width,
                                       uint32_t height, nnpass_access access) {
  return detail::exported<Tensor>(nnpass_tensor_release, nnpass_export_texture, device.get(), format.c_str(),
                                  width, height, access);
}

inline Exported<Fence> export_fence(const Device& device) {
  return detail::exported<Fence>(nnpass_fence_release, nnpass_export_fence, device.get());
}

inline Completion run_shared(const Bindings& bindings, const FenceValues& waits, const FenceValues& signals) {
  return Completion(detail::make(nnpass_completion_release, nnpass_run_shared, bindings.get(),
                                 detail::FenceList(waits).get(), detail::FenceList(signals).get()));
}

inline void begin_sharing(const Device& device, const FenceValues& waits,
                          const std::vector<Tensor>& tensors) {
  detail::check(nnpass_sharing_begin(device.get(), detail::FenceList(waits).get(),
                                     detail::tensor_list(tensors).data(), tensors.size()));
}

inline void end_sharing(const Device& device, const std::vector<Tensor>& tensors,
                        const FenceValues& signals) {
  detail::check(nnpass_sharing_end(device.get(), detail::tensor_list(tensors).data(), tensors.size(),
                                   detail::FenceList(signals).get()));
}

namespace d3d11 {

inline Identity identity(ID3D11Device* device) { return detail::identity(nnpass_d3d11_get_identity, device); }

inline Shared share(ID3D11DeviceChild* object, uint32_t format = 0) {
  Shared shared;
  detail::check(nnpass_d3d11_share(object, format, &shared));
  return shared;
}

inline void open(ID3D11Device* device, nnpass_shared shared, ID3D11Texture2D** texture) {
  shared.struct_size = sizeof(shared);
  detail::check(nnpass_d3d11_open_texture(device, &shared, texture));
}

inline void open(ID3D11Device* device, nnpass_shared shared, ID3D11Fence** fence) {
  shared.struct_size = sizeof(shared);
  detail::check(nnpass_d3d11_open_fence(device, &shared, fence));
}

}  // namespace d3d11

namespace d3d12 {

inline Shared share(ID3D12DeviceChild* object, uint32_t format = 0) {
  Shared shared;
  detail::check(nnpass_d3d12_share(object, format, &shared));
  return shared;
}

}  // namespace d3d12
}  // namespace NNPASS_WRAPPER
}  // namespace nnpass
