#include "cuda/simulator/shared_memory.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/integers.h"

namespace nnpass::simulator {

SharedMemory::SharedMemory(int dynamic_bytes, int limit_bytes)
    : storage_(Bytes::allocate(size_t{256} * 1024)), limit_bytes_(limit_bytes) {
  add({nullptr, kFirstAddress, static_cast<unsigned>(dynamic_bytes)});
}

void SharedMemory::add(const Variable& variable) {
  NNPASS_ASSERT(variable.address + variable.bytes <= storage_.size());
  std::memset(storage_.data() + variable.address, kPoison, variable.bytes);
  writes_.resize((variable.address + variable.bytes) / 16 + 1);
  variables_.push_back(variable);
}

void* SharedMemory::declare(const void* declaration, unsigned bytes, unsigned alignment) {
  for (const Variable& variable : variables_) {
    if (variable.declaration == declaration) return storage_.data() + variable.address;
  }
  static_bytes_ += static_cast<int>(bytes);
  if (static_bytes_ > 48 * 1024 || static_bytes_ + static_cast<int>(variables_[0].bytes) > limit_bytes_) {
    fail(Fault::device, "{} bytes of static shared memory are too many", static_bytes_);
  }
  // A gap shows an overrun, and no more alignment is given than was asked for.
  const unsigned end = variables_.back().address + variables_.back().bytes;
  const auto address = static_cast<unsigned>(round_up(end + 128, 2 * int64_t{alignment}) + alignment);
  add({declaration, address, bytes});
  return storage_.data() + address;
}

std::byte* SharedMemory::at(const char* user, unsigned address, size_t bytes, unsigned alignment) const {
  const int64_t offset = int64_t{address} - kFirstAddress;
  if ((address & (alignment - 1)) != 0) {
    fail(Fault::device, "{} at byte {} of shared memory is not aligned to {} bytes", user, offset, alignment);
  }
  for (const Variable& variable : variables_) {
    if (variable.address <= address && address + bytes <= variable.address + variable.bytes) {
      return storage_.data() + address;
    }
  }
  fail(Fault::device, "{} of {} bytes at byte {} is outside shared memory ({} dynamic bytes, {} static)",
       user, bytes, offset, variables_[0].bytes, static_bytes_);
}

void SharedMemory::note_write(unsigned address, size_t bytes, Write write) {
  std::fill(&writes_[address / 16], &writes_[(address + bytes - 1) / 16] + 1, write);
}

SharedMemory::Write SharedMemory::last_write(unsigned address) const { return writes_[address / 16]; }

}  // namespace nnpass::simulator
