#include "kernels/portable/pixel_chain/chain_work.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/integers.h"
#include "ir/editor.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "plan/cost.h"
#include "target/apis.h"
#include "target/profile.h"

namespace nnpass::portable {
namespace {

using ir::Expr;
using ir::Op;
using match::PixelChain;

/// Counts the instructions that unrolling expressions over a member's channels and terms leaves.
class InstructionCounter {
 public:
  InstructionCounter(const ir::Graph& graph, const PixelChain& chain, const PixelChain::Member& member)
      : graph_(graph), chain_(chain), member_(member), extents_(member.channels) {
    extents_.insert(extents_.end(), member.terms.begin(), member.terms.end());
  }

  void add(const Expr& expr) {
    visit(expr, [&](const Expr& part) {
      if (shared_by_.contains(part)) return;
      const double sharing = shared_by_[part] = sharing_of(part);
      count_ += weight_of(part) * copies_of(part) / (std::isfinite(sharing) ? sharing : 1);
    });
  }

  double count() const { return count_; }

 private:
  /// How many neighbouring channels have one value of it, as the channels of a group do.
  double sharing_of(const Expr& part) const {
    if (part.op() == Op::variable) return copies_of(part) > 1 ? 1 : INFINITY;
    double least = INFINITY;
    for (const Expr& arg : part.args()) least = std::min(least, shared_by_.at(arg));
    const bool groups = part.op() == Op::div && part.arg(0).is_variable(ir::Variable::axis) &&
                        part.arg(0).id() + 1 == std::ssize(member_.node.domain) && part.arg(1).as_int();
    return groups ? least * static_cast<double>(*part.arg(1).as_int()) : least;
  }

  double copies_of(const Expr& part) const {
    double copies = 1;
    for (size_t i = 0; i < extents_.size(); ++i) {
      const bool is_used = (part.axes_used() >> (chain_.pixels().size() + i) & 1) != 0 ||
                           (i < member_.channels.size() && part.uses(ir::Variable::result));
      if (is_used) copies *= static_cast<double>(extents_[i].bounds().max);
    }
    return copies;
  }

  double weight_of(const Expr& part) const {
    const auto is_known = [&](const Expr& expr) {
      return !chain_.varies_with_pixel(expr) && !expr.has_load() && !expr.uses(ir::Variable::result);
    };
    if (part.op() == Op::variable || is_known(part)) return 0;
    if (!chain_.varies_with_pixel(part) && graph_.is_constant(part)) return part.op() == Op::load ? 0.25 : 0;
    switch (part.op()) {
      case Op::load: return chain_.writer_of(part.id()) ? 0 : 1.5;
      case Op::select: return is_known(part.arg(0)) ? 0 : 1;
      case Op::mul: return 0.5;  // Most are part of a multiply-add.
      case Op::div:
      case Op::mod:
      case Op::floor:
      case Op::exp: return 4;
      case Op::sqrt:
      case Op::erf: return 10;
      default: return part.op() == Op::pow || part.op() > Op::sqrt ? 25 : 1;
    }
  }

  const ir::Graph& graph_;
  const PixelChain& chain_;
  const PixelChain::Member& member_;
  ir::Shape extents_;
  std::unordered_map<Expr, double> shared_by_;
  double count_ = 0;
};

int64_t padded_products(const Target& target, const SubgroupGemm::Sizes& sizes) {
  return round_up(sizes.k, target.matrix_tile.depth) * round_up(sizes.n, target.matrix_tile.columns);
}

int64_t weight_tiles(const Target& target, const SubgroupGemm::Sizes& sizes) {
  return padded_products(target, sizes) / target.matrix_tile.depth / target.matrix_tile.columns;
}

double instructions_of(const plan::Site& site, const PixelChain& chain, const PixelChain::Member& member) {
  InstructionCounter counter(site.graph, chain, member);
  double more = 0;
  if (const auto gemm = as_subgroup_gemm(site.target, member)) {
    constexpr double kProductsInInstruction = 50;
    counter.add(member.layer->input);
    more = static_cast<double>(padded_products(site.target, *gemm)) / kProductsInInstruction +
           0.75 * (gemm->k + gemm->n);
  } else if (const auto* reduce = member.node.as<ir::Reduce>()) {
    for (const Expr& element : reduce->elements) counter.add(element);
    more = static_cast<double>(member.channel_count() * member.term_count() * std::ssize(reduce->elements));
  }
  for (const ir::Store& store : member.node.stores) counter.add(store.element);
  return counter.count() + more;
}

bool has_float64(const ir::Node& node) {
  bool found = false;
  for_each_expr(node, [&](const Expr& expr, const ir::Shape&) {
    visit(expr, [&](const Expr& part) { found = found || part.type() == DataType::f64; });
  });
  return found;
}

/// Whether neighbouring threads write vectors that are not neighbours, which leaves sectors half written.
bool scatters(const PixelChain& chain, const PixelChain::Member& member) {
  constexpr int64_t kFewestInVector = 4;
  if (chain.pixels().empty() || member.channel_count() < kFewestInVector) return false;
  const ir::Index& index = member.node.stores[0].index;
  ir::Index point(member.node.domain.size(), 0);
  const ir::Index first = substitute(index, ir::Variable::axis, point);
  point[chain.pixels().size() - 1] = 1;
  const ir::Index second = substitute(index, ir::Variable::axis, point);
  for (size_t i = index.size(); i-- > 0;) {
    if (chain.varies_with_pixel(index[i])) return !(second[i] - first[i]).is(1);
  }
  return false;
}

/// The elements of a tensor that belong to one pixel.
int64_t channels_of(const ir::Graph& graph, const PixelChain& chain, ir::ValueId value) {
  return std::llround(plan::count_of(graph.values[value].shape) /
                      std::max(plan::count_of(chain.pixels()), 1.0));
}

}  // namespace

std::optional<SubgroupGemm::Sizes> as_subgroup_gemm(const Target& target, const PixelChain::Member& member) {
  // Below this, scalar multiply-adds take fewer instructions than the way through shared memory.
  constexpr int64_t kFewestProducts = 160;
  if (!member.layer || member.layer->type != DataType::f16 || !SubgroupGemm::suits(target) ||
      member.channel_count() * member.term_count() < kFewestProducts) {
    return std::nullopt;
  }
  return SubgroupGemm::Sizes{static_cast<int>(member.term_count()), static_cast<int>(member.channel_count())};
}

bool takes_sums_in_registers(const plan::Site& site, const PixelChain& chain, size_t member) {
  if (member == 0 || !site.target.has_mma_layout) return false;
  const PixelChain::Member& first = chain.members()[member - 1];
  const PixelChain::Member& second = chain.members()[member];
  if (!as_subgroup_gemm(site.target, first) || !as_subgroup_gemm(site.target, second) ||
      first.channels.size() != 1 || first.node.stores.size() != 1) {
    return false;
  }
  const ir::Store& store = first.node.stores[0];
  if (second.term_count() != first.channel_count() || chain.readers_of(store.value).size() != 1 ||
      chain.is_needed_outside(site.uses, store.value) || chain.varies_with_pixel(store.element)) {
    return false;
  }
  ir::Index point(chain.pixels().size());
  point.push_back(ir::axes(second.terms, static_cast<int>(second.node.domain.size())).back());
  const auto is_constant = [&](const Expr& load) { return site.graph.is_constant(load); };
  return second.layer->input ==
             site.graph.load(store.value, substitute(store.index, ir::Variable::axis, point)) &&
         std::ranges::all_of(loads_in(store.element), is_constant) &&
         std::ranges::count(inputs_of(ir::Node{.stores = second.node.stores}), store.value) == 0;
}

bool ChainWork::fits(const PixelChain& chain) {
  // Small constants share one buffer.
  std::set<ir::ValueId> buffers = {-1};
  size_t weights = 0;
  int64_t tiles = 0;
  for (const PixelChain::Member& member : chain.members()) {
    for (const ir::ValueId input : member.outside_inputs) {
      if (!site_.graph.values[input].constant) buffers.insert(input);
    }
    for (const ir::Store& store : member.node.stores) {
      if (chain.is_needed_outside(site_.uses, store.value)) buffers.insert(store.value);
    }
    if (const auto gemm = as_subgroup_gemm(site_.target, member)) {
      ++weights;
      tiles += weight_tiles(site_.target, *gemm);
    }
  }
  return !scatters(chain, chain.members().back()) &&
         tiles <= schedule_figure(site_.target, "pixel_chain/weight_tiles") &&
         buffers.size() + weights <= ir::kMostBuffers &&
         registers_for(chain) <= schedule_figure(site_.target, "pixel_chain/registers") &&
         instructions_in(chain) <= schedule_figure(site_.target, "pixel_chain/instructions");
}

double ChainWork::instructions_in(const PixelChain& chain) {
  double count = 0;
  for (const PixelChain::Member& member : chain.members()) {
    const auto [entry, is_new] = instructions_.try_emplace({member.id, member.channel_count()});
    if (is_new) entry->second = has_float64(member.node) ? INFINITY : instructions_of(site_, chain, member);
    count += entry->second;
  }
  return count;
}

/// A value with one reader is computed a few channels at a time, as that reader needs it. Any other is held
/// from its first reader to its last, and so are a product's operands until its sums have been used.
int64_t ChainWork::registers_for(const PixelChain& chain) const {
  const std::vector<PixelChain::Member>& members = chain.members();
  std::vector<int64_t> live(members.size());
  const auto hold = [&](size_t first, size_t last, int64_t registers) {
    for (size_t i = first; i <= last; ++i) live[i] += registers;
  };
  std::set<ir::ValueId> seen;
  for (size_t i = 0; i < members.size(); ++i) {
    for (const auto* inputs : {&members[i].inside_inputs, &members[i].outside_inputs}) {
      for (const ir::ValueId input : *inputs) {
        if (site_.graph.values[input].constant || !seen.insert(input).second) continue;
        const size_t last = chain.readers_of(input).back();
        if (last > i) hold(i, last, channels_of(site_.graph, chain, input));
      }
    }
    const auto gemm = as_subgroup_gemm(site_.target, members[i]);
    if (!gemm) continue;
    size_t last = i;
    do {
      const std::vector<size_t> readers = chain.readers_of(members[last].node.stores[0].value);
      if (readers.size() != 1) break;
      last = readers[0];
    } while (!as_subgroup_gemm(site_.target, members[last]));
    hold(i, last, gemm->registers());
  }
  return std::ranges::max(live);
}

plan::Work ChainWork::of(const PixelChain& chain) {
  const Target& target = site_.target;
  const double pixels = plan::count_of(chain.pixels());
  const double own_pixels = pixels / target.processors;
  const double instructions = instructions_in(chain);
  plan::Work work = {.counts = {{"instructions", own_pixels * instructions}, {"serial", instructions}}};
  for (size_t i = 0; i < chain.members().size(); ++i) {
    const auto gemm = as_subgroup_gemm(target, chain.members()[i]);
    if (!gemm) continue;
    const auto products = static_cast<double>(padded_products(target, *gemm));
    work.matrix_operations += 2 * pixels * products;
    work.counts["serial_tiles"] += static_cast<double>(weight_tiles(target, *gemm));
    const bool passes_on = i + 1 < chain.members().size() && takes_sums_in_registers(site_, chain, i + 1);
    work.counts["shared_bytes"] +=
        own_pixels *
        ((takes_sums_in_registers(site_, chain, i) ? 0 : 4 * gemm->k) + (passes_on ? 0 : 8 * gemm->n));
  }
  // Registers limit how many subgroups can hide each other's latency.
  work.counts["crowded"] = own_pixels * instructions * static_cast<double>(registers_for(chain));
  return work;
}

}  // namespace nnpass::portable
