#include "kernels/portable/attention/attention_parts.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/rewrite.h"
#include "kernels/portable/kernels.h"

namespace nnpass::portable {
namespace {

using ir::Expr;
using match::Attention;

/// Merges the splits' tuples of (weighted sum of values, softmax denominator, maximum score).
ir::Reduce merge_of_splits(int splits, std::vector<Expr> elements) {
  const auto member = [](int i) { return ir::local(i, DataType::f32); };
  const Expr largest = max(member(2), member(5));
  const Expr first = make(ir::Op::exp, {member(2) - shift_for(largest)});
  const Expr second = make(ir::Op::exp, {member(5) - shift_for(largest)});
  const Expr zero = ir::number(DataType::f32, 0);
  return {{splits},
          std::move(elements),
          {zero, zero, ir::number(DataType::f32, -INFINITY)},
          {member(0) * first + member(3) * second, member(1) * first + member(4) * second, largest}};
}

}  // namespace

QueryBlock::QueryBlock(codegen::Writer& writer, const Attention& attention, int queries) {
  const Expr blocks = ceil_div(attention.queries(), queries);
  batch = writer.let_below(writer.group() / blocks, attention.batches());
  first_query = writer.let_below(writer.group() % blocks, blocks) * queries;
  const Expr last_query = min(first_query + queries, attention.queries()) - 1;
  key_end = writer.let(substitute(attention.key_end, ir::Variable::axis, {batch, last_query}));
}

Expr shift_for(const Expr& largest) {
  return select(eq(largest, ir::number(DataType::f32, -INFINITY)), 0, largest);
}

int usual_key_pieces(const Target& target, const Attention& attention, int64_t groups) {
  constexpr int64_t kFewestKeys = 128;
  constexpr int64_t kMostSplits = 32;
  const int64_t splits = std::min({target.processors / std::max<int64_t>(groups, 1),
                                   attention.keys().bounds().max / kFewestKeys, kMostSplits});
  // Fewer than four splits do not repay the step that merges them.
  return splits < 4 ? 1 : static_cast<int>(std::bit_floor(static_cast<uint64_t>(splits)));
}

void add_in_key_pieces(plan::Builder& builder, const Attention& attention, int splits,
                       const std::function<void(const Attention&)>& add_step) {
  if (splits == 1) return add_step(attention);
  const Expr batches = attention.batches() * splits;
  const Expr length = ceil_div(attention.keys(), splits);
  const Expr batch = ir::axis(0, batches) / splits;
  const Expr split = ir::axis(0, batches) % splits;
  const auto moved = [](const Expr& expr, const ir::Index& point) {
    return substitute(expr, ir::Variable::axis, point);
  };

  Attention part = attention;
  part.query.element = moved(attention.query.element, {batch});
  part.query.shape[0] = batches;
  for (ir::Operand* operand : {&part.key, &part.value}) {
    *operand = {operand->type,
                {batches, length, operand->shape[2]},
                moved(operand->element, {batch, split * length + ir::axis(1, length)})};
  }
  part.score = moved(attention.score, {batch, Expr(), split * length + ir::axis(2, length)});
  part.key_end = clamp(moved(attention.key_end, {batch}) - split * length, 0, length);
  add_with_merge(builder, attention, splits, [&](const std::vector<ir::Store>& stores) {
    part.stores = stores;
    add_step(part);
  });
}

void add_with_merge(plan::Builder& builder, const Attention& attention, int splits,
                    const std::function<void(const std::vector<ir::Store>&)>& add_step) {
  if (splits == 1) return add_step(attention.stores);
  const Expr batches = attention.batches() * splits;
  const ir::Shape domain = {attention.batches(), attention.queries(), attention.value_features()};
  const ir::Index at = ir::axes({batches, domain[1], domain[2]});
  const ir::ValueId sums = builder.workspace(DataType::f32, {batches, domain[1], domain[2]});
  const ir::ValueId totals = builder.workspace(DataType::f32, {batches, domain[1], 2});
  add_step({{sums, at, Attention::sum()},
            {totals, {at[0], at[1], 0}, Attention::total(), eq(at[2], 0)},
            {totals, {at[0], at[1], 1}, Attention::largest(), eq(at[2], 0)}});

  const Expr from = ir::axis(0, domain[0]) * splits + ir::axis(3, splits);
  const ir::Graph& graph = builder.graph();
  const std::vector<Expr> elements = {graph.load(sums, {from, at[1], at[2]}),
                                      graph.load(totals, {from, at[1], 0}),
                                      graph.load(totals, {from, at[1], 1})};
  add_reduce(builder, {merge_of_splits(splits, elements), domain, attention.stores});
}

}  // namespace nnpass::portable
