#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace nnpass {

/// Tensors that nnpass places itself start at a multiple of this many bytes.
inline constexpr int64_t kAlignment = 128;

/// A block of host memory. Copies share it, so it is filled once and then left alone.
class Bytes {
 public:
  Bytes() = default;

  /// Uninitialised, and aligned to kAlignment.
  static Bytes allocate(size_t size);
  static Bytes copy_of(std::span<const std::byte> source);

  /// Memory that `owner` keeps alive.
  static Bytes view_of(std::span<std::byte> memory, const std::shared_ptr<void>& owner);

  template <class T>
  static Bytes of(std::span<const T> elements) {
    return copy_of(std::as_bytes(elements));
  }

  /// A part that keeps the whole alive.
  Bytes slice(size_t offset, size_t size) const;
  /// Keeps the first `size` bytes. On Linux, the pages of the rest are freed now if nothing shares the block.
  void shrink(size_t size);

  std::byte* data() const { return data_.get(); }
  size_t size() const { return size_; }
  std::span<std::byte> span() const { return {data(), size_}; }

  /// The block must be aligned for T.
  template <class T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data()), size_ / sizeof(T)};
  }

 private:
  std::shared_ptr<std::byte> data_;
  size_t size_ = 0;
};

}  // namespace nnpass
