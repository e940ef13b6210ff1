// What the simulator keeps for a launch, and for each thread, warp and block of it.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "cuda/simulator/fiber.h"
#include "cuda/simulator/shared_memory.h"
#include "cuda/simulator/stand_ins/machine.h"
#include "plan/program.h"

namespace nnpass::simulator {

inline constexpr int kLanes = 32;

struct Buffer {
  uint64_t address = 0;
  uint64_t bytes = 0;
  bool is_written = false;
  bool is_constant = false;
};

struct Launch {
  const plan::Dispatch& dispatch;
  const EntryPoint& entry;
  int max_shared_bytes;
  std::vector<Buffer> buffers;
  std::vector<unsigned long long> parameters;
};

struct Block;
struct Warp;

/// A cp.async that has not landed. A null source gives zeros.
struct Copy {
  unsigned address;
  const void* from;
  int bytes;
};

struct Thread {
  int number = 0;  ///< In the cluster.
  int lane = 0;
  Triple index = {};
  Block* block = nullptr;
  Warp* warp = nullptr;
  Fiber* fiber = nullptr;
  bool has_exited = false;

  /// The instruction that it is blocked in, and that instruction's barrier, if it has one.
  const char* waits_in = nullptr;
  int waits_on = -1;
  /// Of a warp-wide instruction, on the thread's own stack.
  void* operands = nullptr;

  std::vector<Copy> copies;
  size_t landed_copies = 0;
  /// Where each committed group ends in `copies`.
  std::vector<size_t> copy_groups;
  uint32_t proxy_fence_time = 0;

  int cluster_arrivals = 0;
  int cluster_waits = 0;
};

/// 16 bytes of a matrix's row.
using Chunk = std::array<uint32_t, 4>;

/// One warp's part of a wgmma that has not been waited for.
struct Product {
  MatrixElement element = MatrixElement::f16;
  std::array<void*, kLanes> sums = {};
  /// The two chunks of each of the 16 rows of a, and then of each row of b.
  std::vector<unsigned> addresses;
  std::vector<Chunk> chunks_at_issue;
  int group = 0;
};

class Cluster;

struct Warp {
  /// Null past the end of the block.
  std::array<Thread*, kLanes> lanes = {};
  int live = 0;

  /// The warp-wide instruction that lanes are gathering for.
  const char* instruction = nullptr;
  void (Cluster::*execute)(Warp&) = nullptr;
  int gathered = 0;

  bool has_begun_wgmma = false;
  std::deque<Product> products;
  int committed_groups = 0;
  /// Of all its wgmma instructions, which must be those of the rest of its warpgroup.
  uint64_t wgmma_digest = 0;
};

/// One of a block's 16 numbered barriers.
struct NamedBarrier {
  int expected = 0;  ///< 0 for every thread that has not exited.
  std::vector<Thread*> waiting;
};

struct MemoryBarrier {
  /// A bulk copy or a store from another block if it has bytes; else a thread's arrival, once so many of its
  /// copies have landed.
  struct Event {
    unsigned address = 0;
    const void* from = nullptr;
    int bytes = 0;
    Thread* thread = nullptr;
    size_t copies = 0;
    Chunk stored = {};  ///< The content, if there is no `from`.
  };

  int arrivals = 0;
  int missing_arrivals = 0;
  int missing_bytes = 0;
  int phase = 0;
  std::deque<Event> in_flight;
  std::vector<Thread*> waiting;
};

struct Block {
  int rank = 0;
  Triple index = {};
  SharedMemory shared;
  std::vector<Warp> warps;
  int live = 0;
  bool has_waited_for_previous_kernel = false;
  std::array<NamedBarrier, 16> named_barriers;
  std::map<unsigned, MemoryBarrier> memory_barriers;
};

}  // namespace nnpass::simulator
