#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "base/bytes.h"

namespace nnpass::saved {

/// The weights of a file that is being written. Equal ones are kept once, as several targets often have.
class Blocks {
 public:
  explicit Blocks(int64_t header_bytes) : end_(header_bytes) {}

  /// Gives its offset in the file, which is a multiple of kAlignment.
  int64_t add(const Bytes& content);
  int64_t end() const { return end_; }

  /// The whole file, with `tail` at `end()`, and zeros for the header and the gaps.
  Bytes joined_with(std::span<const std::byte> tail) const;

 private:
  int64_t end_;
  std::map<int64_t, Bytes> by_offset_;
  std::multimap<uint64_t, int64_t> offsets_by_hash_;
};

}  // namespace nnpass::saved
