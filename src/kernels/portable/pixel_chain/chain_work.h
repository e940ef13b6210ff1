// What a pixel chain asks of one thread: instructions, registers and shared memory.
#pragma once

#include <map>

#include "kernels/portable/pixel_chain/subgroup_gemm.h"
#include "match/pixel_chain.h"
#include "plan/kernel.h"

namespace nnpass::portable {

/// The sizes of a member's product, if that runs on matrix tiles. Any other is a sum of scalar products.
std::optional<SubgroupGemm::Sizes> as_subgroup_gemm(const Target& target,
                                                    const match::PixelChain::Member& member);

/// Whether the member is a product whose inputs are the sums of the member before it, changed by a function
/// of the column alone, on a target where those can stay in registers.
bool takes_sums_in_registers(const plan::Site& site, const match::PixelChain& chain, size_t member);

class ChainWork {
 public:
  explicit ChainWork(const plan::Site& site) : site_(site) {}

  /// Whether one kernel can hold it. Each call's chain should be the last one's, with more members.
  bool fits(const match::PixelChain& chain);
  plan::Work of(const match::PixelChain& chain);

 private:
  double instructions_in(const match::PixelChain& chain);
  int64_t registers_for(const match::PixelChain& chain) const;

  const plan::Site& site_;
  /// By the node and its number of channels.
  std::map<std::pair<ir::NodeId, int64_t>, double> instructions_;
};

}  // namespace nnpass::portable
