// The wrapper of nnpass_bridges.h, where each function is described. It fills in `struct_size`.
#pragma once

#include <memory>
#include <vector>

#include "nnpass/nnpass_bridges.h"
#include "nnpass/nnpass_sharing.hpp"

namespace nnpass {
inline namespace NNPASS_WRAPPER {

class Bridge : public detail::Handle<nnpass_bridge> {
 public:
  using Handle::Handle;
  using Items = std::vector<nnpass_bridge_item>;

  static Bridge from_opengl(nnpass_opengl_loader loader, const Device& device,
                            nnpass_staging staging = NNPASS_STAGING_NEVER) {
    return Bridge(
        detail::make(nnpass_bridge_release, nnpass_bridge_from_opengl, loader, device.get(), staging));
  }

  static Bridge from_d3d11(ID3D11Device* d3d11, const Device& device,
                           nnpass_staging staging = NNPASS_STAGING_NEVER) {
    return Bridge(
        detail::make(nnpass_bridge_release, nnpass_bridge_from_d3d11, d3d11, device.get(), staging));
  }

  static Bridge from_device(const Device& source, const Device& device,
                            nnpass_staging staging = NNPASS_STAGING_NEVER) {
    return Bridge(
        detail::make(nnpass_bridge_release, nnpass_bridge_from_device, source.get(), device.get(), staging));
  }

  void run(const Bindings& bindings, Items items) const {
    for (auto& item : items) item.struct_size = sizeof(item);
    detail::check(nnpass_bridge_run(get(), bindings.get(), items.data(), items.size()));
  }

  std::vector<Tensor> begin(Items items) const {
    for (auto& item : items) item.struct_size = sizeof(item);
    std::vector<nnpass_tensor*> made(items.size());
    detail::check(nnpass_bridge_begin(get(), items.data(), items.size(), made.data()));
    std::vector<Tensor> tensors;
    for (nnpass_tensor* tensor : made)
      tensors.emplace_back(std::shared_ptr<nnpass_tensor>(tensor, nnpass_tensor_release));
    return tensors;
  }

  void end() const { detail::check(nnpass_bridge_end(get())); }

  nnpass_bridge_info info() const {
    auto result = detail::sized<nnpass_bridge_info>();
    detail::check(nnpass_bridge_get_info(get(), &result));
    return result;
  }
};

namespace opengl {

inline Identity identity(nnpass_opengl_loader loader) {
  return detail::identity(nnpass_opengl_get_identity, loader);
}

}  // namespace opengl
}  // namespace NNPASS_WRAPPER
}  // namespace nnpass
