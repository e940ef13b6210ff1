#include "plan/updates.h"

#include <algorithm>
#include <set>

#include "ir/editor.h"
#include "ir/rewrite.h"
#include "match/update.h"

namespace nnpass::plan {
namespace {

/// Whether the two could ever be bound to one tensor. If not, a Concat is better left whole.
bool may_share_strides(const Port& input, const Port& output) {
  if (input.takes_any_strides || output.takes_any_strides) return true;
  const size_t extra = input.shape.size() - output.shape.size();
  for (size_t i = 0; i < output.shape.size(); ++i) {
    if (!output.shape[i].is(1) && input.layout.axes[i + extra] != output.layout.axes[i]) return false;
  }
  return true;
}

/// The update reads each new element once, so it can compute what was stored for it alone, such as a rotated
/// key.
void absorb_formulas(ir::Editor& editor, ir::NodeId id, const std::set<ir::NodeId>& kept) {
  for (const ir::ValueId value : std::vector(editor.inputs(id))) {
    const ir::NodeId source = editor.writer(value);
    if (source < 0 || kept.contains(source) || editor.is_output(value) || editor.readers(value).size() != 1)
      continue;
    const auto formula = ir::as_formula(editor.graph(), editor.node(source));
    ir::Node node = editor.node(id);
    if (!formula || formula->shape != node.domain) continue;
    ir::Expr& element = node.stores[0].element;
    element = replace_loads(element, [&](const ir::Expr& load) {
      return load.id() == value ? ir::read_through(load, *formula) : load;
    });
    if (!ir::is_within_limits(node) || std::ranges::count(inputs_of(node), value) != 0) continue;
    editor.merge(id, std::move(node), source);
    editor.remove(source);
  }
}

/// Adds the nodes that `values` come from. False if they are more than the few that find a length, such as
/// the sum of a mask, since they run before the copies and outside any graph of the device.
bool add_sources(const ir::Editor& editor, const std::vector<ir::ValueId>& values,
                 std::set<ir::NodeId>& sources) {
  constexpr size_t kMostSources = 8;
  return std::ranges::all_of(values, [&](ir::ValueId value) {
    const ir::NodeId writer = editor.writer(value);
    if (writer < 0 || !sources.insert(writer).second) return true;
    return sources.size() <= kMostSources && !editor.is_output(value) &&
           add_sources(editor, editor.inputs(writer), sources);
  });
}

}  // namespace

ir::NodeId split_updates(ir::Graph& graph, Program& with_ports) {
  std::vector<ir::Node> copies;
  std::set<ir::NodeId> sources;
  ir::Editor editor(graph);
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    Port& output = with_ports.outputs[i];
    const ir::ValueId value = graph.outputs[i].value;
    const ir::NodeId writer = editor.writer(value);
    auto found = writer < 0 ? std::nullopt : match::as_replacement(graph, editor.node(writer));
    if (!found || output.texture != nullptr || editor.readers(found->old_value).size() != 1) continue;
    const auto number =
        std::ranges::find(graph.inputs, found->old_value, &ir::Port::value) - graph.inputs.begin();
    if (number == std::ssize(graph.inputs) || with_ports.inputs[number].texture != nullptr) continue;
    const bool appends = editor.node(writer).as<ir::Concat>() != nullptr;
    if (appends && !may_share_strides(with_ports.inputs[number], output)) continue;
    std::set<ir::NodeId> more = sources;
    if (!add_sources(editor, inputs_of(ir::Node{ir::Map(), {}, {{value, {}, found->rest.element}}}), more))
      continue;
    sources = std::move(more);

    const ir::Expr is_apart = graph.add_size(output.name + ".copied", {0, 1});
    output.updated_input = static_cast<int>(number);
    output.copy_size = is_apart.id();
    ir::Shape domain = found->rest.shape;
    domain[0] = domain[0] * select(found->keeps_old_value, is_apart, 1);
    const ir::Index at = axes(domain);
    copies.push_back({ir::Map(), domain, {{value, at, found->rest.at(at)}}, {"copy to " + output.name}});
    editor.replace(writer, std::move(found->update));
    absorb_formulas(editor, writer, sources);
  }
  std::vector<ir::Node> first;
  for (const ir::NodeId id : sources) {
    first.push_back(editor.node(id));
    editor.remove(id);
  }
  editor.finish();
  first.insert(first.end(), copies.begin(), copies.end());
  graph.nodes.insert(graph.nodes.begin(), first.begin(), first.end());
  return static_cast<ir::NodeId>(first.size());
}

}  // namespace nnpass::plan
