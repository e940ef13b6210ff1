#include "frontend/ops/known.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "frontend/ops/limits.h"
#include "frontend/ops/size_math.h"
#include "frontend/ops/views.h"
#include "interpreter/cost.h"
#include "interpreter/interpreter.h"
#include "ir/editor.h"
#include "ir/polynomial.h"

namespace nnpass::ops {
namespace {

constexpr int64_t kMostSymbolicElements = 256;
constexpr int64_t kMostQuickWork = 4096;
/// For all the sizes of a model together.
constexpr int64_t kMostFoldingWork = 4 * kMaxFoldedElements;
/// For all calls of Known::content together. Past it they give nothing, which is no error.
constexpr int64_t kMostContentWork = 8 * kMaxFoldedElements;

/// Whether the expression is small even with its shared parts written out, as evaluating a size does.
bool fits_budget(const Expr& expr, int& budget) {
  if (--budget < 0) return false;
  return std::ranges::all_of(expr.args(), [&](const Expr& arg) { return fits_budget(arg, budget); });
}

std::optional<int64_t> count_up_to(const Shape& shape, int64_t limit) {
  const auto count = ir::element_count(shape).as_int();
  return count && *count <= limit ? count : std::nullopt;
}

std::vector<ir::ValueId> values_read_by(const Expr& expr) {
  std::vector<ir::ValueId> values;
  for (const Expr& load : ir::loads_in(expr)) values.push_back(load.id());
  return values;
}

/// What the node stores, as an expression of its axes alone.
std::optional<Expr> unrolled(const ir::Node& node) {
  if (node.as<ir::Routine>() != nullptr) return std::nullopt;
  const ir::Node plain = ir::definition_of(node);
  const auto* reduce = plain.as<ir::Reduce>();
  if (reduce == nullptr) return plain.stores[0].element;
  const auto count = count_up_to(reduce->over, kMostSymbolicElements);
  if (!count) return std::nullopt;
  std::vector<Expr> so_far = reduce->identities;
  for (int64_t i = 0; i < *count; ++i) {
    const Index at = joined(ir::axes(node.domain), ir::unravel(i, reduce->over));
    const std::vector<Expr> next = ir::substitute(reduce->elements, ir::Variable::axis, at);
    so_far = ir::substitute(reduce->combine, ir::Variable::local, joined(so_far, next));
  }
  return ir::substitute(plain.stores[0].element, ir::Variable::result, so_far);
}

bool is_affine(const Expr& index) {
  const auto varies = [](const Expr& atom) { return atom.uses(ir::Variable::axis); };
  const ir::Polynomial sum(index);
  return std::ranges::all_of(sum.terms(), [&](const ir::Term& term) {
    const auto atom = std::ranges::find_if(term.atoms, varies);
    return atom == term.atoms.end() ||
           (atom->is_variable(ir::Variable::axis) && std::ranges::count_if(term.atoms, varies) == 1);
  });
}

/// The affine function of `axes(shape)` that has those row-major values, if there is one.
std::optional<Expr> affine_through(std::span<const int64_t> values, const Shape& shape) {
  const auto is_far = [](int64_t value) { return value < INT32_MIN || value > INT32_MAX; };
  if (values.empty() || std::ranges::any_of(values, is_far)) return std::nullopt;
  Expr function = values[0];
  size_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const size_t end = stride * shape[axis].bounds().max;
    if (end == stride) continue;
    const int64_t step = values[stride] - values[0];
    for (size_t i = stride; i < end; ++i) {
      if (values[i] - values[i - stride] != step) return std::nullopt;
    }
    function = function + ir::axis(static_cast<int>(axis), shape[axis]) * step;
    stride = end;
  }
  return function;
}

}  // namespace

void Known::note(ir::ValueId value, bool has_node) {
  Fact fact = {graph_.values[value].constant ? Origin::constants : Origin::data};
  if (has_node) {
    fact = {Origin::constants, static_cast<ir::NodeId>(graph_.nodes.size()) - 1};
    ir::for_each_expr(std::as_const(graph_.nodes.back()), [&](const Expr& expr, const Shape& space) {
      const bool has_sizes = !ir::fixed_sizes(space);
      fact.origin = std::max({fact.origin, origin_of(expr), has_sizes ? Origin::sizes : Origin::constants});
      fact.takes_long = fact.takes_long || fact.origin == Origin::data || !is_quickly_known(expr);
    });
    fact.takes_long = fact.takes_long || interpreter::work_of(graph_.nodes.back()) > kMostQuickWork;
  }
  facts_.resize(graph_.values.size());
  facts_[value] = fact;
}

Known::Origin Known::origin_of(const Expr& expr) const {
  Origin origin = expr.uses(ir::Variable::size) ? Origin::sizes : Origin::constants;
  for (const Expr& load : ir::loads_in(expr)) origin = std::max(origin, facts_[load.id()].origin);
  if (origin != Origin::constants || !expr.has_fold()) return origin;
  ir::visit(expr, [&](const Expr& part) {
    if (part.op() == Op::fold && !part.arg(0).arg(0).as_int()) origin = Origin::sizes;
  });
  return origin;
}

bool Known::depends_on_data(const Expr& expr) const { return origin_of(expr) == Origin::data; }

bool Known::is_quickly_known(const Expr& expr) const {
  const auto takes_long = [&](const Expr& load) { return facts_[load.id()].takes_long; };
  return !depends_on_data(expr) && std::ranges::none_of(ir::loads_in(expr), takes_long);
}

const Bytes* Known::content_of(ir::ValueId value) const {
  if (const std::optional<Bytes>& constant = graph_.values[value].constant) return &*constant;
  return stages_ != nullptr ? stages_->content(value) : nullptr;
}

std::set<ir::NodeId> Known::unresolved_nodes(const Expr& expr) const {
  // A list rather than recursion, since a chain of nodes may be longer than the stack is deep.
  std::vector<ir::ValueId> wanted = values_read_by(expr);
  std::set<ir::NodeId> nodes;
  while (!wanted.empty()) {
    const ir::ValueId value = wanted.back();
    wanted.pop_back();
    if (graph_.values[value].constant || symbolic_.contains(value) ||
        !nodes.insert(facts_[value].writer).second)
      continue;
    for (const ir::ValueId input : ir::inputs_of(graph_.nodes[facts_[value].writer])) wanted.push_back(input);
  }
  return nodes;
}

bool Known::resolve(const Expr& expr) {
  if (depends_on_data(expr)) {
    if (stages_ != nullptr) stages_->compute(values_read_by(expr));
    return stages_ != nullptr;
  }
  return std::ranges::all_of(unresolved_nodes(expr),
                             [&](ir::NodeId id) { return resolve_node(graph_.nodes[id]); });
}

bool Known::resolve_node(const ir::Node& node) {
  const ir::ValueId value = node.stores[0].value;
  if (facts_[value].origin == Origin::constants) {
    require(count_up_to(node.domain, kMaxFoldedElements).has_value(),
            "a size depends on a tensor of {}, above the limit of {} elements", ir::to_string(node.domain),
            kMaxFoldedElements);
    folding_work_ = saturating_add(folding_work_, interpreter::work_of(node));
    require(folding_work_ <= kMostFoldingWork, "a size depends on more than {} operations on constants",
            kMostFoldingWork);
    graph_.values[value].constant = interpreter::fold(graph_, node)[0];
    return true;
  }
  if (!count_up_to(node.domain, kMostSymbolicElements)) return false;
  const auto element = unrolled(node);
  auto list = element ? elements({graph_.values[value].type, node.domain, *element}) : std::nullopt;
  if (!list) return false;
  for (Expr& entry : *list) entry = ir::cast(graph_.values[value].type, entry);
  symbolic_[value] = std::move(*list);
  return true;
}

std::optional<Expr> Known::without_loads(const Expr& expr) const {
  const Expr replaced = ir::replace_loads(expr, [&](const Expr& load) {
    const ir::Value& value = graph_.values[load.id()];
    const Index index = ir::index_of(load);
    if (!ir::fixed_sizes(index) || !ir::fixed_sizes(value.shape)) return load;
    if (!ir::inside(index, value.shape).is(1)) return ir::number(value.type, 0);
    const int64_t position = ir::ravel(index, value.shape).bounds().max;
    // A stage may have computed it too, but only for this run's sizes.
    const Bytes* content = symbolic_.contains(load.id()) ? nullptr : content_of(load.id());
    const Expr element =
        content != nullptr ? ir::constant(value.type, ir::read_element(value.type, content->data(), position))
                           : symbolic_.at(load.id())[position];
    return ir::select(ir::condition_of(load), element, 0);
  });
  int budget = 4096;
  if (replaced.has_load() || replaced.has_fold() || !fits_budget(replaced, budget)) return std::nullopt;
  return with_index_arithmetic(replaced);
}

std::optional<std::vector<Expr>> Known::elements(const Operand& x) {
  const auto count = count_up_to(x.shape, kMaxListedElements);
  if (count == 0) return std::vector<Expr>();
  if (!count || !resolve(x.element)) return std::nullopt;
  std::vector<Expr> list;
  for (int64_t i = 0; i < *count; ++i) {
    const auto element = without_loads(x.at(ir::unravel(i, x.shape)));
    if (!element) return std::nullopt;
    list.push_back(*element);
  }
  return list;
}

std::optional<Bytes> Known::content(const Operand& x) {
  const auto count = count_up_to(x.shape, kMaxFoldedElements);
  if (!count || origin_of(x.element) != Origin::constants) return std::nullopt;
  const std::set<ir::NodeId> nodes = unresolved_nodes(x.element);
  int64_t work = *count;
  for (const ir::NodeId id : nodes) {
    if (graph_.nodes[id].as<ir::Opaque>() != nullptr) return std::nullopt;
    work = saturating_add(work, interpreter::work_of(graph_.nodes[id]));
  }
  if (work > std::min(2 * kMaxFoldedElements, kMostContentWork - content_work_)) return std::nullopt;
  content_work_ += work;
  for (const ir::NodeId id : nodes) {
    const ir::Node& node = graph_.nodes[id];
    graph_.values[node.stores[0].value].constant = interpreter::fold(graph_, node)[0];
  }
  return interpreter::fold(graph_, x);
}

Expr Known::inlined(Expr expr) const {
  constexpr int kMostRounds = 24;
  const auto read_through = [&](const Expr& load) {
    const ir::NodeId writer = facts_[load.id()].writer;
    // A formula would leave out the rounding of a 16-bit float.
    if (writer < 0 || graph_.values[load.id()].type != load.type()) return load;
    const auto* concat = graph_.nodes[writer].as<ir::Concat>();
    const auto formula = concat != nullptr ? concat->joined() : ir::as_formula(graph_, graph_.nodes[writer]);
    return formula ? ir::read_through(load, *formula) : load;
  };
  for (int round = 0; round < kMostRounds; ++round) {
    const Expr next = ir::replace_loads(expr, read_through);
    int budget = 512;
    if (next == expr || !fits_budget(next, budget)) break;
    expr = next;
  }
  return expr;
}

/// Unfold adds a table of the window's offsets to a range.
Expr Known::with_affine_tables(const Expr& expr) {
  return ir::replace_loads(expr, [&](const Expr& load) {
    const Operand table = graph_.operand(load.id());
    if (table.type != DataType::i64 || !ir::condition_of(load).is(1) ||
        !count_up_to(table.shape, kMostSymbolicElements))
      return load;
    const auto values = content(table);
    const auto formula = values ? affine_through(values->as<const int64_t>(), table.shape) : std::nullopt;
    return formula ? ir::cast(DataType::i64, ir::substitute(*formula, ir::Variable::axis, ir::index_of(load)))
                   : load;
  });
}

std::optional<Expr> Known::as_affine(const Operand& integers) {
  if (depends_on_data(integers.element)) return std::nullopt;
  // Exporters broadcast a range along each axis to the whole slice. Looking through that keeps the work in
  // proportion to the slice's sides.
  const Expr element = ir::cast(DataType::i64, inlined(integers.element));
  const Expr formula = ir::fixed_sizes(integers.shape) ? element : with_affine_tables(element);
  if (!formula.has_load() && !formula.has_fold()) {
    if (const Expr index = as_index(formula); is_affine(index)) return index;
  }
  Shape shape = integers.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if ((element.axes_used() >> axis & 1) == 0) shape[axis] = 1;
  }
  const auto values = content({DataType::i64, shape, element});
  return values ? affine_through(values->as<const int64_t>(), shape) : std::nullopt;
}

}  // namespace nnpass::ops
