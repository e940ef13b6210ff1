#include "kernels/portable/gemm/gemm.h"

#include <algorithm>

#include "base/integers.h"
#include "ir/shape.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/parts/channel_blocks.h"
#include "match/row_chain.h"

namespace nnpass::portable {
namespace {

using ir::Expr;

/// Partial sums are stored in vectors of this many columns.
constexpr int kPartialSumVectorWidth = 4;

ir::Index joined(ir::Index first, const ir::Index& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

bool is_empty_gemm(const ir::Node& product) {
  return std::ranges::count(largest_sizes(product.domain), 0) != 0 ||
         product.as<ir::MatMul>()->a.shape.back().bounds().max == 0;
}

std::optional<plan::Decline> too_much_for_one_kernel(const plan::Site& site,
                                                     const std::vector<ir::NodeId>& later) {
  // The count of buffers comes out right: each later node adds its weights, and saves the intermediate value.
  ir::Node all = site.node();
  for (const ir::NodeId id : later)
    std::ranges::copy(site.graph.nodes[id].stores, std::back_inserter(all.stores));
  if (match::suits_any_device(all)) return std::nullopt;
  return plan::Decline{"needs float64, or too many buffers"};
}

std::map<ir::ValueId, plan::MemoryFormat> preferences_of_product(const plan::Site& site,
                                                                 const ir::Node& node) {
  return node.as<ir::Conv>() == nullptr ? LayoutPreferences() : blocks_for_convolution(site.graph, node);
}

int64_t usual_k_splits(const Target& target, int64_t groups, int64_t k_tiles, int64_t fewest_k_tiles) {
  const int64_t k_splits =
      std::min(target.processors * int64_t{3} / 2 / std::max<int64_t>(groups, 1), k_tiles / fewest_k_tiles);
  return k_splits < 2 ? 1 : ceil_div(k_tiles, ceil_div(k_tiles, k_splits));
}

void pipelined_main_loop(codegen::Writer& writer, const Expr& k_tiles,
                         const std::function<void(const Expr&)>& fetch, const codegen::Writer::Body& stage,
                         const codegen::Writer::Body& multiply) {
  // An extra iteration serves as the prologue, so that the fetch, which is most of the code, is emitted once.
  writer.loop(k_tiles + 1, [&](const Expr& iteration) {
    writer.when(lt(iteration, k_tiles), [&] { fetch(iteration); });
    writer.when(lt(0, iteration), multiply);
    writer.barrier();
    writer.when(lt(iteration, k_tiles), stage);
    writer.barrier();
  });
}

SplitKWorkspace::SplitKWorkspace(plan::Builder& builder, ir::Shape domain, int column_axis, int k_splits,
                                 DataType type)
    : builder_(builder),
      domain_(std::move(domain)),
      column_axis_(column_axis),
      k_splits_(k_splits),
      type_(type) {
  ir::Shape shape = joined({k_splits, ceil_div(domain_[column_axis], kPartialSumVectorWidth)}, domain_);
  shape.erase(shape.begin() + 2 + column_axis);
  shape.emplace_back(kPartialSumVectorWidth);
  value_ = builder.workspace(type, shape);
}

ir::Index SplitKWorkspace::place(const Expr& split) const {
  const Expr column = ir::axis(column_axis_, domain_[column_axis_]);
  ir::Index index = joined({split, column / kPartialSumVectorWidth}, axes(domain_));
  index.erase(index.begin() + 2 + column_axis_);
  index.push_back(column % kPartialSumVectorWidth);
  return index;
}

ir::Store SplitKWorkspace::store(const Expr& split) const {
  return {value_, place(split), ir::result(0, type_)};
}

void SplitKWorkspace::add_reduction_step(const std::vector<ir::Store>& stores) const {
  const Expr partial = ir::load(value_, type_, place(ir::axis(static_cast<int>(domain_.size()), k_splits_)));
  add_reduce(builder_, {ir::Reduce::sum({k_splits_}, partial), domain_, stores});
}

}  // namespace nnpass::portable
