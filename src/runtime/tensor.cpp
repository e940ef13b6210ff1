#include "runtime/tensor.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::runtime {

std::vector<int64_t> TensorDescription::full_strides() const {
  if (!strides.empty()) return strides;
  std::vector<int64_t> dense(sizes.size());
  int64_t stride = 1;
  for (size_t i = sizes.size(); i-- > 0;) {
    dense[i] = stride;
    stride = saturating_mul(stride, sizes[i]);
  }
  return dense;
}

int64_t TensorDescription::bytes() const {
  if (std::ranges::count(sizes, 0) != 0) return 0;
  const std::vector<int64_t> steps = full_strides();
  int64_t span = 1;
  for (size_t i = 0; i < sizes.size(); ++i)
    span = saturating_add(span, saturating_mul(sizes[i] - 1, steps.at(i)));
  return saturating_mul(span, byte_size(type));
}

TensorDescription describe(const plan::Port& port, std::span<const int64_t> named_sizes) {
  TensorDescription description = {port.type, sizes_for(port.shape, named_sizes)};
  if (port.takes_any_strides || port.texture != nullptr) {
    description.strides = description.full_strides();
  } else {
    for (const auto& axis : port.layout.axes)
      description.strides.push_back(evaluate(axis.stride, named_sizes));
  }
  return description;
}

void check_memory(const Region& memory, int64_t bytes_needed, DataType element, const Target& target) {
  require(memory.bytes >= bytes_needed, "its buffer has {} bytes, but needs {}", memory.bytes, bytes_needed);
  if (bytes_needed == 0) return;
  require(memory.handle != 0, "its buffer is null");
  require(memory.offset >= 0, "its offset of {} is negative", memory.offset);
  const bool handle_is_address = target.api == Api::cpu || target.api == Api::cuda;
  const uint64_t start = (handle_is_address ? memory.handle : 0) + static_cast<uint64_t>(memory.offset);
  const uint64_t alignment = target.api == Api::cpu ? byte_size(element) : 16;
  require(start % alignment == 0, "it must start at a multiple of {} bytes, but is off by {}", alignment,
          start % alignment);
}

}  // namespace nnpass::runtime
