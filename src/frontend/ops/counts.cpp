#include "frontend/ops/counts.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/integers.h"
#include "frontend/ops/functions.h"
#include "interpreter/cost.h"
#include "ir/sizes.h"

namespace nnpass::ops {
namespace {

/// Whether the condition is true for all values of its sizes, where those are few enough to try.
bool always_holds(const ir::Graph& graph, const Expr& condition) {
  constexpr int64_t kMostTried = 1 << 17;
  const std::set<int> ids = ir::sizes_in({condition});
  int64_t cases = 1;
  for (const int id : ids)
    cases = saturating_mul(cases, graph.sizes[id].range.max - graph.sizes[id].range.min + 1);
  Integers sizes(graph.sizes.size());
  for (int64_t i = 0; i < cases && cases <= kMostTried; ++i) {
    int64_t rest = i;
    for (const int id : ids) {
      const auto [low, high] = graph.sizes[id].range;
      sizes[id] = low + rest % (high - low + 1);
      rest /= high - low + 1;
    }
    if (ir::evaluate(condition, sizes) == 0) return false;
  }
  return cases <= kMostTried;
}

/// What stands past the end of a routine's operand, and changes nothing before it.
Expr neutral_element(const ir::Node& node, size_t operand, DataType type) {
  if (const auto* sort = node.runs<ir::Sort>())
    return sort->descending ? lowest(type) : is_float(type) ? ir::number(type, NAN) : highest(type);
  if (node.runs<ir::Suppression>() != nullptr && operand == 1) return ir::number(type, NAN);
  return ir::number(type, node.runs<ir::Scatter>() != nullptr && operand == 1 ? -1 : 0);
}

class Padder {
 public:
  Padder(ir::Graph& graph, std::span<const Count> counts) : graph_(graph), loaded_(graph.sizes.size()) {
    for (const Count& count : counts) {
      const Expr integer = ir::cast(DataType::index, graph.load(count.value, {}));
      loaded_[count.size] = ir::clamp(integer, 0, graph.sizes[count.size].range.max);
    }
  }

  bool is_counted(const Shape& exprs) const {
    return std::ranges::any_of(ir::sizes_in(exprs), [&](int id) { return loaded_[id].defined(); });
  }

  Shape largest(Shape shape) const {
    for (Expr& extent : shape)
      extent = is_counted({extent}) ? std::max<int64_t>(extent.bounds().max, 0) : extent;
    return shape;
  }

  /// Appends the node, and says whether it has any padding.
  bool add(ir::Node node) {
    bool has_padding = is_counted(node.domain);
    ir::for_each_expr(node,
                      [&](Expr&, const Shape& space) { has_padding = has_padding || is_counted(space); });
    if (has_padding) {
      pad(node);
    } else {
      ir::for_each_expr(node, [&](Expr& expr, const Shape&) { expr = with_loads(expr); });
    }
    const auto* conv = node.as<ir::Conv>();
    if (conv != nullptr && is_counted(conv->pads_before)) refuse(node);
    graph_.nodes.push_back(std::move(node));
    return has_padding;
  }

  /// All that is in range becomes one number, which is then the only one allowed.
  void pad(ir::IndexCheck& check) const {
    constexpr int64_t kGood = int64_t{1} << 60;
    const Expr& index = check.indices.element;
    if (!is_counted({check.indices.shape[0], index, check.low, check.high})) return;
    const Expr is_good = ir::le(ir::cast(DataType::i64, check.low), index) &
                         ir::le(index, ir::cast(DataType::i64, check.high));
    check.indices =
        masked(with_element(check.indices, ir::select(is_good, kGood, ir::min(index, kGood - 1))), kGood);
    check.low = check.high = kGood;
  }

 private:
  [[noreturn]] static void refuse(const ir::Node& node) {
    fail(Fault::unsupported, "node {} needs a size that depends on data", quote(node.names.at(0)));
  }

  Expr with_loads(const Expr& expr) const {
    if (expr.has_fold()) {
      ir::visit(expr, [&](const Expr& part) {
        if (part.op() == Op::fold && is_counted(part.arg(0).args()))
          fail(Fault::unsupported, "the length of a loop depends on data");
      });
    }
    return ir::substitute(expr, ir::Variable::size, loaded_);
  }

  Operand masked(const Operand& x, const Expr& filler) const {
    return tabulate(x.type, largest(x.shape), [&](const Index& at) {
      Expr exists = ir::boolean(true);
      for (size_t i = 0; i < at.size(); ++i) {
        if (is_counted({x.shape[i]})) exists = exists & ir::lt(at[i], with_loads(x.shape[i]));
      }
      return ir::guarded(exists, with_loads(x.at(at)), filler);
    });
  }

  /// Products take their operands from memory, so the zeros are stored.
  void pad_factor(Operand& factor, const ir::Node& node) {
    const bool has_padding = is_counted({factor.element}) || is_counted(factor.shape);
    if (!has_padding) return;
    const Operand x = masked(factor, 0);
    factor = graph_.operand(graph_.add_map(x.type, x.shape, [&](const Index&) { return x.element; }));
    graph_.nodes.back().names = node.names;
  }

  void pad(ir::Node& node) {
    if (node.as<ir::Opaque>() != nullptr || node.runs<ir::Loop>() != nullptr) refuse(node);
    if (node.as<ir::Concat>() != nullptr) node = ir::definition_of(node);
    if (auto* reduce = std::get_if<ir::Reduce>(&node.core)) {
      const Shape space = joined(node.domain, reduce->over);
      for (size_t i = 0; i < reduce->elements.size(); ++i)
        reduce->elements[i] =
            masked({.shape = space, .element = reduce->elements[i]}, reduce->identities[i]).element;
      reduce->over = largest(reduce->over);
    } else if (auto* product = std::get_if<ir::MatMul>(&node.core)) {
      pad_factor(product->a, node);
      pad_factor(product->b, node);
    } else if (auto* conv = std::get_if<ir::Conv>(&node.core)) {
      for (Operand& source : conv->sources) pad_factor(source, node);
      pad_factor(conv->weights, node);
    } else if (auto* routine = std::get_if<ir::Routine>(&node.core)) {
      std::vector<Operand>& inputs = routine->inputs;
      for (size_t i = 0; i < inputs.size(); ++i)
        inputs[i] = masked(inputs[i], neutral_element(node, i, inputs[i].type));
      if (node.runs<ir::Sort>() != nullptr &&
          !ir::le(largest(node.domain).back(), inputs[0].shape.back()).is(1))
        refuse(node);
    }
    ir::Store& store = node.stores.at(0);
    if (node.as<ir::Routine>() == nullptr)
      store.element = masked({.shape = node.domain, .element = store.element}, 0).element;
    node.domain = largest(node.domain);
    store.index = ir::axes(node.domain);
  }

  ir::Graph& graph_;
  /// By the number of the size; undefined for those that are no counts.
  std::vector<Expr> loaded_;
};

}  // namespace

void keep_counts_on_device(ir::Graph& graph, std::span<const Count> counts,
                           const std::set<std::string>& padded) {
  Padder padder(graph, counts);
  for (const ir::Port& output : graph.outputs) {
    if (padder.is_counted(graph.values[output.value].shape) && !padded.contains(output.name))
      fail(Fault::unsupported,
           "the size of output {} depends on data, and the option padded does not name it",
           quote(output.name));
  }
  std::erase_if(graph.requirements, [&](const ir::Requirement& requirement) {
    if (!padder.is_counted({requirement.condition})) return false;
    if (!always_holds(graph, requirement.condition))
      fail(Fault::unsupported, "only the host could check for this: {}", requirement.message);
    return true;
  });
  for (ir::IndexCheck& check : graph.checks) padder.pad(check);
  for (ir::Value& value : graph.values) value.shape = padder.largest(value.shape);

  // Less than this takes about as long as a wait for the host.
  constexpr int64_t kHarmlessWork = 1 << 20;
  int64_t with_padding = 0;
  int64_t without = 0;
  for (ir::Node& node : std::exchange(graph.nodes, {})) {
    const bool is_opaque = node.as<ir::Opaque>() != nullptr;
    int64_t& work = padder.add(std::move(node)) ? with_padding : without;
    if (!is_opaque) work = saturating_add(work, interpreter::work_of(graph.nodes.back()));
  }
  if (padded.empty() && with_padding > std::max(kHarmlessWork, without / 2))
    fail(Fault::unsupported, "much of the work might be on padding, which takes the option padded");
}

}  // namespace nnpass::ops
