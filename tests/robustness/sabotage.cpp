#include "robustness/sabotage.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <new>
#include <utility>

namespace nnpass::robustness {
namespace {

Usage usage_so_far;
cpu_set_t usual_cores;
thread_local bool is_watching = false;
Victim wanted_victim = Victim::nothing;
int64_t victims_to_spare = 0;

/// In front of each block.
struct Label {
  size_t offset;
  int64_t counted_bytes;
};

void* take_block(size_t bytes, std::align_val_t alignment) noexcept {
  if (is_watching && wanted_victim == Victim::allocation && victims_to_spare-- == 0) return nullptr;
  const size_t offset = std::max(static_cast<size_t>(alignment), sizeof(Label));
  void* start = nullptr;
  if (posix_memalign(&start, offset, offset + bytes) != 0) return nullptr;
  void* block = static_cast<char*>(start) + offset;
  static_cast<Label*>(block)[-1] = {offset, is_watching ? static_cast<int64_t>(bytes) : 0};
  if (is_watching) {
    ++usage_so_far.allocations;
    // Another thread may be the one to free it.
    const int64_t now = __atomic_add_fetch(&usage_so_far.bytes, bytes, __ATOMIC_RELAXED);
    usage_so_far.peak_bytes = std::max(usage_so_far.peak_bytes, now);
  }
  return block;
}

void return_block(void* block) noexcept {
  if (block == nullptr) return;
  const Label label = static_cast<Label*>(block)[-1];
  __atomic_fetch_sub(&usage_so_far.bytes, label.counted_bytes, __ATOMIC_RELAXED);
  std::free(static_cast<char*>(block) - label.offset);
}

}  // namespace

Usage& usage() { return usage_so_far; }

Watch::Watch(Victim victim, int64_t number) {
  sched_getaffinity(0, sizeof(usual_cores), &usual_cores);
  cpu_set_t one_core;
  CPU_ZERO(&one_core);
  CPU_SET(sched_getcpu(), &one_core);
  sched_setaffinity(0, sizeof(one_core), &one_core);
  usage_so_far.peak_bytes = usage_so_far.bytes;
  wanted_victim = victim;
  victims_to_spare = number;
  is_watching = true;
}

Watch::~Watch() {
  is_watching = false;
  wanted_victim = Victim::nothing;
  sched_setaffinity(0, sizeof(usual_cores), &usual_cores);
}

bool Watch::has_struck() { return victims_to_spare < 0; }

Victim fate_of_driver_call() {
  if (!is_watching) return Victim::nothing;
  const bool strikes = (wanted_victim == Victim::driver_call && victims_to_spare-- == 0) ||
                       (wanted_victim == Victim::device && victims_to_spare-- <= 0);
  return strikes ? wanted_victim : Victim::nothing;
}

InsideDriver::InsideDriver() : was_watching_(std::exchange(is_watching, false)) {}
InsideDriver::~InsideDriver() { is_watching = was_watching_; }

}  // namespace nnpass::robustness

using nnpass::robustness::return_block;
using nnpass::robustness::take_block;

[[gnu::noinline]] void* operator new(size_t bytes, std::align_val_t alignment) {
  void* block = take_block(bytes, alignment);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
// A sanitizer replaces every form, so that they no longer lead to the first.
#define NNPASS_FORMS_OF(allocate, release)                                                                 \
  void* operator allocate(size_t bytes) { return operator new (bytes, std::align_val_t{1}); }              \
  void* operator allocate(size_t bytes, const std::nothrow_t&) noexcept { return take_block(bytes, {}); }  \
  void* operator allocate(size_t bytes, std::align_val_t alignment, const std::nothrow_t&) noexcept {      \
    return take_block(bytes, alignment);                                                                   \
  }                                                                                                        \
  [[gnu::noinline]] void operator release(void* block) noexcept { return_block(block); }                   \
  [[gnu::noinline]] void operator release(void* block, size_t) noexcept { return_block(block); }           \
  [[gnu::noinline]] void operator release(void* block, std::align_val_t) noexcept { return_block(block); } \
  [[gnu::noinline]] void operator release(void* block, size_t, std::align_val_t) noexcept {                \
    return_block(block);                                                                                   \
  }
NNPASS_FORMS_OF(new, delete)
NNPASS_FORMS_OF(new[], delete[])
void* operator new[](size_t bytes, std::align_val_t alignment) { return operator new(bytes, alignment); }
