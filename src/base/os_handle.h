#pragma once

#include <cstdint>
#include <utility>

namespace nnpass {

/// Owns an NT handle on Windows, and elsewhere a file descriptor.
class OsHandle {
 public:
  OsHandle() = default;
  explicit OsHandle(int owned) : value_(owned) {}
  explicit OsHandle(void* owned) : value_(reinterpret_cast<intptr_t>(owned)) {}
  OsHandle(OsHandle&& other) noexcept : value_(other.release()) {}
  OsHandle& operator=(OsHandle&& other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~OsHandle();

  /// Of one that someone else owns. Throws an Error if that is not open.
  static OsHandle duplicate(intptr_t borrowed);

  int descriptor() const { return static_cast<int>(value_); }
  void* pointer() const { return reinterpret_cast<void*>(value_); }
  intptr_t release() { return std::exchange(value_, kNone); }

  /// Call it after Vulkan, CUDA or OpenGL has imported it. They take over a descriptor, but no NT handle.
  void note_imported() {
#ifndef _WIN32
    value_ = kNone;
#endif
  }

 private:
  static constexpr intptr_t kNone = -1;
  intptr_t value_ = kNone;
};

}  // namespace nnpass
