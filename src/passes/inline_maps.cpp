#include <algorithm>

#include "base/integers.h"
#include "ir/editor.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "passes/passes.h"

namespace nnpass::passes {
namespace {

int64_t most_elements(const ir::Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : largest_sizes(shape)) count = saturating_mul(count, extent);
  return count;
}

bool computes_formulas(const ir::Editor& editor, ir::NodeId id) {
  const ir::Node& node = editor.node(id);
  return (node.as<ir::Map>() != nullptr || node.as<ir::Reduce>() != nullptr) &&
         editor.inputs(id).size() < ir::kMostBuffers;
}

/// The reader with the formula in place of its loads of `source`'s value, if that stays within the limits.
std::optional<ir::Node> with_formula(const ir::Node& reader, const ir::Node& source,
                                     const ir::Operand& formula) {
  ir::Node node = {reader.core, reader.domain, reader.stores};
  for_each_expr(node, [&](ir::Expr& expr, const ir::Shape&) {
    expr = replace_loads(expr, [&](const ir::Expr& load) {
      return load.id() == source.stores[0].value ? ir::read_through(load, formula) : load;
    });
  });
  return ir::is_within_limits(node) ? std::optional(std::move(node)) : std::nullopt;
}

/// Whether the node evaluates no more loads of the value than one in `share` of the value's elements.
bool reads_at_most_once(const ir::Graph& graph, const ir::Node& node, ir::ValueId value, int64_t share = 1) {
  int64_t reads = 0;
  for_each_expr(node, [&](const ir::Expr& expr, const ir::Shape& space) {
    for (const ir::Expr& load : loads_in(expr)) {
      if (load.id() != value) continue;
      int64_t times = most_elements(space);
      if (load.uses(ir::Variable::local)) {
        visit(load, [&](const ir::Expr& part) {
          if (part.is_variable(ir::Variable::local))
            times = saturating_mul(times, saturating_add(part.bounds().max, 1));
        });
      }
      reads = saturating_add(reads, times);
    }
  });
  return reads <= most_elements(graph.values[value].shape) / share;
}

/// Whether computing it again costs less than storing it: a little arithmetic on one tensor of its own size.
bool is_light(const ir::Graph& graph, const ir::Operand& formula) {
  constexpr int kMostOperations = 3;
  int operations = 0;
  int large_loads = 0;
  visit(formula.element, [&](const ir::Expr& part) {
    if (part.op() == ir::Op::load) {
      large_loads += most_elements(graph.values[part.id()].shape) >= most_elements(formula.shape) ? 1 : 0;
    } else if (part.has_load()) {
      const bool is_slow = part.op() >= ir::Op::sqrt || part.op() == ir::Op::pow || part.op() == ir::Op::mod;
      operations += is_slow ? kMostOperations + 1 : 1;
    }
  });
  return operations <= kMostOperations && large_loads <= 1;
}

/// A pool after a Conv stays by itself, where a kernel can find it and pool on the way out.
bool pools_a_conv(const ir::Editor& editor, ir::NodeId id, const ir::Operand& formula) {
  if (editor.inputs(id).size() != 1 || !is_float(editor.graph().values[editor.inputs(id)[0]].type))
    return false;
  const ir::NodeId source = editor.writer(editor.inputs(id)[0]);
  return source >= 0 && editor.node(source).as<ir::Conv>() != nullptr &&
         formula.element.op() == ir::Op::max && loads_in(formula.element).size() > 1;
}

/// Whether it is one number that the run computes times constants, as the scale of a quantised sum is.
bool is_product_of_scales(const ir::Graph& graph, const ir::Operand& formula) {
  const auto is_scale = [&](const ir::Expr& factor) {
    return factor.op() == ir::Op::constant ||
           (ir::as_view(factor) && (factor.axes_used() == 0 || graph.is_constant(factor)));
  };
  return formula.element.op() == ir::Op::mul && std::ranges::all_of(formula.element.args(), is_scale);
}

bool reads_only_in_stores(const ir::Node& node, ir::ValueId value) {
  const bool is_product = node.as<ir::Conv>() != nullptr || node.as<ir::MatMul>() != nullptr;
  return is_product && std::ranges::count(inputs_of(ir::Node{node.core, node.domain}), value) == 0;
}

/// Whether the part is the whole of a computed tensor, which the plan can have written in place.
bool could_lie_in_place(const ir::Editor& editor, const ir::Operand& part) {
  const auto value = editor.graph().whole_value(part);
  return value && editor.writer(*value) >= 0;
}

/// Moves the source's formula into its only reader, if that repeats no work.
void inline_into(ir::Editor& editor, ir::NodeId reader, ir::NodeId source, const ir::Operand& formula) {
  const ir::ValueId value = editor.node(source).stores[0].value;
  if (editor.is_output(value) || editor.readers(value).size() != 1 ||
      editor.inputs(reader).size() >= ir::kMostBuffers ||
      !reads_at_most_once(editor.graph(), editor.node(reader), value)) {
    return;
  }
  auto node = with_formula(editor.node(reader), editor.node(source), formula);
  if (!node) return;
  editor.merge(reader, std::move(*node), source);
  editor.remove(source);
}

}  // namespace

// These passes go last first: by the time that a Map's turn comes, its readers have become as few as they
// can.

void inline_views(ir::Graph& graph) {
  ir::Editor editor(graph);
  for (ir::NodeId id = editor.node_count(); id-- > 0;) {
    const auto formula = ir::as_formula(graph, editor.node(id));
    if (!formula || !(ir::as_view(formula->element) || formula->element.op() == ir::Op::constant)) continue;
    const ir::ValueId value = editor.node(id).stores[0].value;
    const std::set<ir::NodeId> readers = editor.readers(value);
    for (const ir::NodeId reader : readers) {
      if (!computes_formulas(editor, reader)) continue;
      if (auto node = with_formula(editor.node(reader), editor.node(id), *formula))
        editor.merge(reader, std::move(*node), id);
    }
    editor.remove_if_unread(value);
  }
  editor.finish();
}

void inline_maps(ir::Graph& graph) {
  constexpr size_t kMostCopies = 3;
  ir::Editor editor(graph);
  for (ir::NodeId id = editor.node_count(); id-- > 0;) {
    const auto formula = ir::as_formula(graph, editor.node(id));
    if (!formula || pools_a_conv(editor, id, *formula)) continue;
    const ir::ValueId value = editor.node(id).stores[0].value;
    const std::set<ir::NodeId> readers = editor.readers(value);
    if (editor.is_output(value) || readers.size() > kMostCopies) continue;
    const bool is_scale = is_product_of_scales(graph, *formula);
    if (readers.size() > 1 && !is_scale && !is_light(graph, *formula)) continue;

    std::vector<std::pair<ir::NodeId, ir::Node>> fused;
    for (const ir::NodeId reader : readers) {
      const bool takes_it = computes_formulas(editor, reader)
                                ? is_scale || reads_at_most_once(graph, editor.node(reader), value)
                                : is_scale && reads_only_in_stores(editor.node(reader), value);
      if (!takes_it) break;
      if (auto node = with_formula(editor.node(reader), editor.node(id), *formula))
        fused.emplace_back(reader, std::move(*node));
    }
    if (fused.size() != readers.size()) continue;
    for (auto& [reader, node] : fused) editor.merge(reader, std::move(node), id);
    editor.remove(id);
  }
  editor.finish();
}

void inline_concats(ir::Graph& graph) {
  constexpr size_t kMostParts = 4;
  ir::Editor editor(graph);
  for (ir::NodeId id = editor.node_count(); id-- > 0;) {
    const ir::Node& node = editor.node(id);
    const auto* concat = node.as<ir::Concat>();
    if (concat == nullptr || concat->parts.size() > 2 * kMostParts || !ir::stores_plainly(graph, node))
      continue;
    const ir::ValueId value = node.stores[0].value;
    const auto lies_in_place = [&](const ir::Operand& part) { return could_lie_in_place(editor, part); };
    if (editor.is_output(value) || editor.readers(value).size() != 1 ||
        std::ranges::all_of(concat->parts, lies_in_place))
      continue;
    const ir::NodeId reader = *editor.readers(value).begin();
    if (editor.node(reader).as<ir::Map>() == nullptr && editor.node(reader).as<ir::Concat>() == nullptr)
      continue;
    // A choice among many parts is worth making only for a reader that skips most elements.
    const int64_t share = concat->parts.size() > kMostParts ? kMostParts : 1;
    if (!reads_at_most_once(graph, editor.node(reader), value, share)) continue;

    for (const ir::ValueId input : std::vector(editor.inputs(id))) {
      const ir::NodeId source = editor.writer(input);
      const auto formula = source < 0 ? std::nullopt : ir::as_formula(graph, editor.node(source));
      if (formula && is_light(graph, *formula)) inline_into(editor, id, source, *formula);
    }
    if (const auto formula = ir::as_formula(graph, definition_of(node)))
      inline_into(editor, reader, id, *formula);
  }
  editor.finish();
}

}  // namespace nnpass::passes
