// Part of nnpass.hpp: the wrapper of nnpass_cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "nnpass/detail/device.hpp"
#include "nnpass/nnpass_cuda.h"

namespace nnpass {
inline namespace NNPASS_WRAPPER {
namespace cuda {

/// Without a context, the stream's own.
inline Device adopt(CUstream_st* stream, CUctx_st* context = nullptr, const Settings& settings = {}) {
  const nnpass_cuda_device_desc desc = {sizeof(nnpass_cuda_device_desc), context, stream};
  return Device(
      detail::make(nnpass_device_release, nnpass_cuda_adopt, &desc, detail::options(settings).get()));
}

inline Tensor wrap(const Device& device, const TensorDesc& desc, uint64_t pointer, size_t bytes) {
  const auto c_desc = desc.to_c();
  return Tensor(detail::make(nnpass_tensor_release, nnpass_cuda_wrap, device.get(), &c_desc, pointer, bytes));
}

inline Tensor wrap(const Device& device, const TensorDesc& desc, void* pointer, size_t bytes) {
  return wrap(device, desc, uint64_t{reinterpret_cast<uintptr_t>(pointer)}, bytes);
}

inline uint64_t pointer(const Tensor& tensor) {
  uint64_t result = 0;
  detail::check(nnpass_cuda_get_pointer(tensor.get(), &result));
  return result;
}

}  // namespace cuda
}  // namespace NNPASS_WRAPPER
}  // namespace nnpass
