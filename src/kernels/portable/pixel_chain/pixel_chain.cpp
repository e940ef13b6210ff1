// shared.pixel_chain: per-pixel fusion, as in a fully fused MLP. Gathers, small filters, norms over channels,
// gates and 1x1 layers run as one kernel, and only what other kernels need is stored.
//
// Tiling: a thread has one pixel with all its channels, so any indexing of channels is settled when
// compiling, and a pixel's coordinates and statistics are computed once. A subgroup multiplies its threads'
// rows on matrix tiles (subgroup_gemm.h).
//
// This file makes the offer. chain_work.h says what fits and what it costs, and chain_step.h writes the
// kernel.
#include <algorithm>
#include <bit>

#include "ir/rewrite.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/parts/channel_blocks.h"
#include "kernels/portable/pixel_chain/chain_step.h"
#include "kernels/portable/pixel_chain/chain_work.h"

namespace nnpass::portable {
namespace {

using match::PixelChain;

bool is_gather(const ir::Expr& load) { return std::ranges::any_of(load.args(), &ir::Expr::has_load); }

/// Whether a thread for each pixel has anything to share among channels that shared.map would repeat.
bool shares_work(const plan::Site& site, const PixelChain& chain) {
  if (chain.members().size() > 1) return true;
  const PixelChain::Member& member = chain.members()[0];
  constexpr size_t kLoadsOfWindow = 4;
  const std::vector<ir::Expr> loads = loads_in(member.node.stores[0].element);
  return member.channel_count() > 1 &&
         (site.node().as<ir::Map>() == nullptr || loads.size() >= kLoadsOfWindow ||
          std::ranges::any_of(loads, is_gather));
}

/// Blocks of channels let neighbouring threads touch neighbouring vectors.
std::map<ir::ValueId, plan::MemoryFormat> chain_preferences(const plan::Site& site, const ChainStep& step) {
  std::map<ir::ValueId, plan::MemoryFormat> preferences;
  const auto prefer = [&](ir::ValueId id, const ir::Index& index, bool is_gathered) {
    const ir::Value& value = site.graph.values[id];
    const auto dimension = channel_dimension(step.chain, index);
    if (!dimension || site.fixed_layout(id) != nullptr || !value.shape[*dimension].as_int()) return;
    const int64_t channels = *value.shape[*dimension].as_int();
    const int64_t vector = 16 / byte_size(value.type);
    if (channels < vector && !is_gathered) return;
    const int64_t block = std::min(vector, static_cast<int64_t>(std::bit_ceil<uint64_t>(channels)));
    preferences.emplace(id, blocks_along(*dimension, index.size(), block));
  };
  for (const PixelChain::Member& member : step.chain.members()) {
    for_each_expr(member.node, [&](const ir::Expr& expr, const ir::Shape&) {
      for (const ir::Expr& load : loads_in(expr)) {
        if (!step.chain.writer_of(load.id()) && step.chain.varies_with_pixel(load))
          prefer(load.id(), index_of(load), is_gather(load));
      }
    });
    for (const ir::Store& store : member.node.stores) {
      if (step.stored.contains(store.value)) prefer(store.value, store.index, false);
    }
  }
  return preferences;
}

}  // namespace

plan::Answer offer_pixel_chain(plan::Site& site) {
  ChainWork work(site);
  const auto most_nodes = static_cast<size_t>(site.knob("nodes", 64, {1, 2, 3, 4, 6, 8, 12, 16, 64}));
  auto chain = PixelChain::from(site.graph, site.uses, site.id, [&](const PixelChain& longer) {
    return longer.members().size() <= most_nodes && work.fits(longer);
  });
  if (!chain) return plan::Decline{"a pixel's work is too much for one thread"};
  if (!shares_work(site, *chain)) return plan::Decline{"no later node works on the same pixels"};

  ChainStep step = {*std::move(chain)};
  step.threads = static_cast<int>(site.knob("threads", 128, {64, 128, 256}));
  step.prefetch_registers = static_cast<int>(site.knob("prefetch", 48, {0, 16, 32, 48, 64, 96}));
  if (step.threads > site.target.max_workgroup_size || step.threads % site.target.subgroup_size != 0)
    return plan::Decline{"cannot run with these knobs on this device"};
  plan::Offer offer = {.work = work.of(step.chain)};
  for (size_t i = 0; i < step.chain.members().size(); ++i) {
    const PixelChain::Member& member = step.chain.members()[i];
    if (i > 0) offer.also_covers.push_back(member.id);
    if (takes_sums_in_registers(site, step.chain, i)) step.linked.insert(i);
    for (const ir::Store& store : member.node.stores) {
      if (step.chain.is_needed_outside(site.uses, store.value)) step.stored.insert(store.value);
    }
  }
  if (offer.work.matrix_operations > 0 &&
      SubgroupGemm::shared_bytes(step.threads) > site.target.max_shared_bytes)
    return plan::Decline{"needs too much shared memory"};
  offer.layout_preferences = chain_preferences(site, step);
  offer.build = [step = std::move(step)](plan::Builder& builder) { add_chain_step(builder, step); };
  return offer;
}

}  // namespace nnpass::portable
