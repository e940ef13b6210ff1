// The pairwise update of Chan, Golub and LeVeque. It loses no digits to a mean that is far from zero, as the
// mean of the squares less the square of the mean would.
#include "match/moments.h"

#include <algorithm>

#include "ir/editor.h"
#include "ir/rewrite.h"

namespace nnpass::match {
namespace {

using ir::Expr;

bool is_float32_sum(const ir::Node& node) {
  const auto* reduce = node.as<ir::Reduce>();
  return reduce != nullptr && reduce->elements[0].type() == DataType::f32 &&
         *reduce == ir::Reduce::sum(reduce->over, reduce->elements[0]);
}

/// Its members are the count, the sum, and the sum of the squared distances from the mean.
ir::Reduce reduce_moments(const ir::Shape& over, const Expr& term) {
  const auto member = [](int i) { return ir::local(i, DataType::f32); };
  const Expr zero = ir::number(DataType::f32, 0);
  const auto reciprocal = [&](const Expr& count) { return 1 / max(count, 1); };
  const Expr count = member(0) + member(3);
  const Expr step = member(4) * reciprocal(member(3)) - member(1) * reciprocal(member(0));
  const Expr weight = member(0) * member(3) * reciprocal(count);
  return {over,
          {zero + 1, term, zero},
          {zero, zero, zero},
          {count, member(1) + member(4), member(2) + member(5) + step * (step * weight)}};
}

}  // namespace

std::optional<Moments> moments_from(const ir::Graph& graph, const ir::Uses& uses, ir::NodeId first) {
  const ir::Node& mean = graph.nodes[first];
  if (!is_float32_sum(mean) || !ir::stores_plainly(graph, mean)) return std::nullopt;
  const ir::Store& store = mean.stores[0];
  if (store.value >= std::ssize(uses.readers) || uses.writer[store.value] != first) return std::nullopt;
  const ir::Reduce& sum = *mean.as<ir::Reduce>();
  const Expr centre = graph.load(store.value, store.index);
  if (centre.type() != DataType::f32) return std::nullopt;
  const Expr distance = sum.elements[0] - centre;

  for (const ir::NodeId id : uses.readers[store.value]) {
    const ir::Node& variance = graph.nodes[id];
    const bool stores_read_mean =
        std::ranges::count(inputs_of(ir::Node{.stores = variance.stores}), store.value) != 0;
    if (variance.domain != mean.domain || !is_float32_sum(variance) || stores_read_mean ||
        *variance.as<ir::Reduce>() != ir::Reduce::sum(sum.over, distance * distance)) {
      continue;
    }
    const auto result = [](int i) { return ir::result(i, DataType::f32); };
    const auto with_result = [](ir::Node node, const Expr& value) {
      for_each_expr(node, [&](Expr& expr, const ir::Shape&) {
        expr = substitute(expr, ir::Variable::result, {value});
      });
      return node.stores;
    };
    ir::Node node = {reduce_moments(sum.over, sum.elements[0]), mean.domain, with_result(mean, result(1))};
    // The first node's epilogue may scale the sum by anything, so the variance's centre need not be the mean.
    const Expr offset = result(1) / max(result(0), 1) - node.stores[0].element;
    const Expr squares = result(2) + select(lt(0, result(0)), result(0) * offset * offset, 0);
    std::ranges::copy(with_result(variance, squares), std::back_inserter(node.stores));
    return Moments{id, std::move(node)};
  }
  return std::nullopt;
}

}  // namespace nnpass::match
