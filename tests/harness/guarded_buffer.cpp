#include "harness/guarded_buffer.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace nnpass::harness {
namespace {

constexpr int64_t kGuardBytes = 1024;

/// Calls `visit(from start of row-major content, from start of the guarded memory, bytes)` for each element.
template <class Visit>
void for_each_element(const runtime::TensorDescription& description, const Visit& visit) {
  if (description.bytes() == 0) return;
  const std::vector<int64_t> strides = description.full_strides();
  const int64_t size = byte_size(description.type);
  std::vector<int64_t> index(strides.size());
  int64_t offset = 0;
  for (int64_t position = 0;; ++position) {
    visit(position * size, kGuardBytes + offset * size, size);
    size_t axis = index.size();
    for (; axis > 0 && ++index[axis - 1] == description.sizes[axis - 1]; --axis) {
      offset -= (index[axis - 1] - 1) * strides[axis - 1];
      index[axis - 1] = 0;
    }
    if (axis == 0) return;
    offset += strides[axis - 1];
  }
}

}  // namespace

GuardedBuffer::GuardedBuffer(runtime::Device& device, int64_t bytes)
    : device_(device),
      bytes_(bytes),
      uploaded_(Bytes::allocate(bytes + 2 * kGuardBytes)),
      allocation_(device.allocate(bytes + 2 * kGuardBytes)) {
  std::memset(uploaded_.data(), 0xff, uploaded_.size());
  device_.upload(allocation_->region(), uploaded_.span());
}

runtime::Region GuardedBuffer::region() const {
  const runtime::Region whole = allocation_->region();
  return {whole.handle, whole.offset + kGuardBytes, bytes_};
}

void GuardedBuffer::write(const runtime::TensorDescription& description, const Bytes& content) {
  for_each_element(description, [&](int64_t dense, int64_t strided, int64_t size) {
    std::memcpy(uploaded_.data() + strided, content.data() + dense, size);
  });
  device_.upload(allocation_->region(), uploaded_.span());
}

Bytes GuardedBuffer::download() const {
  Bytes now = Bytes::allocate(uploaded_.size());
  device_.download(allocation_->region(), now.span());
  return now;
}

void GuardedBuffer::compare(const Bytes& now) const {
  if (std::memcmp(now.data(), uploaded_.data(), now.size()) == 0) return;
  const int64_t at = std::ranges::mismatch(now.span(), uploaded_.span()).in1 - now.span().begin();
  fail(Fault::internal, "a stray write at byte {} of {}", at - kGuardBytes, bytes_);
}

Bytes GuardedBuffer::read(const runtime::TensorDescription& description) const {
  const Bytes now = download();
  Bytes content = Bytes::allocate(runtime::TensorDescription{description.type, description.sizes}.bytes());
  for_each_element(description, [&](int64_t dense, int64_t strided, int64_t size) {
    std::memcpy(content.data() + dense, now.data() + strided, size);
    std::memcpy(now.data() + strided, uploaded_.data() + strided, size);
  });
  compare(now);
  return content;
}

void GuardedBuffer::check_guards() const {
  const Bytes now = download();
  std::memcpy(now.data() + kGuardBytes, uploaded_.data() + kGuardBytes, bytes_);
  compare(now);
}

void GuardedBuffer::check_unchanged() const { compare(download()); }

Bytes as_laid_out(const runtime::TensorDescription& description, const Bytes& content) {
  const Bytes memory = Bytes::allocate(kGuardBytes + description.bytes());
  Bytes result = Bytes::allocate(content.size());
  for_each_element(description, [&](int64_t dense, int64_t strided, int64_t size) {
    std::memcpy(memory.data() + strided, content.data() + dense, size);
  });
  for_each_element(description, [&](int64_t dense, int64_t strided, int64_t size) {
    std::memcpy(result.data() + dense, memory.data() + strided, size);
  });
  return result;
}

}  // namespace nnpass::harness
