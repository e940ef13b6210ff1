#include "plan/planner.h"

#include <algorithm>

#include "base/error.h"
#include "plan/chooser.h"
#include "plan/concat.h"
#include "plan/layouts.h"
#include "plan/memory.h"
#include "plan/ports.h"
#include "plan/step_builder.h"

namespace nnpass::plan {
namespace {

Program plan_once(ir::Graph graph, const Request& request) {
  const Options& options = request.options;
  Program program = {.target = request.target, .requirements = graph.requirements};
  add_ports(graph, options, program);
  program.sizes = graph.sizes;
  graph.nodes.reserve(graph.nodes.size() + StepBuilder::kSpareNodes);
  const auto nodes = static_cast<ir::NodeId>(graph.nodes.size());
  const auto values = static_cast<ir::ValueId>(graph.values.size());

  Layouts layouts(graph, program);
  Chooser chooser(graph, layouts, request);
  std::vector<Choice> choices;
  std::vector<ir::NodeId> concats;
  for (ir::NodeId id = 0; id < nodes; ++id) {
    if (chooser.is_covered(id) || stores_nothing(graph, graph.nodes[id])) continue;
    if (is_plain_concat(graph, graph.nodes[id])) {
      concats.push_back(id);
    } else {
      choices.push_back(chooser.choose(id));
    }
  }

  layouts.settle(options.layouts ? choices : std::span<const Choice>());
  auto replacements =
      dissolve_concats(graph, chooser.uses(), concats, choices, layouts, options.concat_in_place);

  std::vector<const Choice*> ending_at(nodes);
  for (const Choice& choice : choices) ending_at[choice.nodes().back()] = &choice;
  StepBuilder builder(graph, layouts, chooser, request, program);
  for (ir::NodeId id = 0; id < nodes; ++id) {
    if (ending_at[id] != nullptr) builder.build(*ending_at[id]);
    if (const auto found = replacements.find(id); found != replacements.end()) {
      for (ir::Node& node : found->second) builder.add_node(std::move(node));
    }
  }

  assign_memory(graph, layouts, builder.touched(), options.scratch_reuse, program);
  for (auto& [value, tensor] : program.tensors) tensor.is_private = value >= values;
  program.notes = chooser.notes();
  return program;
}

}  // namespace

Program make_program(const ir::Graph& graph, Request request) {
  for (;;) {
    try {
      return plan_once(graph, request);
    } catch (const BuildFailure& thrown) {
      // The next kernel may wish for other layouts, so all starts over.
      const bool is_new = request.failures.insert(thrown.failure).second;
      NNPASS_ASSERT(is_new);
    }
  }
}

}  // namespace nnpass::plan
