// A loop's body is lowered once, into the graph around it, with stand-ins for its states and a named size for
// the number of the turn. The nodes that depend on those then move to a graph of their own.
#include <algorithm>
#include <tuple>
#include <utility>

#include "base/integers.h"
#include "frontend/ops/builder.h"
#include "frontend/ops/limits.h"
#include "ir/loop_body.h"
#include "ir/sizes.h"

namespace nnpass::ops {
namespace {

Expr in_turn(const Expr& expr, const Expr& turn, const Expr& value) {
  std::vector<Expr> sizes(turn.id());
  sizes.push_back(value);
  return ir::substitute(expr, ir::Variable::size, sizes);
}

bool varies_by_turn(const Expr& expr, const Expr& turn) { return ir::sizes_in({expr}).contains(turn.id()); }

/// Whether a condition that holds in two turns holds in all between them.
bool is_convex(const Expr& condition, const Expr& turn) {
  if (!varies_by_turn(condition, turn)) return true;
  const auto both = [&](const auto& holds) { return std::ranges::all_of(condition.args(), holds); };
  const auto is_part_convex = [&](const Expr& part) { return is_convex(part, turn); };
  switch (condition.op()) {
    case Op::bit_and: return both(is_part_convex);
    case Op::bit_or:
      return both(is_part_convex) && !both([&](const Expr& part) { return varies_by_turn(part, turn); });
    case Op::eq:
    case Op::lt:
    case Op::le:
      return both([&](const Expr& side) {
        const Expr first = in_turn(side, turn, 0);
        return side.type() == DataType::index && side == first + turn * (in_turn(side, turn, 1) - first);
      });
    default: return false;
  }
}

[[noreturn]] void must_unroll() { fail(Fault::unsupported, "the loop has to be unrolled"); }

}  // namespace

struct Builder::Trial {
  Expr turns;
  Expr turn;
  size_t first_node;
  size_t first_requirement;
  size_t first_check;
  /// The values that depend on the turn. Their nodes do not stay in the outer graph.
  std::set<ir::ValueId> varying;
};

std::vector<Operand> Builder::add_loop(Trial& trial, const std::vector<Operand>& first,
                                       const LoopStep& step) {
  std::vector<Operand> states;
  for (const Operand& x : first) {
    const ir::ValueId stand_in = graph_.add_value(x.type, x.shape);
    known_.note(stand_in, false);
    trial.varying.insert(stand_in);
    states.push_back(graph_.operand(stand_in));
  }
  const std::vector<Operand> outputs = step(trial.turn, states);
  if (outputs.size() < first.size() || graph_.checks.size() > trial.first_check) must_unroll();

  // What comes from constants alone is copied, so that the body's kernels can pack it as weights.
  std::set<ir::NodeId> nodes;
  const auto examine = [&](const Expr& expr, const Shape& space) {
    const auto is_temporary = [&](int id) { return id >= *first_temporary_size_; };
    std::set<int> sizes = ir::sizes_in({expr, trial.turns});
    sizes.erase(trial.turn.id());
    sizes.merge(ir::sizes_in(space));
    if (std::ranges::any_of(sizes, is_temporary) || ir::element_count(space).is(0)) must_unroll();
    for (const Expr& load : ir::loads_in(expr)) {
      if (load.id() == graph_.draw) must_unroll();
      nodes.merge(known_.nodes_of_constant(load));
    }
  };
  for (auto id = static_cast<ir::NodeId>(trial.first_node); id < std::ssize(graph_.nodes); ++id) {
    const ir::Node& node = graph_.nodes[id];
    bool varies = false;
    ir::for_each_expr(node, [&](const Expr& expr, const Shape& space) {
      varies = varies || ir::sizes_in(joined(space, {expr})).contains(trial.turn.id());
    });
    for (const ir::ValueId input : ir::inputs_of(node))
      varies = varies || trial.varying.contains(input) || input == graph_.draw;
    if (!varies) continue;
    ir::for_each_expr(node, examine);
    trial.varying.insert(node.stores[0].value);
    nodes.insert(id);
  }
  for (const Operand& x : outputs) examine(x.element, x.shape);
  if (saturating_mul(trial.turns.bounds().max, std::ssize(nodes)) > kMaxNodes) must_unroll();

  ir::LoopBody body(graph_, graph_.sizes);
  for (size_t i = 0; i < first.size(); ++i) {
    if (outputs[i].type != first[i].type || outputs[i].shape != first[i].shape) must_unroll();
    body.stand_for(states[i].element.id(), body.add_state(first[i]));
  }
  for (const ir::NodeId id : nodes) {
    if (graph_.nodes[id].as<ir::Opaque>() != nullptr) must_unroll();
    body.add_copy(graph_.nodes[id]);
  }
  for (const Operand& x : outputs) body.add_output(with_element(x, body.captured(x.element)), {origin_.name});
  ir::Node node = {.core = std::move(body).finish(trial.turns), .names = {origin_.name}};
  // What needs no input is better unrolled, since sizes may depend on it.
  if (std::ranges::none_of(node.as<ir::Routine>()->inputs,
                           [&](const Operand& x) { return known_.depends_on_data(x.element); }))
    must_unroll();

  for (ir::Requirement& requirement : std::span(graph_.requirements).subspan(trial.first_requirement)) {
    Expr& condition = requirement.condition;
    if (!varies_by_turn(condition, trial.turn)) continue;
    if (!is_convex(condition, trial.turn)) must_unroll();
    condition = ir::eq(trial.turns, 0) |
                (in_turn(condition, trial.turn, 0) & in_turn(condition, trial.turn, trial.turns - 1));
    if (condition.is(0)) must_unroll();
  }
  std::vector<Operand> results;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    const Shape shape = i < std::ssize(first) ? outputs[i].shape : inserted(outputs[i].shape, 0, trial.turns);
    check_shape(shape);
    const ir::ValueId value = graph_.add_value(outputs[i].type, shape);
    known_.note(value, false);
    node.stores.push_back({value, ir::axes(shape), ir::result(i, outputs[i].type)});
    results.push_back(graph_.operand(value));
  }
  graph_.nodes.push_back(std::move(node));
  return results;
}

std::optional<std::vector<Operand>> Builder::loop(const Expr& turns, const std::vector<Operand>& first,
                                                  const LoopStep& step) {
  // A few turns gain more from fusion across them than they cost to compile.
  const int64_t fewest_turns = turns.as_int() ? 9 : 2;
  const int64_t most_turns = turns.bounds().max;
  if (!may_loop() || most_turns < fewest_turns || most_turns > kMaxSteps) return std::nullopt;

  Trial trial = {turns, add_temporary_size("the turn of " + origin_.place, {0, most_turns - 1}),
                 graph_.nodes.size(), graph_.requirements.size(), graph_.checks.size()};
  const auto before = std::tuple(origin_, reached_, expected_, visits_, graph_.draw);
  reached_ = reached_ & ir::lt(0, turns);
  is_in_loop_ = true;
  std::optional<std::vector<Operand>> results;
  try {
    results = add_loop(trial, first, step);
  } catch (const Error& error) {
    // Unrolling meets again whatever is wrong with the model itself.
    if (error.fault() != Fault::unsupported && error.fault() != Fault::invalid) throw;
    for (const ir::Node& node : std::span(graph_.nodes).subspan(trial.first_node))
      trial.varying.insert(node.stores[0].value);
    graph_.requirements.resize(trial.first_requirement);
    graph_.checks.resize(trial.first_check);
    first_open_check_ = std::min(first_open_check_, trial.first_check);
    awaits_inputs_ = false;
    awaited_sizes_.clear();
  }
  is_in_loop_ = false;
  std::tie(origin_, reached_, expected_, visits_, graph_.draw) = before;
  dropped_.merge(trial.varying);
  return results;
}

}  // namespace nnpass::ops
