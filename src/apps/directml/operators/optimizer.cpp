#include <cmath>

#include "apps/directml/operators/table.h"

namespace nnpass::directml {
namespace {

void adam(Node& node) {
  const Operand x = node.input("InputParameters");
  const auto real = [](double value) { return ir::number(DataType::f32, value); };
  const Expr gradient = node.shaped("Gradient", x.shape).element;
  const auto moment = [&](std::string_view field, double beta, const Expr& fresh) {
    return real(beta) * node.shaped(field, x.shape).element + real(1 - beta) * fresh;
  };
  const Expr first = moment("InputFirstMoment", node.real("Beta1"), gradient);
  const Expr second = moment("InputSecondMoment", node.real("Beta2"), gradient * gradient);

  const Expr step = ir::cast(DataType::f32, node.shaped("TrainingStep", {1}).at({0}));
  // This is 1 - beta^step, which as written would lose most digits for a beta near 1.
  const auto weight_so_far = [&](std::string_view field) {
    const double beta = node.real(field);
    return beta > 0 ? -ops::expm1(step * real(std::log(beta))) : 1 - ops::power(real(beta), step);
  };
  // At step 0 that would be 0 / 0.
  const Expr correction =
      ir::select(ir::eq(step, 0), 1, ops::sqrt(weight_so_far("Beta2")) / weight_so_far("Beta1"));
  const Expr change =
      real(node.real("LearningRate")) * correction * first / (ops::sqrt(second) + real(node.real("Epsilon")));
  node.output("OutputParameters", ops::with_element(x, x.element - change));
  node.output("OutputFirstMoment", ops::with_element(x, first));
  node.output("OutputSecondMoment", ops::with_element(x, second));
}

}  // namespace

Rules optimizer_rules() { return {{DML_OPERATOR_ADAM_OPTIMIZER, Types::floats, adam}}; }

}  // namespace nnpass::directml
