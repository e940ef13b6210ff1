#include <cmath>

#include "backends/cpu/kernels/product/epilogue.h"
#include "ir/rewrite.h"

namespace nnpass::cpu {
namespace {

using ir::Expr;
using ir::Op;

bool uses_sum(const Expr& expr) { return expr.uses(ir::Variable::result); }

/// If `x` is `op` on something of the sum and something else that `accepts`, gives the latter and leaves the
/// former in `x`.
template <class Predicate>
std::optional<Expr> peel(Expr& x, Op op, const Predicate& accepts) {
  if (x.op() != op) return std::nullopt;
  const size_t inner = uses_sum(x.arg(0)) ? 0 : 1;
  Expr other = x.arg(1 - inner);
  if (uses_sum(other) || !accepts(other)) return std::nullopt;
  x = Expr(x.arg(inner));
  return other;
}

/// The same for `x < 0 ? x * slope : x`.
template <class Predicate>
std::optional<Expr> peel_slope(Expr& x, const Predicate& accepts) {
  if (x.op() != Op::select) return std::nullopt;
  Expr negative = x.arg(1);
  auto slope = peel(negative, Op::mul, accepts);
  if (!slope || negative != x.arg(2) || x.arg(0) != lt(negative, 0)) return std::nullopt;
  x = negative;
  return slope;
}

}  // namespace

std::optional<SimpleStore> as_simple_store(plan::Builder& builder, plan::Signature& signature,
                                           const ir::Store& store, const ir::Shape& space) {
  const auto is_float32 = [&](ir::ValueId value) {
    return builder.graph().values[value].type == DataType::f32;
  };
  const auto rows_of = [&](ir::ValueId value, const ir::Index& index) {
    return is_float32(value) ? as_contiguous_rows(builder.layout(value).offset(index), space) : std::nullopt;
  };
  const auto is_bound = [](const Expr& e) { return e.as_real() && !std::isnan(e.scalar().real); };
  const auto is_by_column = [&](const Expr& e) {
    return (e.axes_used() & 1) == 0 && space[1].as_int() && builder.graph().is_constant(e);
  };
  const auto is_residual = [&](const Expr& e) {
    return e.op() == Op::load && condition_of(e).is(1) && !is_by_column(e) && rows_of(e.id(), index_of(e));
  };

  Expr x = store.element;
  const auto high = peel(x, Op::min, is_bound);
  const auto low = peel(x, Op::max, is_bound);
  const auto slope = peel_slope(x, is_by_column);
  const auto residual = peel(x, Op::add, is_residual);
  const auto bias = peel(x, Op::add, is_by_column);
  const auto out = rows_of(store.value, store.index);
  if (x != ir::result(0, DataType::f32) || !store.when.is(1) || !out) return std::nullopt;

  const auto column_table = [&](const Expr& expr) {
    const Expr padded = space[1] + kWidestVector;
    const Expr element = substitute(expr, ir::Variable::axis, {0, min(ir::axis(0, padded), space[1] - 1)});
    return signature.read(
        builder.materialize({DataType::f32, {padded}, element}, plan::Arrangement::row_major(1)));
  };
  SimpleStore simple = {.out = {signature.write(store.value), *out}};
  if (bias) simple.bias = column_table(*bias);
  if (residual)
    simple.residual = {signature.read(residual->id()), *rows_of(residual->id(), index_of(*residual))};
  if (slope) simple.slope = column_table(*slope);
  if (low) simple.low = static_cast<float>(low->scalar().real);
  if (high) simple.high = static_cast<float>(high->scalar().real);
  return simple;
}

}  // namespace nnpass::cpu
