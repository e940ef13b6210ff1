#include "match/attention.h"

#include <algorithm>
#include <cmath>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "match/row_chain.h"

namespace nnpass::match {
namespace {

using ir::Expr;
using ir::Op;

constexpr int64_t kMostFeatures = 256;
constexpr int64_t kLongestSequence = int64_t{1} << 24;
/// Up to this many queries, heads that share their keys count as further queries.
constexpr int64_t kFewQueries = 16;

Expr unrounded(const Expr& expr) {
  return expr.op() == Op::round_f16 || expr.op() == Op::round_bf16 ? unrounded(expr.arg(0)) : expr;
}

bool combines_by(const ir::Reduce& reduce, Op op) {
  return reduce.combine == std::vector{make(op, {ir::local(0, DataType::f32), ir::local(1, DataType::f32)})};
}

/// If `weight` is the softmax of the chain's first statistic, the weighted values in Attention's terms.
std::optional<Expr> normalized_sum(const RowChain& chain, const Expr& weight) {
  const std::vector<ir::Reduce>& statistics = chain.statistics();
  if (statistics.size() != 2 || !combines_by(statistics[0], Op::max) || !combines_by(statistics[1], Op::add))
    return std::nullopt;
  const Expr& score = statistics[0].elements[0];
  const Expr& term = statistics[1].elements[0];
  const Expr largest = ir::result(1, DataType::f32);
  const Expr is_finite = lt(ir::make(Op::abs, {largest}), ir::number(DataType::f32, INFINITY));
  const auto is_shifted_by = [&](const Expr& shift) {
    return unrounded(term) == make(Op::exp, {score - shift});
  };
  if (!is_shifted_by(largest) && !is_shifted_by(select(is_finite, largest, 0))) return std::nullopt;

  const auto inverse_or_zero = [](const Expr& total) { return select(eq(total, 0), 0, 1 / total); };
  const Expr total = ir::result(2, DataType::f32);
  const Expr plain = Attention::sum() * (1 / Attention::total());
  const Expr whole = unrounded(weight);
  if (whole == term / total) return plain;
  if (whole == term * inverse_or_zero(total)) return Attention::sum() * inverse_or_zero(Attention::total());

  // PyTorch's exporter turns NaNs into zeros. One NaN makes all of its row NaN.
  if (whole.op() != Op::select || whole.arg(1).as_real() != 0 || unrounded(whole.arg(2)) != term / total)
    return std::nullopt;
  if (whole.arg(0) != ne(whole.arg(2), whole.arg(2))) return std::nullopt;
  return select(lt(0, Attention::total()), plain, 0);
}

/// Exporters write a mask even where the model was given none.
Expr without_empty_masks(const ir::Graph& graph, const Expr& score) {
  return replace_loads(score, [&](const Expr& load) {
    const std::optional<Bytes>& content = graph.values[load.id()].constant;
    const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
    return content && std::ranges::all_of(content->span(), is_zero) ? ir::number(load.type(), 0) : load;
  });
}

/// Lowers `end` to where a condition that a key must meet stops holding.
void limit_keys(const Expr& condition, const ir::Index& at, Expr& end) {
  if (condition.op() == Op::bit_and) {
    for (const Expr& part : condition.args()) limit_keys(part, at, end);
  }
  if ((condition.op() != Op::le && condition.op() != Op::lt) || condition.arg(0).type() != DataType::index)
    return;
  const Expr limit = condition.arg(1) - condition.arg(0) + at[2] + (condition.op() == Op::le ? 1 : 0);
  const auto is_per_batch = [](const Expr& e) {
    return e.axes_used() >> 1 == 0 && !e.uses(ir::Variable::result);
  };
  if (is_per_batch(limit) || is_per_batch(limit - at[1])) end = min(end, max(limit, 0));
}

Expr end_of_keys(const Attention& attention) {
  const ir::Index at = ir::axes({attention.batches(), attention.queries(), attention.keys()});
  Expr end = attention.keys();
  for (Expr score = unrounded(attention.score);
       score.op() == Op::select && score.arg(2).as_real() == -INFINITY; score = unrounded(score.arg(1))) {
    limit_keys(score.arg(0), at, end);
  }
  return end;
}

std::vector<ir::Store> stores_at(std::vector<ir::Store> stores, const ir::Index& point) {
  ir::Node node = {.stores = std::move(stores)};
  for_each_expr(node,
                [&](Expr& expr, const ir::Shape&) { expr = substitute(expr, ir::Variable::axis, point); });
  return node.stores;
}

/// With each `group` batches as one, and that many times the queries, if they have the same keys and values.
std::optional<Attention> with_shared_keys(Attention attention, int64_t group) {
  if (!(attention.batches() % group).is(0)) return std::nullopt;
  const Expr batches = attention.batches() / group;
  const Expr batch = ir::axis(0, batches);
  for (ir::Operand* operand : {&attention.key, &attention.value}) {
    constexpr int kMemberAxis = 3;
    operand->element =
        substitute(operand->element, ir::Variable::axis, {batch * group + ir::axis(kMemberAxis, group)});
    operand->shape[0] = batches;
    if (operand->element.axes_used() >> kMemberAxis != 0) return std::nullopt;
  }
  const Expr queries = attention.queries() * group;
  const Expr query = ir::axis(1, queries);
  const ir::Index point = {batch * group + query % group, query / group};
  const auto at_point = [&](const Expr& expr) { return substitute(expr, ir::Variable::axis, point); };
  attention.query = {
      attention.type(), {batches, queries, attention.features()}, at_point(attention.query.element)};
  attention.score = at_point(attention.score);
  attention.key_end = substitute(attention.key_end, ir::Variable::axis, {batch * group, query / group});
  attention.stores = stores_at(attention.stores, point);
  return attention;
}

Attention with_grouped_heads(const Attention& attention) {
  constexpr int64_t kLargestGroup = 16;
  for (int64_t group = kLargestGroup; attention.queries().bounds().max <= kFewQueries && group > 1; --group) {
    const Expr batch = ir::axis(0, ceil_div(attention.batches(), group)) * group + ir::axis(1, group);
    if ((substitute(attention.key_end, ir::Variable::axis, {batch, 0}).axes_used() & 2) != 0) continue;
    if (auto grouped = with_shared_keys(attention, group)) return *std::move(grouped);
  }
  return attention;
}

bool has_workable_sizes(const ir::MatMul& first, const ir::MatMul& second) {
  const auto is_feature_count = [](const Expr& extent) {
    return extent.as_int() && extent.bounds().within(1, kMostFeatures);
  };
  const ir::Shape rows(first.a.shape.begin(), first.a.shape.end() - 1);
  return is_feature_count(first.a.shape.back()) && is_feature_count(second.b.shape.back()) &&
         first.b.shape.back().bounds().within(1, kLongestSequence) &&
         element_count(rows).bounds().max <= kLongestSequence;
}

/// With precision lowered, the second product may have stayed float32 although its values are 16-bit.
DataType common_type(const ir::Graph& graph, const ir::MatMul& first, const ir::MatMul& second) {
  const Expr& value = second.b.element;
  const DataType type = value.op() == Op::load && second.b.type == DataType::f32
                            ? graph.values[value.id()].type
                            : second.b.type;
  return first.a.type == type && first.b.type == type ? type : DataType::f32;
}

}  // namespace

std::optional<double> Attention::plain_scale() const {
  double scale = 1;
  for (Expr rest = score; !rest.is_variable(ir::Variable::result); rest = rest.arg(0)) {
    if ((rest.op() != Op::mul && rest.op() != Op::div) || !rest.arg(1).as_real()) return std::nullopt;
    scale *= rest.op() == Op::mul ? *rest.arg(1).as_real() : 1 / *rest.arg(1).as_real();
  }
  return scale > 0 && std::isfinite(scale) ? std::optional(scale) : std::nullopt;
}

std::optional<Attention> attention_from(const ir::Graph& graph, const ir::Uses& uses, ir::NodeId first) {
  const auto* scores = graph.nodes[first].as<ir::MatMul>();
  if (scores == nullptr || scores->a.element.type() != DataType::f32) return std::nullopt;
  const auto chain = RowChain::from(graph, uses, first);
  if (!chain || chain->next() < 0) return std::nullopt;
  const ir::Node& last = graph.nodes[chain->next()];
  const auto* product = last.as<ir::MatMul>();
  if (product == nullptr || product->a.element.type() != DataType::f32 ||
      !has_workable_sizes(*scores, *product))
    return std::nullopt;
  const std::vector<ir::ValueId> also_read =
      ir::inputs_of({ir::MatMul{product->b, product->b}, {}, last.stores});
  for (const auto& [store, is_per_row] : chain->formulas()) {
    if (chain->is_needed_outside(uses, store.value, chain->next()) ||
        std::ranges::count(also_read, store.value) != 0)
      return std::nullopt;
  }
  const auto point = chain->point_in(product->a.shape, product->a.element, false);
  const auto weight = point ? chain->inlined(product->a.element, *point) : std::nullopt;
  const auto outcome = weight ? normalized_sum(*chain, *weight) : std::nullopt;
  if (!outcome) return std::nullopt;

  // The first product's domain, and then the second one's, in terms of (batch, query, key).
  const ir::Shape batch_shape(chain->space().begin(), chain->space().end() - 2);
  const ir::Shape space = {element_count(batch_shape), chain->space().end()[-2], chain->space().back()};
  const ir::Index at = axes(space);
  const auto in_batch = [](ir::Index batch, const Expr& row, const Expr& column) {
    batch.insert(batch.end(), {row, column});
    return batch;
  };
  const ir::Index batch = unravel(at[0], batch_shape);
  const ir::Index second = substitute(*point, ir::Variable::axis, in_batch(batch, at[1], at[2]));
  const ir::Index second_batch(second.begin(), second.end() - 2);
  const auto leaves_batch = [](const Expr& e) { return e.axes_used() >> 1 != 0; };
  if (second.back() != at[2] || second.end()[-2].axes_used() >> 2 != 0 ||
      std::ranges::any_of(second_batch, leaves_batch)) {
    return std::nullopt;
  }

  const DataType type = common_type(graph, *scores, *product);
  const Expr features = scores->a.shape.back();
  const Expr value_features = last.domain.back();
  const Expr key = ir::axis(1, space[2]);
  Attention attention = {
      .query = {type,
                {space[0], space[1], features},
                scores->a.at(in_batch(batch, at[1], axis(2, features)))},
      .key = {type, {space[0], space[2], features}, scores->b.at(in_batch(batch, axis(2, features), key))},
      .value = {type,
                {space[0], space[2], value_features},
                product->b.at(in_batch(second_batch, key, axis(2, value_features)))},
      .score =
          substitute(chain->statistics()[0].elements[0], ir::Variable::axis, in_batch(batch, at[1], at[2])),
      .stores = stores_at(last.stores, in_batch(second_batch, second.end()[-2], axis(2, value_features))),
      .later_nodes = {chain->nodes().begin() + 1, chain->nodes().end()}};
  for (ir::Store& store : attention.stores) {
    if (store.when.uses(ir::Variable::result)) return std::nullopt;
    store.element = substitute(store.element, ir::Variable::result, {*outcome});
  }
  attention.score = without_empty_masks(graph, attention.score);
  const ir::Reduce all_read = {
      .elements = {attention.query.element, attention.key.element, attention.value.element, attention.score}};
  if (!suits_any_device({all_read, {}, attention.stores})) return std::nullopt;
  attention.key_end = end_of_keys(attention);
  // A cache's unused places are after the end of the keys, so no kernel reads them.
  if (Expr& load = attention.value.element; load.op() == Op::load &&
                                            graph.values[load.id()].has_unused_places &&
                                            attention.key_end != attention.keys())
    load = graph.load(load.id(), index_of(load));
  attention.later_nodes.push_back(chain->next());
  return with_grouped_heads(attention);
}

}  // namespace nnpass::match
