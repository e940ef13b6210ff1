#include "ops/algebra.h"
#include "ops/functions.h"
#include "ops/operator.h"

namespace nnpass::ops {
namespace {

void matrix_product(Call& call) {
  call.output(matmul(call.graph, call.input(0), call.input_like(1), call.input(0).type));
}

Expr scaled_by(const Expr& x, double factor) {
  if (is_float(x.type()) || factor == static_cast<double>(ir::number(DataType::i32, factor).scalar().integer))
    return x * like(x, factor);
  return ir::cast(x.type(), ir::cast(DataType::f32, x) * ir::number(DataType::f32, factor));
}

void gemm(Call& call) {
  call.input_like(1);
  const auto factor = [&](int i, const std::string& flag) {
    return call.flag(flag) ? transposed(call.input(i, 2), {1, 0}) : call.input(i, 2);
  };
  const Operand a = factor(0, "transA");
  const Operand b = factor(1, "transB");
  const double beta = call.real("beta", 1);
  call.output(matmul(call.graph, a, b, a.type, [&](const Expr& sum, const Index& at) {
    Expr product = scaled_by(sum, call.real("alpha", 1));
    if (!call.has_input(2) || beta == 0) return product;
    return product +
           scaled_by(call.graph.broadcast_to(call.input_like(2), {a.shape[0], b.shape[1]}, "the bias").at(at),
                     beta);
  }));
}

}  // namespace

Operators matrix_operators() {
  using enum Types;
  return {
      {"MatMul", 2, 2, numbers, "", matrix_product},
      {"Gemm", 2, 3, numbers, "alpha beta transA transB", gemm},
  };
}

}  // namespace nnpass::ops
