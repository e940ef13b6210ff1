#include "backends/cuda/kernels/chains.h"

#include <algorithm>
#include <unordered_set>

#include "backends/shared/successors.h"
#include "ir/rewrite.h"

namespace nnpass::backends::cuda {
namespace {

void collect_maximum(const ir::Expr& expr, std::unordered_set<ir::Expr>& operands) {
  if (expr.op() != ir::Op::max) {
    operands.insert(expr);
    return;
  }
  for (const ir::Expr& arg : expr.args()) collect_maximum(arg, operands);
}

}  // namespace

std::optional<NextConvolution> following_convolution(const plan::Site& site) {
  const auto next = shared::convolution_after(site);
  if (!next) return std::nullopt;
  const std::optional<Convolution> problem = as_convolution(site.graph.nodes[*next]);
  return problem ? std::optional(NextConvolution{*next, *problem}) : std::nullopt;
}

std::map<ir::ValueId, plan::Arrangement> channel_block_wishes(const plan::Site& site, ir::NodeId later) {
  auto wishes = channel_block_wishes(site.graph, site.node());
  wishes.merge(channel_block_wishes(site.graph, site.graph.nodes[later]));
  return wishes;
}

std::optional<MaxPool> following_max_pool(const plan::Site& site, ir::NodeId after) {
  const auto successor = shared::sole_successor(site, after);
  const ir::Shape& in = site.graph.nodes[after].domain;
  if (!successor || in.size() != 4) return std::nullopt;
  ir::Node pool = site.graph.nodes[*successor];
  if (pool.as<ir::Map>() == nullptr || pool.domain != ir::Shape{in[0], in[1], in[2] / 2, in[3] / 2})
    return std::nullopt;

  const ir::ValueId pooled = site.graph.nodes[after].stores[0].value;
  const ir::Index at = axes(pool.domain);
  std::unordered_set<ir::Expr> window;
  for (int tap = 0; tap < 4; ++tap) {
    window.insert(site.graph.load(pooled, {at[0], at[1], at[2] * 2 + tap / 2, at[3] * 2 + tap % 2}));
  }
  for (ir::Store& store : pool.stores) {
    store.element = replace(store.element, [&](const ir::Expr& part) -> std::optional<ir::Expr> {
      std::unordered_set<ir::Expr> operands;
      collect_maximum(part, operands);
      return operands == window ? std::optional(ir::result(0, DataType::f32)) : std::nullopt;
    });
  }
  const std::vector<ir::ValueId> still_read = inputs_of(pool);
  if (std::ranges::count(still_read, pooled) != 0) return std::nullopt;
  return MaxPool{*successor, pool.domain, pool.stores};
}

}  // namespace nnpass::backends::cuda
