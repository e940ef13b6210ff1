#include "passes/sensitivity.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "ir/rewrite.h"
#include "match/quantized_values.h"
#include "passes/provenance.h"

namespace nnpass::passes {
namespace {

/// What becomes of an expression's value.
enum class Use : uint8_t {
  feature,
  quantised,  ///< It is rounded to a byte or a texel next, which makes no index of it.
  sensitive,
};

bool is_index_type(DataType type) {
  return is_signed_integer(type) && (type == DataType::index || byte_size(type) > 2);
}

/// Goes through the nodes last first, so that all readers of a value come before its writer.
class SensitivityFinder {
 public:
  explicit SensitivityFinder(const ir::Graph& graph)
      : graph_(graph),
        provenances_(graph),
        is_sensitive_(graph.values.size()),
        keeps_float32_(graph.values.size()) {
    for (const ir::Port& port : graph.outputs) keeps_float32_[port.value] = true;
  }

  /// Whether it must not round its factors.
  bool examine(ir::NodeId id, bool is_named) {
    const ir::Node& node = graph_.nodes[id];
    node_ = id;
    walked_ = {};
    is_result_sensitive_ = false;
    for (const ir::Store& store : node.stores) {
      const bool is_sensitive = is_sensitive_[store.value] || is_index_type(graph_.values[store.value].type);
      walk(store.element, is_sensitive ? Use::sensitive : Use::feature);
      if (is_named || is_sensitive || provenances_.of(store.value).source == Provenance::Source::position)
        keeps_float32_[store.value] = true;
    }

    const bool is_product = node.as<ir::Conv>() != nullptr || node.as<ir::MatMul>() != nullptr;
    const bool goes_on = is_result_sensitive_ && node.as<ir::Opaque>() == nullptr &&
                         node.runs<ir::Recurrence>() == nullptr &&
                         !(is_product && (multiplies_integers(node) || provenances_.is_learned(id)));
    const ir::Node core = {node.core, node.domain};
    for_each_expr(core, [&](const ir::Expr& expr, const ir::Shape&) {
      walk(expr, goes_on ? Use::sensitive : Use::feature);
    });

    const bool is_exact = is_named || (is_product && (goes_on || provenances_.multiplies_positions(id)));
    if (is_named) {
      for (const ir::ValueId input : inputs_of(node)) keeps_float32_[input] = true;
    }
    protect_reads(node, is_product);
    return is_exact;
  }

  std::vector<bool> values() && { return std::move(keeps_float32_); }

 private:
  static bool multiplies_integers(const ir::Node& node) {
    const auto* conv = node.as<ir::Conv>();
    const ir::Expr& factor = conv != nullptr ? conv->weights.element : node.as<ir::MatMul>()->b.element;
    return !is_float(factor.type()) || match::holds_quantized_values(factor);
  }

  /// A product may round its own factors, but that must not cost their other readers any digits. Nothing is
  /// lost where the tensor came from a product, or where the reader's result is rounded anyway.
  void protect_reads(const ir::Node& node, bool is_product) {
    const auto is_kept = [&](const ir::Store& store) { return keeps_float32_[store.value]; };
    const bool is_rounded_anyway =
        (is_product || node.as<ir::Concat>() != nullptr) && std::ranges::none_of(node.stores, is_kept);
    if (is_rounded_anyway) return;
    for (const ir::ValueId input :
         is_product ? inputs_of(ir::Node{ir::Map(), node.domain, node.stores}) : inputs_of(node)) {
      const auto [source, term] = provenances_.of(input);
      if (source != Provenance::Source::product || term == Provenance::Term::grid)
        keeps_float32_[input] = true;
    }
  }

  /// Whether the leading digits of two sums cancel, as in a flow that is coordinates less their grid.
  bool cancels(const ir::Expr& expr) {
    const auto is_negated = [](const ir::Expr& arg) { return arg.op() == ir::Op::neg; };
    const auto has_term = [&](const ir::Expr& arg) {
      return provenances_.of(node_, arg).term != Provenance::Term::none;
    };
    const bool subtracts = expr.op() == ir::Op::sub ||
                           (expr.op() == ir::Op::add && std::ranges::any_of(expr.args(), is_negated));
    return subtracts && is_float(expr.type()) && std::ranges::all_of(expr.args(), has_term);
  }

  Use use_of_operands(const ir::Expr& expr, Use use) {
    using ir::Op;
    if (use == Use::sensitive || expr.op() == Op::load) return Use::sensitive;
    switch (expr.op()) {
      case Op::sin:
      case Op::cos:
      case Op::atan: return Use::sensitive;
      case Op::floor:
      case Op::ceil:
      case Op::round_even:
      case Op::mod: return use == Use::quantised ? use : Use::sensitive;
      case Op::cast:
        if (is_float(expr.type()) || expr.type() == DataType::boolean) return use;
        if (!is_index_type(expr.type())) return Use::quantised;
        return is_float(expr.arg(0).type()) && use != Use::quantised ? Use::sensitive : use;
      default: return cancels(expr) ? Use::sensitive : use;
    }
  }

  void walk(const ir::Expr& expr, Use use) {
    if (!expr.has_load() && !expr.uses(ir::Variable::result)) return;
    if (!walked_.at(static_cast<size_t>(use)).insert(expr).second) return;
    if (expr.op() == ir::Op::variable) {
      is_result_sensitive_ = is_result_sensitive_ || use == Use::sensitive;
      return;
    }
    if (expr.op() == ir::Op::load && use == Use::sensitive) is_sensitive_[expr.id()] = true;
    const Use below = use_of_operands(expr, use);
    for (const ir::Expr& arg : expr.args()) walk(arg, below);
  }

  const ir::Graph& graph_;
  Provenances provenances_;
  std::vector<bool> is_sensitive_;
  std::vector<bool> keeps_float32_;

  ir::NodeId node_ = -1;
  std::array<std::unordered_set<ir::Expr>, 3> walked_;  ///< By Use.
  bool is_result_sensitive_ = false;
};

}  // namespace

std::vector<bool> mark_sensitive(ir::Graph& graph, const std::set<std::string>& named_nodes) {
  SensitivityFinder finder(graph);
  const auto is_named = [&](const std::string& name) { return named_nodes.contains(name); };
  for (auto id = static_cast<ir::NodeId>(graph.nodes.size()); id-- > 0;) {
    ir::Node& node = graph.nodes[id];
    node.needs_float32 = finder.examine(id, std::ranges::any_of(node.names, is_named));
  }
  return std::move(finder).values();
}

}  // namespace nnpass::passes
