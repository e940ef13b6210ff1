// Writes the kernel of shared.pixel_chain.
#pragma once

#include <set>
#include <vector>

#include "match/pixel_chain.h"
#include "plan/kernel.h"

namespace nnpass::portable {

struct ChainStep {
  match::PixelChain chain;
  /// The members' values that are written to memory.
  std::set<ir::ValueId> stored;
  /// The members for which `takes_sums_in_registers` holds.
  std::set<size_t> linked;
  int threads = 0;
  /// For the loads that are issued before all else.
  int prefetch_registers = 0;
};

/// The dimension of a load or a store that a thread goes along, if there is one.
std::optional<size_t> channel_dimension(const match::PixelChain& chain, const ir::Index& index);

void add_chain_step(plan::Builder& builder, const ChainStep& step);

}  // namespace nnpass::portable
