#include "match/update.h"

#include <algorithm>

#include "ir/editor.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::match {
namespace {

using ir::Expr;
using ir::Op;

void add_conjuncts(const Expr& condition, std::vector<Expr>& all) {
  if (condition.op() != Op::bit_and) return all.push_back(condition);
  for (const Expr& part : condition.args()) add_conjuncts(part, all);
}

std::vector<Expr> conjuncts_of(const Expr& condition) {
  std::vector<Expr> all;
  add_conjuncts(condition, all);
  return all;
}

bool is_of_sizes(const Expr& expr) { return expr.axes_used() == 0 && !expr.has_load(); }

struct Limits {
  std::vector<Expr> starts;
  std::vector<Expr> ends;
};

/// Where along `axis` the condition holds, if that is all that it says of it and of later axes.
std::optional<Limits> limits_in(const Expr& condition, const ir::Shape& shape, int axis) {
  const Expr position = ir::axis(axis, shape[axis]);
  Limits limits;
  for (const Expr& part : conjuncts_of(condition)) {
    if (part.axes_used() >> axis == 0) {
      limits.ends.push_back(select(part, shape[axis], 0));
      continue;
    }
    if ((part.op() != Op::le && part.op() != Op::lt) || part.arg(0).type() != DataType::index)
      return std::nullopt;
    const Expr slack = part.arg(1) - part.arg(0) - (part.op() == Op::lt ? 1 : 0);
    if ((position - slack).axes_used() >> axis == 0) {
      limits.starts.push_back(position - slack);
    } else if ((position + slack).axes_used() >> axis == 0) {
      limits.ends.push_back(position + slack + 1);
    } else {
      return std::nullopt;
    }
  }
  return limits;
}

std::optional<Update> range_where(const Expr& condition, const ir::Shape& shape, int axis) {
  const auto limits = limits_in(condition, shape, axis);
  if (!limits || limits->starts.size() != 1 || limits->ends.size() != 1) return std::nullopt;
  const Expr& start = limits->starts[0];
  const Expr count = limits->ends[0] - start;
  const bool varies = !start.as_int() || !count.as_int();
  if (!varies || !is_of_sizes(count) || count.bounds().min < 0) return std::nullopt;
  return Update{axis, start, count};
}

/// Fills in the old value, if `rest` reads it at its own index. A history has one more dimension in front.
bool find_old_value(const ir::Graph& graph, const ir::Value& result, Replacement& replacement) {
  Expr load = replacement.rest.element;
  replacement.keeps_old_value = ir::boolean(true);
  const auto require_all = [&](const Expr& condition) {
    return std::ranges::all_of(conjuncts_of(condition), [&](const Expr& part) {
      if (is_of_sizes(part)) replacement.keeps_old_value = replacement.keeps_old_value & part;
      return is_of_sizes(part) || result.has_unused_places;
    });
  };
  while (load.op() == Op::select || load.op() == Op::round_f16 || load.op() == Op::round_bf16) {
    const bool chooses = load.op() == Op::select;
    if (chooses ? !require_all(load.arg(0)) : cast(result.type, load.arg(0)) != load) return false;
    load = Expr(load.arg(chooses ? 1 : 0));
  }
  if (load.op() != Op::load || graph.values[load.id()].type != result.type) return false;
  replacement.old_value = load.id();
  ir::Index index = index_of(load);
  if (index.size() == result.shape.size() + 1 && index[0].is(0)) index.erase(index.begin());
  return index == axes(replacement.rest.shape) && require_all(condition_of(load));
}

/// `element` gives what is stored, from its index in the range and in the whole.
template <class Element>
ir::Node update_of(const ir::Node& node, const Update& range, const Element& element) {
  ir::Shape domain = node.domain;
  domain[range.axis] = range.count;
  ir::Index index = axes(domain);
  index[range.axis] = index[range.axis] + range.start;
  const Expr fits = inside(index[range.axis], node.domain[range.axis]);
  return {ir::Map(), domain, {{node.stores[0].value, index, element(index), fits}}, node.names};
}

std::optional<Replacement> as_appending(const ir::Node& node, const ir::Concat& concat) {
  const ir::Operand& old = concat.parts[0];
  if (concat.parts.size() < 2 || old.shape[concat.axis].as_int() ||
      !node.stores[0].element.is_variable(ir::Variable::result))
    return std::nullopt;
  const ir::Operand added = ir::Concat{concat.axis, {concat.parts.begin() + 1, concat.parts.end()}}.joined();
  const Update range = {concat.axis, old.shape[concat.axis], added.shape[concat.axis]};
  return Replacement{.rest = old,
                     .update = update_of(node, range, [&](const ir::Index&) { return added.element; })};
}

std::optional<Replacement> as_overwriting(const ir::Graph& graph, const ir::Node& node) {
  const auto formula = ir::as_formula(graph, node);
  if (!formula || formula->element.op() != Op::select) return std::nullopt;
  const Expr& choice = formula->element;
  for (int axis = 0; axis < std::ssize(node.domain); ++axis) {
    const auto range = node.domain[axis].is(1) ? std::nullopt : range_where(choice.arg(0), node.domain, axis);
    if (!range) continue;
    const auto element = [&](const ir::Index& index) {
      return substitute(choice.arg(1), ir::Variable::axis, index);
    };
    return Replacement{.rest = {formula->type, formula->shape, choice.arg(2)},
                       .update = update_of(node, *range, element)};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Replacement> as_replacement(const ir::Graph& graph, const ir::Node& node) {
  if (!ir::stores_plainly(graph, node)) return std::nullopt;
  const auto* concat = node.as<ir::Concat>();
  auto replacement = concat != nullptr ? as_appending(node, *concat) : as_overwriting(graph, node);
  if (!replacement || !find_old_value(graph, graph.values[node.stores[0].value], *replacement) ||
      std::ranges::count(inputs_of(replacement->update), replacement->old_value) != 0)
    return std::nullopt;
  return replacement;
}

std::optional<Update> as_update(const ir::Graph& graph, const ir::Node& node) {
  if (node.as<ir::Map>() == nullptr || node.stores.size() != 1) return std::nullopt;
  const ir::Store& store = node.stores[0];
  const ir::Shape& shape = graph.values[store.value].shape;
  if (shape.size() != node.domain.size()) return std::nullopt;
  std::optional<Update> update;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const Expr start = store.index[axis] - ir::axis(axis, node.domain[axis]);
    if (start.is(0) && shape[axis] == node.domain[axis]) continue;
    if (update || start.axes_used() >> axis != 0) return std::nullopt;
    update = {axis, start, node.domain[axis]};
  }
  return update;
}

std::optional<Expr> end_along(const Expr& condition, const ir::Shape& shape, int axis) {
  const auto limits = limits_in(condition, shape, axis);
  if (!limits || !limits->starts.empty()) return std::nullopt;
  Expr end = shape[axis];
  for (const Expr& limit : limits->ends) end = min(end, limit);
  return max(end, 0);
}

}  // namespace nnpass::match
