#include "base/bytes.h"

#include <algorithm>
#include <new>

#include "base/error.h"
#include "base/integers.h"

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace nnpass {

Bytes Bytes::allocate(size_t size) {
  static constexpr std::align_val_t kAlign{kAlignment};
  void* memory =
      size <= INT64_MAX ? ::operator new(std::max<size_t>(size, 1), kAlign, std::nothrow) : nullptr;
  if (memory == nullptr) fail(Fault::out_of_memory, "cannot allocate {} bytes of host memory", size);
  Bytes bytes;
  bytes.data_ = {static_cast<std::byte*>(memory), [](std::byte* block) { ::operator delete(block, kAlign); }};
  bytes.size_ = size;
  return bytes;
}

Bytes Bytes::copy_of(std::span<const std::byte> source) {
  Bytes bytes = allocate(source.size());
  std::copy(source.begin(), source.end(), bytes.data());
  return bytes;
}

Bytes Bytes::view_of(std::span<std::byte> memory, const std::shared_ptr<void>& owner) {
  Bytes bytes;
  bytes.data_ = {owner, memory.data()};
  bytes.size_ = memory.size();
  return bytes;
}

Bytes Bytes::slice(size_t offset, size_t size) const {
  NNPASS_ASSERT(offset <= size_ && size <= size_ - offset);
  Bytes part;
  part.data_ = {data_, data() + offset};
  part.size_ = size;
  return part;
}

void Bytes::shrink(size_t size) {
  NNPASS_ASSERT(size <= size_);
#ifdef __linux__
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t skipped = floor_mod(-reinterpret_cast<intptr_t>(data() + size), page);
  const int64_t whole = floor_div(static_cast<int64_t>(size_ - size) - skipped, page) * page;
  if (whole > 0 && data_.use_count() == 1) madvise(data() + size + skipped, whole, MADV_DONTNEED);
#endif
  size_ = size;
}

}  // namespace nnpass
