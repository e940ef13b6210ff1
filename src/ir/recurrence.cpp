#include "ir/recurrence.h"

#include <algorithm>
#include <utility>

#include "ir/loop_body.h"
#include "ir/rewrite.h"

namespace nnpass::ir {
namespace {

/// Entry `position` of a list, which may be an axis.
Expr entry_of(const std::vector<Expr>& list, const Expr& position) {
  Expr entry = list[0];
  for (int64_t i = 1; i < std::ssize(list); ++i) entry = select(eq(position, i), list[i], entry);
  return entry;
}

}  // namespace

int64_t weights_in_group(const Node& node) {
  const Recurrence& recurrence = *node.runs<Recurrence>();
  Expr count = 0;
  for (int i = recurrence.variables; i < recurrence.first_term(); ++i) {
    const Shape& shape = node.as<Routine>()->inputs[i].shape;
    count = count + shape[1] * shape[2] * shape[3];
  }
  return count.bounds().max;
}

std::vector<Expr> updates_at(const Routine& routine, size_t stage, const Index& at,
                             std::vector<Expr> variables, const std::vector<Expr>& sums) {
  const auto& recurrence = std::get<Recurrence>(routine.algorithm);
  std::vector<Expr> locals = std::move(variables);
  locals.insert(locals.end(), sums.begin(), sums.end());
  locals.resize(recurrence.term_local(0));
  for (size_t i = recurrence.first_term(); i < routine.inputs.size(); ++i)
    locals.push_back(routine.inputs[i].at(at));
  return substitute(recurrence.stages[stage].updates, Variable::local, locals);
}

Node as_loop(const Graph& graph, const Node& node) {
  Routine routine = *node.as<Routine>();
  const Recurrence& recurrence = *node.runs<Recurrence>();
  const DataType type = routine.inputs[0].type;
  const Shape shape = routine.inputs[0].shape;
  const Index at = axes(shape);

  LoopBody body(graph, graph.sizes);
  Graph& own = body.graph();
  const Expr step = own.add_size("step", {0, std::max<int64_t>(node.domain[0].bounds().max, 1) - 1});
  std::vector<ValueId> variables;
  for (int i = 0; i < recurrence.variables; ++i) variables.push_back(body.add_state(routine.inputs[i]));
  for (size_t i = recurrence.variables; i < routine.inputs.size(); ++i)
    routine.inputs[i].element = body.captured(routine.inputs[i].element);

  Node update;
  for (size_t stage = 0; stage < recurrence.stages.size(); ++stage) {
    const Operand& weights = routine.inputs[recurrence.variables + stage];
    const Shape matrix = {shape[0], shape[2], weights.shape[1] * shape[2]};
    const Index in = axes(matrix);
    const Operand columns = {type, matrix, weights.at({in[0], in[2] / shape[2], in[2] % shape[2], in[1]})};
    const ValueId products =
        own.add_node(type, {shape[0], shape[1], matrix[2]},
                     MatMul{own.operand(variables[recurrence.stages[stage].source]), columns});
    own.nodes.back().names = node.names;
    own.nodes.back().needs_float32 = node.needs_float32;

    std::vector<Expr> before;
    std::vector<Expr> sums;
    for (const ValueId variable : variables) before.push_back(own.load(variable, at));
    for (int64_t i = 0; i < weights.shape[1].bounds().max; ++i)
      sums.push_back(own.load(products, {at[0], at[1], shape[2] * i + at[2]}));
    update = {.domain = shape, .names = node.names};
    const std::vector<Expr> after = updates_at(routine, stage, {step, at[0], at[1], at[2]}, before, sums);
    for (size_t i = 0; i < after.size(); ++i)
      update.stores.push_back({variables[i] = own.add_value(type, shape), at, after[i]});
    own.nodes.push_back(update);
  }
  for (const ValueId variable : variables) own.outputs.push_back({std::to_string(variable), variable});

  // The last Map writes the result too, for which it goes over the variables that are kept.
  const Shape kept(node.domain.begin() + 1, node.domain.end());
  const Index place = axes(kept);
  Node& last = own.nodes.back();
  last.domain = kept;
  for_each_expr(last, [&](Expr& expr, const Shape&) {
    expr = substitute(expr, Variable::axis, {place[1], place[2], place[3]});
  });
  std::vector<Expr> elements;
  for (Store& store : last.stores) {
    elements.push_back(store.element);
    store.when = eq(place[0], 0);
  }
  own.outputs.push_back({"result", own.add_value(type, kept)});
  last.stores.push_back({own.outputs.back().value, place, entry_of(elements, place[0])});

  Node loop = {std::move(body).finish(node.domain[0]), {}, node.stores, node.names};
  for (Store& store : loop.stores)
    store.element = substitute(store.element, Variable::result, {result(recurrence.variables, type)});
  return loop;
}

}  // namespace nnpass::ir
