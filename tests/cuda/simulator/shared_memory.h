#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/bytes.h"

namespace nnpass::simulator {

/// What undefined memory holds: a NaN in every float type.
inline constexpr int kPoison = 0xff;

/// One block's shared memory. It starts out poisoned, and only what the kernel asked for can be reached.
class SharedMemory {
 public:
  /// The last write to 16 bytes that wgmma would see only after a proxy fence.
  struct Write {
    uint32_t time = 0;  ///< 0 for none.
    int thread = 0;
  };

  SharedMemory(int dynamic_bytes, int limit_bytes);

  void* dynamic() const { return storage_.data() + kFirstAddress; }
  void* declare(const void* declaration, unsigned bytes, unsigned alignment);

  bool holds(const void* pointer) const { return offset_of(pointer) < storage_.size(); }
  unsigned address_of(const void* pointer) const { return static_cast<unsigned>(offset_of(pointer)); }

  /// Throws an Error that names `user` if the range is misaligned or not all the kernel's.
  std::byte* at(const char* user, unsigned address, size_t bytes, unsigned alignment) const;

  void note_write(unsigned address, size_t bytes, Write write);
  Write last_write(unsigned address) const;

 private:
  /// The driver keeps what lies below.
  static constexpr unsigned kFirstAddress = 1024;

  struct Variable {
    const void* declaration;
    unsigned address;
    unsigned bytes;
  };

  size_t offset_of(const void* pointer) const {
    return reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(storage_.data());
  }
  void add(const Variable& variable);

  Bytes storage_;
  int limit_bytes_;
  int static_bytes_ = 0;
  /// Dynamic memory is the first.
  std::vector<Variable> variables_;
  std::vector<Write> writes_;
};

}  // namespace nnpass::simulator
