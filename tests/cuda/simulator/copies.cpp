// Asynchronous copies, and the barriers in shared memory that they complete on.
#include <cstring>

#include "base/error.h"
#include "cuda/simulator/cluster.h"

namespace nnpass::simulator {
namespace {

/// What an initialised barrier's 8 bytes hold, so that overwriting one shows.
constexpr uint64_t kBarrierMark = 0xfff1'fff2'fff3'fff4;
/// A barrier's counts have 20 bits.
constexpr int kLargestCount = (1 << 20) - 1;

void check_source_alignment(const char* user, const void* from) {
  if (reinterpret_cast<uintptr_t>(from) % 16 != 0) {
    fail(Fault::device, "the source of {} is not aligned to 16 bytes", user);
  }
}

}  // namespace

void Cluster::copy_async(unsigned address, const void* from, int bytes) {
  // PTX makes no exception for a source that is not read.
  check_source_alignment("copy_async", from);
  if (bytes > 0) check_global("copy_async", from, bytes, false);
  SharedMemory& shared = thread_->block->shared;
  std::memset(shared.at("copy_async", address, 16, 16), kPoison, 16);
  shared.note_write(address, 16, {});
  thread_->copies.push_back({address, from, bytes});
}

void Cluster::commit_copies() { thread_->copy_groups.push_back(thread_->copies.size()); }

void Cluster::wait_for_copies(int pending) {
  const std::vector<size_t>& groups = thread_->copy_groups;
  if (std::ssize(groups) > pending) land_copies(*thread_, groups[groups.size() - 1 - pending]);
}

void Cluster::land_copies(Thread& thread, size_t end) const {
  SharedMemory& shared = thread.block->shared;
  for (; thread.landed_copies < end; ++thread.landed_copies) {
    const Copy& copy = thread.copies[thread.landed_copies];
    Chunk chunk = {};
    if (copy.bytes > 0) std::memcpy(&chunk, copy.from, copy.bytes);
    std::memcpy(shared.at("copy_async", copy.address, 16, 16), &chunk, 16);
    shared.note_write(copy.address, 16, {time_, thread.number});
  }
}

void Cluster::copy_bulk(unsigned address, const void* from, int bytes, unsigned barrier) {
  if (bytes <= 0 || bytes % 16 != 0)
    fail(Fault::device, "copy_bulk of {} bytes, not a multiple of 16", bytes);
  check_source_alignment("copy_bulk", from);
  check_global("copy_bulk", from, bytes, false);
  SharedMemory& shared = thread_->block->shared;
  std::memset(shared.at("copy_bulk", address, bytes, 16), kPoison, bytes);
  shared.note_write(address, bytes, {});
  memory_barrier(barrier).in_flight.push_back({.address = address, .from = from, .bytes = bytes});
}

void Cluster::store_distributed_shared(int rank, unsigned address, const void* from, unsigned barrier) {
  if (rank < 0 || rank >= std::ssize(blocks_)) fail(Fault::device, "the cluster has no block {}", rank);
  if (thread_->cluster_waits == 0) {
    fail(Fault::device, "store_distributed_shared before a cluster_wait: block {} may not have started",
         rank);
  }
  Block& block = blocks_[rank];
  if (block.live == 0) fail(Fault::device, "store_distributed_shared to block {}, which has ended", rank);
  if (!block.memory_barriers.contains(barrier)) {
    fail(Fault::device, "barrier {} of block {} is not yet initialised", barrier, rank);
  }
  MemoryBarrier::Event event = {.address = address, .bytes = sizeof(Chunk)};
  std::memcpy(&event.stored, from, sizeof(Chunk));
  std::memset(block.shared.at("store_distributed_shared", address, sizeof(Chunk), sizeof(Chunk)), kPoison,
              sizeof(Chunk));
  block.memory_barriers[barrier].in_flight.push_back(event);
}

void Cluster::barrier_init(unsigned barrier, int arrivals) {
  if (arrivals < 1 || arrivals > kLargestCount) fail(Fault::device, "a barrier for {} arrivals", arrivals);
  std::memcpy(thread_->block->shared.at("barrier_init", barrier, 8, 8), &kBarrierMark, 8);
  MemoryBarrier& state = thread_->block->memory_barriers[barrier];
  if (!state.in_flight.empty() || !state.waiting.empty()) {
    fail(Fault::device, "barrier_init of barrier {}, which is in use", barrier);
  }
  state = {.arrivals = arrivals, .missing_arrivals = arrivals};
}

MemoryBarrier& Cluster::memory_barrier(unsigned address) const {
  Block& block = *thread_->block;
  if (std::memcmp(block.shared.at("a barrier", address, 8, 8), &kBarrierMark, 8) != 0) {
    fail(Fault::device, "barrier {} is not yet initialised, or was overwritten", address);
  }
  return block.memory_barriers.at(address);
}

void Cluster::barrier_arrive(unsigned barrier, int expected_bytes) {
  if (expected_bytes < 0 || expected_bytes > kLargestCount) {
    fail(Fault::device, "a barrier cannot expect {} bytes", expected_bytes);
  }
  advance(memory_barrier(barrier), 1, -expected_bytes);
  // Those that it has let go may get ahead of it.
  queue_.push(thread_->number);
  suspend_in("barrier_arrive");
}

void Cluster::barrier_arrive_after_copies(unsigned barrier) {
  memory_barrier(barrier).in_flight.push_back({.thread = thread_, .copies = thread_->copies.size()});
}

void Cluster::barrier_wait(unsigned barrier, int parity) {
  if (parity != 0 && parity != 1) fail(Fault::device, "barrier_wait for parity {}", parity);
  MemoryBarrier& state = memory_barrier(barrier);
  while (state.phase % 2 == parity) {
    state.waiting.push_back(thread_);
    suspend_in("barrier_wait", static_cast<int>(barrier));
  }
}

void Cluster::advance(MemoryBarrier& barrier, int arrivals, int bytes) {
  barrier.missing_arrivals -= arrivals;
  barrier.missing_bytes -= bytes;
  if (barrier.missing_arrivals < 0) {
    fail(Fault::device, "phase {} of a barrier gets more than its {} arrivals", barrier.phase,
         barrier.arrivals);
  }
  if (barrier.missing_arrivals > 0 || barrier.missing_bytes != 0) return;
  ++barrier.phase;
  barrier.missing_arrivals = barrier.arrivals;
  wake(barrier.waiting);
}

bool Cluster::land_awaited_event() {
  for (Block& block : blocks_) {
    for (auto& entry : block.memory_barriers) {
      MemoryBarrier& barrier = entry.second;
      if (barrier.waiting.empty() || barrier.in_flight.empty()) continue;
      const MemoryBarrier::Event event = barrier.in_flight.front();
      barrier.in_flight.pop_front();
      if (event.bytes > 0) {
        std::memcpy(block.shared.at("copy_bulk", event.address, event.bytes, 16),
                    event.from != nullptr ? event.from : &event.stored, event.bytes);
      } else {
        land_copies(*event.thread, event.copies);
      }
      advance(barrier, event.bytes > 0 ? 0 : 1, event.bytes);
      return true;
    }
  }
  return false;
}

}  // namespace nnpass::simulator
