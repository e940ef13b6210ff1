#include "backends/cpu/kernels/product/simple_store.h"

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

std::optional<SimpleElement> SimpleElement::of(const ir::Graph& graph, const Expr& element,
                                               const Expr& columns) {
  const auto is_bound = [](const Expr& e) { return e.as_real() && !std::isnan(e.scalar().real); };
  const auto is_by_column = [&](const Expr& e) {
    return (e.axes_used() & ~2U) == 0 && columns.as_int() && graph.is_constant(e);
  };
  const auto is_residual = [&](const Expr& e) {
    return e.op() == Op::load && condition_of(e).is(1) && !is_by_column(e);
  };

  SimpleElement simple = {columns};
  Expr x = element;
  if (const auto high = peel(x, Op::min, is_bound)) simple.high = static_cast<float>(high->scalar().real);
  if (const auto low = peel(x, Op::max, is_bound)) simple.low = static_cast<float>(low->scalar().real);
  simple.slope = peel_slope(x, is_by_column);
  simple.residual = peel(x, Op::add, is_residual);
  simple.bias = peel(x, Op::add, is_by_column);
  return x == ir::result(0, DataType::f32) ? std::optional(simple) : std::nullopt;
}

ColumnFinish::ColumnFinish(plan::Builder& builder, plan::Signature& signature, const SimpleElement& element)
    : low_(element.low), high_(element.high) {
  const auto table = [&](const Expr& expr) {
    const Expr padded = element.columns + kWidestVector;
    const Expr entry =
        substitute(expr, ir::Variable::axis, {0, min(ir::axis(0, padded), element.columns - 1)});
    return signature.read(
        builder.materialize({DataType::f32, {padded}, entry}, plan::Arrangement::row_major(1)));
  };
  if (element.bias) bias_ = table(*element.bias);
  if (element.slope) slope_ = table(*element.slope);
}

Finish ColumnFinish::from_column(const plan::HostTask::Call& call, int64_t column) const {
  const auto table = [&](std::optional<int> buffer) {
    return buffer ? reinterpret_cast<const float*>(call.buffers[*buffer]) + column : nullptr;
  };
  return {.bias = table(bias_), .slope = table(slope_), .low = low_, .high = high_};
}

std::optional<SimpleStore> SimpleStore::of(plan::Builder& builder, plan::Signature& signature,
                                           const ir::Store& store, const ir::Shape& space) {
  const auto rows_of = [&](ir::ValueId value, const ir::Index& index) {
    const auto offset = as_affine(builder.layout(value).offset(index), space);
    const bool suits =
        offset && offset->strides[1].is(1) && builder.graph().values[value].type == DataType::f32;
    return suits ? offset : std::nullopt;
  };
  const auto element = SimpleElement::of(builder.graph(), store.element, space[1]);
  const auto out = rows_of(store.value, store.index);
  if (!element || !out || !store.when.is(1)) return std::nullopt;
  std::optional<Rows> residual;
  if (const auto& load = element->residual) {
    const auto offset = rows_of(load->id(), index_of(*load));
    if (!offset) return std::nullopt;
    residual = {signature.read(load->id()), *offset};
  }
  SimpleStore simple(ColumnFinish(builder, signature, *element), {signature.write(store.value), *out});
  simple.residual_ = residual;
  return simple;
}

Finish SimpleStore::bind(const plan::HostTask::Call& call) const {
  const auto start = [&](const Rows& rows) {
    return reinterpret_cast<float*>(call.buffers[rows.buffer]) + evaluate(rows.offset.start, call.sizes);
  };
  Finish finish = columns_.from_column(call, 0);
  finish.out = start(out_);
  finish.out_stride = evaluate(out_.offset.strides[0], call.sizes);
  if (residual_) {
    finish.residual = start(*residual_);
    finish.residual_stride = evaluate(residual_->offset.strides[0], call.sizes);
  }
  return finish;
}

}  // namespace nnpass::cpu
