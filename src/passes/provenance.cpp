#include "passes/provenance.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "match/quantized_values.h"
#include "passes/weights.h"

namespace nnpass::passes {
namespace {

using Source = Provenance::Source;
using Term = Provenance::Term;

/// Homogeneous coordinates have this many members.
constexpr int64_t kMostCoordinates = 4;
/// From this size on, float16 has fewer than 7 bits left for a fraction.
constexpr double kLargeOffset = 16;

Provenance either_of(const Provenance& a, const Provenance& b) {
  return {std::max(a.source, b.source), std::max(a.term, b.term)};
}

/// Bytes and 16-bit integers are samples or quantised values. The latter count as positions once widened.
bool can_hold_positions(DataType type) {
  return type == DataType::index || (!is_float(type) && byte_size(type) > 2);
}

bool widens_16_bits(const ir::Expr& expr) {
  return expr.op() == ir::Op::cast && is_16_bit_integer(expr.arg(0).type()) &&
         (is_float(expr.type()) || can_hold_positions(expr.type()));
}

/// The 16-bit integer in DequantizeLinear's `float(int32(integer) - zero)`.
std::optional<ir::Expr> as_16_bit_level(const ir::Expr& expr) {
  if (expr.op() != ir::Op::cast || !is_float(expr.type()) || expr.arg(0).type() != DataType::i32)
    return std::nullopt;
  const ir::Expr& widened = expr.arg(0).op() == ir::Op::sub ? expr.arg(0).arg(0) : expr.arg(0);
  return widens_16_bits(widened) ? std::optional(widened.arg(0)) : std::nullopt;
}

/// `filter` has `taps` weights for each channel.
bool is_designed(std::span<const float> filter, size_t taps) {
  int64_t channels_read = 0;
  for (size_t start = 0; start < filter.size(); start += taps)
    channels_read += largest_magnitude(filter.subspan(start, taps)) > 0 ? 1 : 0;
  const bool mixes =
      channels_read > 1 && std::ssize(filter) - std::ranges::count(filter, 0.0F) > kMostCoordinates;
  // Real and imaginary parts may alternate, and a transform may run along the channels.
  return !mixes || has_few_bits(filter) || is_piecewise_linear(filter) || is_symmetric(filter, taps) ||
         is_symmetric(filter, filter.size()) || is_wave(filter, 1) || is_wave(filter, 2) ||
         is_wave(filter, taps);
}

}  // namespace

Provenances::Provenances(const ir::Graph& graph)
    : graph_(graph),
      magnitudes_(graph),
      of_value_(graph.values.size()),
      is_input_(graph.values.size()),
      is_softmax_(graph.values.size()) {
  for (const ir::Port& port : graph.inputs) {
    is_input_[port.value] = true;
    of_value_[port.value] = can_hold_positions(graph.values[port.value].type)
                                ? Provenance{Source::position, Term::grid}
                                : Provenance{Source::input, Term::exact};
  }
  for (ir::NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ir::Store& store : graph.nodes[id].stores) {
      of_value_[store.value] = of(id, store.element);
      is_softmax_[store.value] = is_softmax(store.element);
    }
  }
}

Provenance Provenances::of(ir::NodeId node, const ir::Expr& expr) {
  if (std::exchange(current_, node) != node) of_expr_ = {};
  if (const auto found = of_expr_.find(expr); found != of_expr_.end()) return found->second;
  const Provenance provenance = afresh(node, expr);
  return of_expr_[expr] = provenance;
}

Provenance Provenances::of_load(const ir::Expr& load) {
  if (!graph_.values[load.id()].constant) return of_value_[load.id()];
  const bool is_looked_up = std::ranges::any_of(load.args(), &ir::Expr::has_load);
  // An embedding is a product with a one-hot row.
  if (is_looked_up && !can_hold_positions(load.type())) return {Source::product};
  if (is_looked_up) return {Source::position, Term::grid};
  if (!is_float(load.type()) || load.axes_used() == 0) return {};
  if (magnitudes_.of(load.id()) > kLargeOffset) return {Source::constant, Term::grid};
  return {Source::constant, std::has_single_bit(load.axes_used()) ? Term::none : Term::exact};
}

Provenance Provenances::of_parts(ir::NodeId node, const std::vector<ir::Operand>& parts) {
  Provenance all;
  for (const ir::Operand& part : parts) all = either_of(all, of(node, part.element));
  return all;
}

std::pair<Provenance, Provenance> Provenances::of_factors(ir::NodeId node) {
  // Unpacking weights takes arithmetic on indices, which does not make them positions.
  const auto of_factor = [&](const ir::Operand& factor) {
    return graph_.is_constant(factor.element) ? Provenance() : of(node, factor.element);
  };
  if (const auto* conv = graph_.nodes[node].as<ir::Conv>())
    return {of_parts(node, conv->sources), of_factor(conv->weights)};
  const ir::MatMul& product = *graph_.nodes[node].as<ir::MatMul>();
  return {of_factor(product.a), of_factor(product.b)};
}

Provenance Provenances::of_result(ir::NodeId node, int member) {
  const ir::Node& whole = graph_.nodes[node];
  if (const auto* concat = whole.as<ir::Concat>()) return of_parts(node, concat->parts);
  if (const auto* reduce = whole.as<ir::Reduce>()) {
    const Provenance element = of(node, reduce->elements[member]);
    return element.source == Source::product ? Provenance{Source::product} : element;
  }
  if (const auto* routine = whole.as<ir::Routine>()) {
    const std::vector<ir::Operand>& inputs = routine->inputs;
    if (whole.runs<ir::Scan>() != nullptr) return of_parts(node, inputs);
    if (whole.runs<ir::Scatter>() != nullptr) return of_parts(node, {inputs[0], inputs[2]});
    if (!is_float(ir::result_type(whole, member))) return {Source::position, Term::grid};
  }
  if (!has_definition(whole)) return {Source::product};
  const auto [a, b] = of_factors(node);
  if (averages_coordinates(node)) return {Source::product, Term::grid};
  const bool is_of_positions = std::max(a.source, b.source) == Source::position && !is_learned(node);
  return is_of_positions ? Provenance{Source::position, Term::grid} : Provenance{Source::product};
}

Provenance Provenances::afresh(ir::NodeId node, const ir::Expr& expr) {
  using ir::Op;
  if (expr.op() == Op::constant) return {};
  // A size is the same for all elements, as a constant is.
  if (expr.type() == DataType::index)
    return expr.axes_used() == 0 && !expr.has_load() ? Provenance()
                                                     : Provenance{Source::position, Term::grid};
  if (expr.op() == Op::load) return of_load(expr);
  if (expr.op() == Op::variable)
    return expr.is_variable(ir::Variable::result) ? of_result(node, expr.id()) : Provenance();
  if (expr.op() == Op::fold) return either_of(of(node, expr.arg(2)), of(node, expr.arg(3)));
  if (expr.op() == Op::select) {
    const Provenance chosen = either_of(of(node, expr.arg(1)), of(node, expr.arg(2)));
    return chosen.source == Source::constant ? of(node, expr.arg(0)) : chosen;
  }
  // A quantised value that gets its scale back is a feature again.
  if (const auto level = expr.op() == Op::mul ? as_16_bit_level(expr.arg(0)) : std::nullopt)
    return either_of(of(node, *level), {of(node, expr.arg(1)).source});

  Provenance all;
  for (const ir::Expr& arg : expr.args()) all = either_of(all, of(node, arg));
  if (all.source == Source::constant) return all;
  if (widens_16_bits(expr)) return {Source::position, Term::grid};
  const Provenance without_terms = {std::max(all.source, Source::input)};
  if (!is_float(expr.type()) && !can_hold_positions(expr.type())) return without_terms;
  switch (expr.op()) {
    case Op::cast:
      return is_float(expr.arg(0).type()) && !is_float(expr.type()) ? Provenance{Source::position, Term::grid}
                                                                    : all;
    case Op::mul:
    case Op::div:
      // A scale keeps a sum a sum. A weight that varies, as in an interpolation or a gate, does not.
      if (all.source == Source::position) return all;
      for (const int side : {0, 1}) {
        if (of(node, expr.arg(side)).source == Source::constant)
          return {all.source, of(node, expr.arg(1 - side)).term};
      }
      return {all.source, all.source == Source::input ? Term::exact : Term::none};
    case Op::bitcast:
    case Op::bit_and:
    case Op::bit_xor:
    case Op::shift_right:
    case Op::tanh:
    case Op::erf:
    case Op::sin:
    case Op::cos:
    case Op::atan: return without_terms;
    case Op::exp:
    case Op::log:
    case Op::sqrt:
    case Op::pow: return all.source == Source::position ? all : without_terms;
    default: return all;
  }
}

bool Provenances::multiplies_positions(ir::NodeId node) {
  const auto [a, b] = of_factors(node);
  return a.source == Source::position || b.source == Source::position || averages_coordinates(node);
}

/// Its weights, before or after they are divided by their sum.
bool Provenances::is_softmax(const ir::Expr& expr) const {
  using ir::Op;
  // Only one operand is followed, since a graph of shared operands has too many paths.
  const auto is_plainly = [&](const ir::Expr& arg) {
    return arg.op() == Op::exp || (arg.op() == Op::load && is_softmax_[arg.id()]);
  };
  switch (expr.op()) {
    case Op::cast:
    case Op::div: return is_softmax(expr.arg(0));
    case Op::mul: return is_plainly(expr.arg(1)) || is_softmax(expr.arg(0));
    case Op::select: return is_softmax(expr.arg(expr.arg(1).op() == Op::constant ? 2 : 1));
    default: return is_plainly(expr);
  }
}

bool Provenances::averages_coordinates(ir::NodeId node) const {
  const auto* product = graph_.nodes[node].as<ir::MatMul>();
  if (product == nullptr) return false;
  const ir::Expr& rows = product->a.shape[product->a.shape.size() - 2];
  return (is_softmax(product->a.element) && product->b.shape.back().bounds().max <= kMostCoordinates) ||
         (is_softmax(product->b.element) && rows.bounds().max <= kMostCoordinates);
}

bool Provenances::are_trained(const ir::Operand& weights, int output_axis, int batch_axes) const {
  if (match::holds_quantized_values(weights.element) || weights.element.type() != DataType::f32) return true;
  const int64_t outputs = weights.shape[output_axis].bounds().max;
  // Weights that the application binds cannot be looked at. A matrix of a few columns may well be points.
  if (weights.element.op() == ir::Op::load && is_input_[weights.element.id()])
    return output_axis == 0 || outputs > kMostCoordinates;
  const ir::Shape filters(weights.shape.begin() + batch_axes, weights.shape.end());
  if (!graph_.is_constant(weights.element) || !fixed_sizes(filters)) return false;
  const int64_t taps = element_count(ir::Shape(filters.begin() + 2, filters.end())).bounds().max;
  // A trained layer may have a few dead or odd filters, so several vote. One of zeros says nothing.
  constexpr int64_t kMostSampled = 15;
  const int64_t sampled = std::min(outputs, kMostSampled);
  int64_t designed = 0;
  int64_t trained = 0;
  for (int64_t i = 0; i < sampled; ++i) {
    const Bytes filter = filter_of(graph_, weights, output_axis, i * outputs / sampled, batch_axes);
    if (largest_magnitude(filter.as<float>()) == 0) continue;
    ++(is_designed(filter.as<float>(), taps) ? designed : trained);
  }
  return designed == 0 || trained > designed;
}

bool Provenances::is_learned(ir::NodeId node) const {
  if (const auto* conv = graph_.nodes[node].as<ir::Conv>()) {
    const ir::Shape filter(conv->weights.shape.begin() + 1, conv->weights.shape.end());
    return !filter[0].is(1) && element_count(filter).bounds().max > kMostCoordinates &&
           are_trained(conv->weights, 0, 0);
  }
  const ir::MatMul& product = *graph_.nodes[node].as<ir::MatMul>();
  const int rows = static_cast<int>(product.a.shape.size()) - 2;
  if (product.a.shape.back().bounds().max <= kMostCoordinates) return false;
  if (is_softmax(product.a.element) || is_softmax(product.b.element)) return false;
  if (graph_.is_constant(product.a.element)) return are_trained(product.a, rows, rows);
  return are_trained(product.b, rows + 1, rows);
}

}  // namespace nnpass::passes
