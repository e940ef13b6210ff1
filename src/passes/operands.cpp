#include <algorithm>

#include "base/integers.h"
#include "ir/editor.h"
#include "ir/index_algebra.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace nnpass::passes {
namespace {

constexpr size_t kMostSources = 8;

/// A box in the spatial dimensions.
struct Window {
  ir::Index first;
  ir::Index end;
};

/// Narrows the window to where the condition holds. False if that is no box.
bool narrow_to(const ir::Expr& condition, const ir::Index& at, Window& window) {
  if (condition.op() == ir::Op::bit_and) {
    return narrow_to(condition.arg(0), at, window) && narrow_to(condition.arg(1), at, window);
  }
  if (condition.op() != ir::Op::le && condition.op() != ir::Op::lt) return false;
  if (condition.arg(0).type() != DataType::index) return false;
  const ir::Expr slack = condition.arg(1) - condition.arg(0) - (condition.op() == ir::Op::lt ? 1 : 0);
  for (size_t i = 2; i < at.size(); ++i) {
    if (at[i].is(0)) continue;
    if (const ir::Expr first = at[i] - slack; first.axes_used() == 0) {
      window.first[i] = max(window.first[i], first);
      return true;
    }
    if (const ir::Expr last = slack + at[i]; last.axes_used() == 0) {
      window.end[i] = min(window.end[i], last + 1);
      return true;
    }
  }
  return false;
}

/// Turns the zeros around the Conv's one source into its own padding.
bool take_padding(const ir::Graph& graph, ir::Conv& conv, const ir::Expr& padded) {
  ir::Operand& source = conv.sources[0];
  Window window = {ir::Index(source.shape.size(), 0), source.shape};
  if (!narrow_to(condition_of(padded), axes(source.shape), window)) return false;
  ir::Shape shape;
  ir::Index shifted;
  for (size_t i = 0; i < source.shape.size(); ++i) {
    shape.push_back(window.end[i] - window.first[i]);
    if (i >= 2 && !provably_nonnegative(shape[i] - 1)) return false;
    shifted.push_back(axis(static_cast<int>(i), shape[i]) + window.first[i]);
  }
  source.shape = shape;
  source.element = graph.load(padded.id(), substitute(index_of(padded), ir::Variable::axis, shifted));
  for (size_t i = 2; i < shape.size(); ++i)
    conv.pads_before[i - 2] = conv.pads_before[i - 2] + window.first[i];
  return true;
}

std::vector<ir::Operand*> operands_in(ir::Node& node) {
  std::vector<ir::Operand*> operands;
  if (auto* conv = std::get_if<ir::Conv>(&node.core)) {
    for (ir::Operand& source : conv->sources) operands.push_back(&source);
    operands.push_back(&conv->weights);
  } else if (auto* product = std::get_if<ir::MatMul>(&node.core)) {
    operands = {&product->a, &product->b};
  } else if (auto* concat = std::get_if<ir::Concat>(&node.core)) {
    for (ir::Operand& part : concat->parts) operands.push_back(&part);
  } else if (auto* routine = std::get_if<ir::Routine>(&node.core)) {
    for (ir::Operand& input : routine->inputs) operands.push_back(&input);
  }
  return operands;
}

/// What the operand reads, if it is one load of a value that a view wrote.
std::optional<ir::Expr> through_view(const ir::Editor& editor, const ir::Operand& operand, bool may_round) {
  if (operand.element.op() != ir::Op::load || editor.writer(operand.element.id()) < 0) return std::nullopt;
  const auto formula = ir::as_formula(editor.graph(), editor.node(editor.writer(operand.element.id())));
  if (!formula || !ir::as_view(formula->element)) return std::nullopt;
  const ir::Expr element = ir::read_through(operand.element, *formula);
  if (element.op() == ir::Op::load) return element;
  // A cast to the operand's type is what the operand allows anyway.
  const auto load = ir::as_view(element);
  return may_round && load && cast(operand.type, *load) == element ? load : std::nullopt;
}

void inline_views_into(ir::Editor& editor, ir::NodeId id) {
  if (editor.node(id).as<ir::Map>() != nullptr || editor.node(id).as<ir::Reduce>() != nullptr) return;
  ir::Node node = editor.node(id);
  auto* conv = std::get_if<ir::Conv>(&node.core);
  const bool is_concat = node.as<ir::Concat>() != nullptr;
  std::vector<ir::ValueId> bypassed;
  for (ir::Operand* operand : operands_in(node)) {
    const auto load = through_view(editor, *operand, !is_concat && node.as<ir::Routine>() == nullptr);
    if (!load) continue;
    const ir::ValueId view = operand->element.id();
    const bool is_only_source =
        conv != nullptr && conv->sources.size() == 1 && operand == conv->sources.data();
    if (is_concat || condition_of(*load).is(1)) {
      operand->element = *load;
    } else if (!is_only_source || !take_padding(editor.graph(), *conv, *load)) {
      continue;
    }
    ir::add_names(node, editor.node(editor.writer(view)).names);
    bypassed.push_back(view);
  }
  if (bypassed.empty()) return;
  editor.replace(id, std::move(node));
  for (const ir::ValueId view : bypassed) editor.remove_if_unread(view);
}

/// A MatMul reads through a view that is scaled by a constant, and scales its sums instead. PyTorch's
/// exporter scales an attention's keys, which would copy all of their cache.
void move_scales_to_sums(ir::Editor& editor, ir::NodeId id) {
  if (editor.node(id).as<ir::MatMul>() == nullptr) return;
  for (size_t side = 0; side < 2; ++side) {
    ir::Node node = editor.node(id);
    ir::Operand& operand = *operands_in(node)[side];
    const ir::Expr load = operand.element;
    if (load.op() != ir::Op::load || editor.writer(load.id()) < 0) continue;
    const auto formula = ir::as_formula(editor.graph(), editor.node(editor.writer(load.id())));
    if (!formula || formula->element.op() != ir::Op::mul) continue;
    operand.element = ir::read_through(load, {formula->type, formula->shape, formula->element.arg(0)});
    const ir::Expr factor = formula->element.arg(1);
    // Any other factor may be there to keep the sums in range.
    const bool is_moderate = factor.as_real() && 0x1p-6 <= *factor.as_real() && *factor.as_real() <= 1;
    if (!is_moderate || ir::as_view(operand.element) != operand.element ||
        !condition_of(operand.element).is(1) ||
        editor.graph().values[operand.element.id()].type != operand.type) {
      continue;
    }
    for_each_expr(node, [&](ir::Expr& expr, const ir::Shape&) {
      expr = substitute(expr, ir::Variable::result, {ir::result(0, factor.type()) * factor});
    });
    editor.merge(id, std::move(node), editor.writer(load.id()));
    editor.remove_if_unread(load.id());
  }
}

/// The Conv with the parts of a channel Concat as its sources, if it then has no more use for the whole.
std::optional<ir::Node> with_parts(const ir::Graph& graph, ir::Node node, const ir::Node& concat) {
  auto* conv = std::get_if<ir::Conv>(&node.core);
  if (conv == nullptr || conv->groups != 1) return std::nullopt;
  const ir::Operand whole = graph.operand(concat.stores[0].value);
  std::vector<ir::Operand> sources;
  for (const ir::Operand& source : conv->sources) {
    const bool is_whole = source.shape == whole.shape && source.element == whole.element;
    for (const ir::Operand& part : is_whole ? concat.as<ir::Concat>()->parts : std::vector{source}) {
      if (!part.shape[1].is(0)) sources.push_back({source.type, part.shape, part.element});
    }
  }
  if (sources.empty() || sources.size() > kMostSources) return std::nullopt;
  conv->sources = std::move(sources);
  if (std::ranges::count(inputs_of(node), whole.element.id()) != 0 || !ir::is_within_limits(node))
    return std::nullopt;
  return node;
}

/// Tensor cores read each source in whole vectors of channels, so many narrow ones are better joined first.
bool would_be_mostly_padding(const ir::Concat& concat) {
  constexpr int64_t kVector = 8;
  int64_t channels = 0;
  int64_t vectors = 0;
  for (const ir::Operand& part : concat.parts) {
    channels += part.shape[1].bounds().max;
    vectors += ceil_div(part.shape[1].bounds().max, kVector);
  }
  return channels > 2 * kVector && 2 * vectors >= 3 * ceil_div(channels, kVector) + 1;
}

void dissolve_into_convs(ir::Editor& editor, ir::NodeId id) {
  const ir::Node& node = editor.node(id);
  const auto* concat = node.as<ir::Concat>();
  if (concat == nullptr || concat->axis != 1 || concat->parts.size() > kMostSources) return;
  if (!ir::stores_plainly(editor.graph(), node) || !node.stores[0].element.is_variable(ir::Variable::result))
    return;
  const ir::ValueId whole = node.stores[0].value;
  const bool parts_are_views = std::ranges::all_of(concat->parts, [](const ir::Operand& part) {
    return part.shape[1].as_int() && part.element.op() == ir::Op::load && condition_of(part.element).is(1);
  });
  if (editor.is_output(whole) || !parts_are_views || would_be_mostly_padding(*concat)) return;

  std::vector<std::pair<ir::NodeId, ir::Node>> convs;
  for (const ir::NodeId reader : editor.readers(whole)) {
    if (editor.node(reader).as<ir::Conv>() == nullptr) return;
    auto conv = with_parts(editor.graph(), editor.node(reader), node);
    if (!conv) return;
    convs.emplace_back(reader, std::move(*conv));
  }
  for (auto& [reader, conv] : convs) editor.merge(reader, std::move(conv), id);
  editor.remove(id);
}

}  // namespace

void inline_into_operands(ir::Graph& graph) {
  ir::Editor editor(graph);
  for (ir::NodeId id = 0; id < editor.node_count(); ++id) {
    inline_views_into(editor, id);
    move_scales_to_sums(editor, id);
  }
  for (ir::NodeId id = editor.node_count(); id-- > 0;) dissolve_into_convs(editor, id);
  editor.finish();
}

}  // namespace nnpass::passes
