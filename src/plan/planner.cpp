#include "plan/planner.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/progress.h"
#include "plan/branches.h"
#include "plan/chooser.h"
#include "plan/concat.h"
#include "plan/in_place.h"
#include "plan/layouts.h"
#include "plan/memory.h"
#include "plan/ports.h"
#include "plan/prefetch.h"
#include "plan/step_builder.h"
#include "plan/updates.h"

namespace nnpass::plan {
namespace {

void release_to_rivals(const ir::Graph& graph, const std::vector<Choice>& choices, const Chooser& chooser) {
  Released released;
  for (const Choice& choice : choices) {
    const auto* opaque = graph.nodes[choice.node].as<ir::Opaque>();
    if (opaque == nullptr || choice.step.kernel != opaque->op->rival) continue;
    for (Candidate& candidate : released.candidates[opaque->op->node] = choice.step.candidates) {
      candidate.problem = choice.step.problem;
    }
  }
  if (released.candidates.empty()) return;
  released.notes = chooser.notes_on_choices();
  throw Released(std::move(released));
}

}  // namespace

Program make_program(ir::Graph graph, const Request& request) {
  Progress::begin(CompilePhase::planning);
  const Options& options = request.options;
  Program program = {.target = request.target, .requirements = graph.requirements, .seed = options.seed};
  add_ports(graph, options, program);
  const ir::NodeId end_of_copies = options.updates ? split_updates(graph, program) : 0;
  program.sizes = graph.sizes;
  graph.nodes.reserve(graph.nodes.size() + StepBuilder::kSpareNodes);
  const auto nodes = static_cast<ir::NodeId>(graph.nodes.size());
  const auto values = static_cast<ir::ValueId>(graph.values.size());

  Layouts layouts(graph, program);
  Chooser chooser(graph, layouts, request);
  std::vector<Choice> choices;
  std::vector<ir::NodeId> concats;
  for (ir::NodeId id = 0; id < nodes; ++id) {
    Progress::advance(CompilePhase::planning, id, 2 * int64_t{nodes});
    if (chooser.is_covered(id) || stores_nothing(graph, graph.nodes[id])) continue;
    if (is_plain_concat(graph, graph.nodes[id])) {
      concats.push_back(id);
    } else {
      choices.push_back(chooser.choose(id));
    }
  }

  release_to_rivals(graph, choices, chooser);

  layouts.settle(options.layouts ? choices : std::span<const Choice>());
  auto replacements =
      dissolve_concats(graph, chooser.uses(), concats, choices, layouts, options.concat_in_place);

  std::vector<const Choice*> ending_at(nodes);
  for (const Choice& choice : choices) ending_at[choice.nodes().back()] = &choice;
  StepBuilder builder(graph, layouts, chooser, request, program);
  std::map<size_t, ir::NodeId> in_place_maps;
  for (ir::NodeId id = 0; id < nodes; ++id) {
    Progress::advance(CompilePhase::planning, nodes + id, 2 * int64_t{nodes});
    if (const Choice* choice = ending_at[id]) {
      const size_t step = program.steps.size();
      builder.build(*choice);
      if (choice->offer.can_work_in_place && program.steps.size() == step + 1) in_place_maps[step] = id;
    }
    if (const auto found = replacements.find(id); found != replacements.end()) {
      for (ir::Node& node : found->second) builder.add_node(std::move(node));
    }
    if (id + 1 == end_of_copies) {
      for (Step& step : program.steps) step.is_copy_for_update = true;
    }
  }

  const std::vector<int64_t> blocks = assign_buffers(graph, layouts, builder.touched(), program);
  if (options.branches) {
    const std::vector<size_t> new_indices = schedule_branches(blocks, program);
    for (const auto& [step, id] : std::exchange(in_place_maps, {})) in_place_maps[new_indices[step]] = id;
  }
  place_scratch(blocks, options.scratch_reuse, program);
  link_prefetches(program);
  find_in_place(graph, in_place_maps, program);
  for (const ir::IndexCheck& check : graph.checks) program.index_messages.push_back(check.message);
  for (auto& [value, tensor] : program.tensors) tensor.is_private = value >= values;
  program.notes = chooser.notes();
  return program;
}

std::map<std::string, std::string> best_kernels(ir::Graph& graph, std::span<const ir::NodeId> nodes,
                                                const Request& request) {
  Program program = {.target = request.target};
  add_ports(graph, request.options, program);
  const Layouts layouts(graph, program);
  Chooser chooser(graph, layouts, request);
  std::map<std::string, Candidate> best;
  for (const ir::NodeId id : nodes) {
    Candidate first = {.priority = INFINITY};
    try {
      const std::vector<Candidate> asked = chooser.choose(id).step.candidates;
      first = *std::ranges::find_if(asked, [](const Candidate& candidate) {
        return candidate.outcome == Candidate::Outcome::chosen ||
               candidate.outcome == Candidate::Outcome::outranked;
      });
    } catch (const Error& error) {
      if (error.fault() != Fault::unsupported) throw;
    }
    for (const std::string& name : graph.nodes[id].names) {
      Candidate& so_far = best.emplace(name, first).first->second;
      if (first.priority < so_far.priority) so_far = first;
    }
  }
  std::map<std::string, std::string> kernels;
  for (const auto& [name, candidate] : best) kernels[name] = candidate.kernel;
  return kernels;
}

}  // namespace nnpass::plan
