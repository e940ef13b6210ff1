#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace nnpass::plan {

/// A block of memory that is needed from one step to another, both included.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct Placement {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// The largest sum of blocks alive at once.
int64_t peak_live_bytes(std::span<const Lifetime> blocks);

/// Offsets at which no two blocks overlap while both are alive. Each is a sum of the blocks' sizes or a
/// difference of such, so it is as well aligned as they are.
Placement place(std::span<const Lifetime> blocks);

}  // namespace nnpass::plan
