// Ordinary loads and stores, and who may make them.
#include <cstring>

#include "base/error.h"
#include "cuda/simulator/cluster.h"

namespace nnpass::simulator {

void Cluster::access(const void* pointer, unsigned long bytes, bool is_write) {
  if (thread_->fiber->has_on_stack(pointer)) return;
  const char* user = is_write ? "a store" : "a load";
  SharedMemory& shared = thread_->block->shared;
  if (shared.holds(pointer)) {
    const unsigned address = shared.address_of(pointer);
    shared.at(user, address, bytes, 1);
    if (is_write) shared.note_write(address, bytes, {time_, thread_->number});
  } else if (pointer < launch_.entry.image_begin || pointer >= launch_.entry.image_end) {
    check_global(user, pointer, bytes, is_write);
  }
}

void Cluster::check_global(const char* user, const void* pointer, size_t bytes, bool is_write) const {
  const auto address = reinterpret_cast<uint64_t>(pointer);
  const bool is_early = launch_.dispatch.starts_early && !thread_->block->has_waited_for_previous_kernel;
  const auto holds = [&](const Buffer& buffer) {
    return address - buffer.address <= buffer.bytes && address - buffer.address + bytes <= buffer.bytes;
  };
  for (const Buffer& buffer : launch_.buffers) {
    if (holds(buffer) && (buffer.is_written || !is_write) && (buffer.is_constant || !is_early)) return;
  }

  if (launch_.buffers.empty()) fail(Fault::device, "{} is outside every buffer", user);
  const auto distance = [&](const Buffer& buffer) {
    if (holds(buffer)) return uint64_t{0};
    return address < buffer.address ? buffer.address - address
                                    : address + bytes - buffer.address - buffer.bytes;
  };
  const auto nearest = std::min_element(launch_.buffers.begin(), launch_.buffers.end(),
                                        [&](auto& a, auto& b) { return distance(a) < distance(b); });
  const char* fault = "is out of range";
  if (holds(*nearest))
    fault = is_early ? "comes before wait_for_previous_kernel" : "is to a read-only buffer";
  fail(Fault::device, "{} of {} bytes at byte {} of buffer {} ({} bytes) {}", user, bytes,
       static_cast<int64_t>(address - nearest->address), nearest - launch_.buffers.begin(), nearest->bytes,
       fault);
}

void Cluster::report_misaligned(const char* file, unsigned line) {
  fail(Fault::device, "a misaligned access at {}:{}", file, line);
}

void Cluster::wait_for_previous_kernel() { thread_->block->has_waited_for_previous_kernel = true; }

void* Cluster::dynamic_shared() { return thread_->block->shared.dynamic(); }

void* Cluster::static_shared(const void* declaration, unsigned bytes, unsigned alignment) {
  // A variable has one address in all blocks, whichever reaches it first.
  for (Block& block : blocks_) block.shared.declare(declaration, bytes, alignment);
  return thread_->block->shared.declare(declaration, bytes, alignment);
}

unsigned Cluster::shared_address(const void* pointer) {
  const SharedMemory& shared = thread_->block->shared;
  if (!shared.holds(pointer))
    fail(Fault::device, "shared_address of a pointer that is not into shared memory");
  return shared.address_of(pointer);
}

void Cluster::fence_async_proxy() { thread_->proxy_fence_time = ++time_; }

}  // namespace nnpass::simulator
