#include "saved/blocks.h"

#include <algorithm>
#include <cstring>

#include "base/hash.h"
#include "base/integers.h"

namespace nnpass::saved {

int64_t Blocks::add(const Bytes& content) {
  if (content.size() == 0) return 0;
  const uint64_t hash = hash_bytes(content.span());
  for (auto [entry, last] = offsets_by_hash_.equal_range(hash); entry != last; ++entry) {
    const Bytes& known = by_offset_.at(entry->second);
    if (known.size() == content.size() && std::memcmp(known.data(), content.data(), known.size()) == 0)
      return entry->second;
  }
  const int64_t offset = round_up(end_, kAlignment);
  end_ = offset + std::ssize(content.span());
  by_offset_.emplace(offset, content);
  offsets_by_hash_.emplace(hash, offset);
  return offset;
}

Bytes Blocks::joined_with(std::span<const std::byte> tail) const {
  Bytes file = Bytes::allocate(end_ + tail.size());
  std::byte* next = file.data();
  const auto append = [&](int64_t offset, std::span<const std::byte> content) {
    std::fill(next, file.data() + offset, std::byte{0});
    next = std::copy(content.begin(), content.end(), file.data() + offset);
  };
  for (const auto& [offset, content] : by_offset_) append(offset, content.span());
  append(end_, tail);
  return file;
}

}  // namespace nnpass::saved
