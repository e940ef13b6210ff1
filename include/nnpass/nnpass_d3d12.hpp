// The wrapper of nnpass_d3d12.h, where each function is described. It fills in `struct_size`.
#pragma once

#include "nnpass/nnpass.hpp"
#include "nnpass/nnpass_d3d12.h"

namespace nnpass {
inline namespace NNPASS_WRAPPER {
namespace d3d12 {

using DeviceDesc = nnpass_d3d12_device_desc;
using BufferDesc = nnpass_d3d12_buffer_desc;
using TextureDesc = nnpass_d3d12_texture_desc;

inline Device adopt(DeviceDesc desc, const Settings& settings = {}) {
  desc.struct_size = sizeof(desc);
  return Device(
      detail::make(nnpass_device_release, nnpass_d3d12_adopt, &desc, detail::options(settings).get()));
}

inline Tensor buffer(const Device& device, const TensorDesc& desc, BufferDesc range) {
  range.struct_size = sizeof(range);
  const auto c_desc = desc.to_c();
  return Tensor(detail::make(nnpass_tensor_release, nnpass_d3d12_wrap_buffer, device.get(), &c_desc, &range));
}

inline BufferDesc buffer_of(const Tensor& tensor) {
  auto range = detail::sized<BufferDesc>();
  detail::check(nnpass_d3d12_get_buffer(tensor.get(), &range));
  return range;
}

inline Tensor texture(const Device& device, TextureDesc desc) {
  desc.struct_size = sizeof(desc);
  return Tensor(detail::make(nnpass_tensor_release, nnpass_d3d12_wrap_texture, device.get(), &desc));
}

inline void record_initialize(ID3D12GraphicsCommandList* commands, const Program& program) {
  detail::check(nnpass_d3d12_record_initialize(program.get(), commands));
}

inline void record(ID3D12GraphicsCommandList* commands, const Bindings& bindings) {
  detail::check(nnpass_d3d12_record(bindings.get(), commands));
}

}  // namespace d3d12
}  // namespace NNPASS_WRAPPER
}  // namespace nnpass
