#pragma once

#include <nnpass/nnpass_kernels.h>

#include <cstdint>
#include <string_view>

nnpass_status add_convolutions(nnpass_options* options);
nnpass_status add_soft_shrink(nnpass_options* options);

/// An attribute's elements, or null if the node lacks it.
template <class T>
const T* attribute(const nnpass_site& site, std::string_view name) {
  for (size_t i = 0; i < site.node->attribute_count; ++i) {
    if (site.node->attributes[i].name == name) return static_cast<const T*>(site.node->attributes[i].data);
  }
  return nullptr;
}

inline int64_t element_count(const nnpass_tensor_desc& tensor) {
  int64_t count = 1;
  for (int64_t i = 0; i < tensor.rank; ++i) count *= tensor.sizes[i];
  return count;
}
