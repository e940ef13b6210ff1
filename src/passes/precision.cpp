#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "ir/rewrite.h"
#include "match/quantized_values.h"
#include "passes/magnitudes.h"
#include "passes/passes.h"

namespace nnpass::passes {
namespace {

using ir::Expr;
using ir::Op;

/// A typical magnitude that leaves the largest elements a factor of 16 below the end of float16.
constexpr double kLargestTypical = 4096;

bool exceeds_float16(double value) { return std::isfinite(value) && std::abs(value) > 65504; }

bool is_one_plus(const Expr& expr) {
  return expr.op() == Op::add && (expr.arg(0).as_real() == 1 || expr.arg(1).as_real() == 1);
}

/// Tells what could leave float16's range although the network's activations are of ordinary size.
class OverflowFinder {
 public:
  explicit OverflowFinder(const ir::Graph& graph)
      : is_large_(graph.values.size()), normalises_(graph.values.size()) {
    for (size_t id = 0; id < graph.values.size(); ++id) {
      const ir::Value& value = graph.values[id];
      if (value.constant && value.type == DataType::f32)
        is_large_[id] = std::ranges::any_of(value.constant->as<float>(), exceeds_float16);
    }
  }

  bool holds_large(ir::ValueId value) const { return is_large_[value]; }

  /// Judges a node's stores, and says whether its core reads anything large. Nodes come in their order.
  bool judge(const ir::Node& node) {
    bool reads_large = false;
    judged_.clear();
    const ir::Node core = {node.core, node.domain};
    for_each_expr(core,
                  [&](const Expr& expr, const ir::Shape&) { reads_large = reads_large || is_large(expr); });
    const auto* reduce = node.as<ir::Reduce>();
    core_reads_large_ = reads_large;
    core_accumulates_ = reduce != nullptr && std::ranges::any_of(reduce->combine, [](const Expr& combined) {
                          return combined.op() != Op::min && combined.op() != Op::max;
                        });
    for (const ir::Store& store : node.stores) {
      is_large_[store.value] = is_large(store.element);
      normalises_[store.value] = normalises(store.element);
    }
    return reads_large;
  }

 private:
  bool is_large(const Expr& expr) {
    if (!is_float(expr.type())) return false;
    if (const auto found = judged_.find(expr); found != judged_.end()) return found->second;
    const bool large = judge_afresh(expr);
    return judged_[expr] = large;
  }

  /// Whether it is the reciprocal of a Reduce's total, as of an attention's weights.
  bool normalises(const Expr& expr) {
    if (expr.op() == Op::select) return expr.arg(1).as_real() == 0 && normalises(expr.arg(2));
    if (expr.op() == Op::load) return normalises_[expr.id()];
    return expr.op() == Op::div && expr.arg(0).as_real() == 1 && core_accumulates_ &&
           expr.arg(1).is_variable(ir::Variable::result);
  }

  bool judge_afresh(const Expr& expr) {
    switch (expr.op()) {
      case Op::constant: return exceeds_float16(expr.scalar().real);
      case Op::variable:
        return expr.is_variable(ir::Variable::result) && (core_accumulates_ || core_reads_large_);
      case Op::load: return is_large_[expr.id()];
      case Op::exp:
      case Op::pow: return true;
      case Op::sqrt:
      case Op::log:
      case Op::tanh:
      case Op::erf:
      case Op::sin:
      case Op::cos:
      case Op::atan: return false;
      case Op::min: return is_large(expr.arg(0)) && is_large(expr.arg(1));
      case Op::mul:
        if (expr.arg(0) == expr.arg(1)) return true;
        if (normalises(expr.arg(1))) return false;
        if (std::abs(expr.arg(1).as_real().value_or(1)) < 1) return is_large_mean(expr.arg(0));
        break;
      case Op::div:
        // One large number over another is a normalisation, as in softmax. A sigmoid's divisor may be just 1.
        if (is_one_plus(expr.arg(1))) return is_large(expr.arg(0));
        if (is_large(expr.arg(1))) return false;
        if (!expr.arg(1).has_load()) return is_large_mean(expr.arg(0));
        break;
      default: break;
    }
    return std::ranges::any_of(expr.args(), [&](const Expr& arg) { return is_large(arg); });
  }

  bool is_large_mean(const Expr& sum) {
    return sum.is_variable(ir::Variable::result) ? core_reads_large_ : is_large(sum);
  }

  std::vector<bool> is_large_;
  std::vector<bool> normalises_;
  std::unordered_map<Expr, bool> judged_;
  bool core_reads_large_ = false;
  bool core_accumulates_ = false;
};

}  // namespace

void narrow_to_float16(ir::Graph& graph, const std::vector<bool>& keeps_float32) {
  std::vector<bool> is_fixed = keeps_float32;
  for (const ir::Port& port : graph.inputs) is_fixed[port.value] = true;
  for (const ir::Port& port : graph.outputs) is_fixed[port.value] = true;
  OverflowFinder finder(graph);
  Magnitudes magnitudes(graph);
  const auto narrow = [&](ir::ValueId id) {
    ir::Value& value = graph.values[id];
    if (value.type == DataType::f32 && !value.constant && !is_fixed[id] && !finder.holds_large(id) &&
        magnitudes.of(id) <= kLargestTypical)
      value.type = DataType::f16;
  };
  const auto narrow_operand = [&](ir::Operand& operand) {
    operand.type = DataType::f16;
    if (operand.element.op() == Op::load) narrow(operand.element.id());
  };

  for (ir::Node& node : graph.nodes) {
    const double largest_factor = magnitudes.estimate(node);
    const bool reads_large = finder.judge(node) || largest_factor > kLargestTypical;
    const std::vector<ir::Operand*> factors = match::factors_of(node);
    if (reads_large || node.needs_float32 || factors.empty() || factors[0]->type != DataType::f32) continue;
    for (ir::Operand* factor : factors) narrow_operand(*factor);
    for (const ir::Store& store : node.stores) narrow(store.value);
  }
  // Parts can be written in place only in the type of their whole.
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    auto* concat = std::get_if<ir::Concat>(&node->core);
    if (concat == nullptr || concat->parts[0].type != DataType::f32) continue;
    const auto is_narrow = [&](const ir::Operand& part) {
      return part.element.op() == Op::load && graph.values[part.element.id()].type == DataType::f16;
    };
    const ir::ValueId whole = node->stores[0].value;
    if (std::ranges::all_of(concat->parts, is_narrow)) narrow(whole);
    if (graph.values[whole].type == DataType::f16) std::ranges::for_each(concat->parts, narrow_operand);
  }
}

}  // namespace nnpass::passes
