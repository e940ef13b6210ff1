#include "compile/planner.h"

#include <algorithm>

#include "base/error.h"
#include "compile/compile.h"
#include "compile/extensions.h"
#include "interpreter/interpreter.h"
#include "ir/rewrite.h"

namespace nnpass::compile {
namespace {

/// Those of the named nodes that work on the model's inputs. The others are gone, or compute sizes.
std::vector<ir::NodeId> nodes_on_data(const ir::Graph& graph, const std::set<std::string>& names) {
  std::vector<bool> is_data(graph.values.size());
  for (const ir::Port& input : graph.inputs) is_data[input.value] = true;
  std::vector<ir::NodeId> found;
  for (ir::NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const ir::Node& node = graph.nodes[id];
    const bool is_opaque = node.as<ir::Opaque>() != nullptr;
    if (!is_opaque &&
        std::ranges::none_of(inputs_of(node), [&](ir::ValueId value) { return is_data[value]; }))
      continue;
    for (const ir::Store& store : node.stores) is_data[store.value] = true;
    const auto is_named = [&](const std::string& name) { return names.contains(name); };
    if (!is_opaque && std::ranges::any_of(node.names, is_named)) found.push_back(id);
  }
  return found;
}

/// Tells of the contests that the built-in kernels won, in plans that were then given up.
void add_history(plan::Program& program, const plan::Released& released) {
  for (const auto& [node, candidates] : released.candidates) {
    const auto computes_it = [&name = node](const plan::Step& step) {
      return std::ranges::count(step.nodes, name) != 0;
    };
    const auto last = std::find_if(program.steps.rbegin(), program.steps.rend(), computes_it);
    if (last != program.steps.rend())
      last->candidates.insert(last->candidates.begin(), candidates.begin(), candidates.end());
  }
  for (const std::string& note : released.notes) {
    if (std::ranges::count(program.notes, note) == 0) program.notes.push_back(note);
  }
}

void note_misplaced_pins(plan::Program& program, const plan::Options& options,
                         std::span<const plan::Kernel> kernels) {
  for (const auto& [node, schedule] : options.node_schedules) {
    const auto kernel = std::ranges::find(kernels, schedule.pin, &plan::Kernel::name);
    if (kernel == kernels.end() || kernel->op.empty()) continue;
    const auto was_asked = [&name = node, &kernel](const plan::Step& step) {
      return std::ranges::count(step.nodes, name) != 0 &&
             std::ranges::count(step.candidates, kernel->name, &plan::Candidate::kernel) != 0;
    };
    if (std::ranges::any_of(program.steps, was_asked)) continue;
    program.notes.push_back(fmt::format("kernel {} is passed over for node {}: it is for {}",
                                        quote(kernel->name), quote(node), quote(kernel->op)));
  }
}

}  // namespace

Planner::Planner(const ops::Model& model, const Options& options, const Target& target,
                 std::span<const plan::Kernel> built_in)
    : Planner([&](const ops::Extension* extension) { return lower(model, options, extension); }, options,
              target, built_in) {}

Planner::Planner(ir::Graph graph, const Options& options, const Target& target,
                 std::span<const plan::Kernel> built_in)
    : options_(options),
      target_(options.profile.applied_to(target)),
      kernels_(built_in.begin(), built_in.end()) {
  optimize_graph(graph, options, target_);
  graphs_[{}].graph = std::move(graph);
}

Planner::Planner(Lower lower, const Options& options, const Target& target,
                 std::span<const plan::Kernel> built_in)
    : lower_(std::move(lower)),
      options_(options),
      target_(options.profile.applied_to(target)),
      kernels_(built_in.begin(), built_in.end()) {
  if (options.extensions == nullptr) return;
  for (const CustomKernel& custom : options.extensions->kernels) {
    if (custom.api == target.api) kernels_.push_back(custom.kernel);
  }
  find_rivals();
}

void Planner::find_rivals() {
  const Claims none(*options_.extensions, target_.api);
  ir::Graph graph = lower_(&none);
  if (none.contested().empty()) return;
  // A node's rival is the first kernel to accept it by itself, and not one that it might be fused into.
  Options apart = options_;
  apart.optimize.fusion = apart.optimize.common_subexpressions = apart.plan.chains = apart.plan.strict =
      false;
  apart.plan.tuning.clear();
  optimize_graph(graph, apart, target_);
  rivals_ = plan::best_kernels(graph, nodes_on_data(graph, none.contested()),
                               {apart.plan, target_, kernels_, options_.precision != Precision::f32});
}

Planner::Optimised& Planner::optimised_with(const Rivals& rivals) {
  const std::lock_guard lock(mutex_);
  if (const auto found = graphs_.find(rivals); found != graphs_.end()) return found->second;
  std::optional<Claims> claims;
  if (options_.extensions != nullptr) claims.emplace(*options_.extensions, target_.api, rivals);
  ir::Graph graph = lower_(claims ? &*claims : nullptr);
  optimize_graph(graph, options_, target_);
  return graphs_[rivals] = {std::move(graph)};
}

Bytes Planner::pack(Optimised& original, const ir::Graph& graph, const ir::Operand& operand,
                    Weights weights) {
  // The values that one plan adds may be others in the next.
  const auto is_added = [&](const ir::Expr& load) { return load.id() >= std::ssize(original.graph.values); };
  if (std::ranges::any_of(loads_in(operand.element), is_added)) return interpreter::fold(graph, operand);

  std::unique_lock lock(mutex_);
  for (auto [entry, end] = original.packed.equal_range(operand.element); entry != end; ++entry) {
    if (entry->second.first == operand) return entry->second.second;
  }
  lock.unlock();
  Bytes content = interpreter::fold(graph, operand);
  lock.lock();
  if (weights == Weights::remember) original.packed.emplace(operand.element, std::pair(operand, content));
  return content;
}

Planner::Plan Planner::plan(const plan::Options& choices, plan::Failures failures, Weights weights,
                            const Accept& accept) {
  plan::Request request = {choices, target_, kernels_, options_.precision != Precision::f32, failures};
  Rivals rivals = rivals_;
  plan::Released history;
  for (;;) {
    Optimised& optimised = optimised_with(rivals);
    request.pack = [&](const ir::Graph& graph, const ir::Operand& operand) {
      return pack_ ? pack_(graph, operand) : pack(optimised, graph, operand, weights);
    };
    Plan plan = {.graph = &optimised.graph, .failures = failures};
    const std::pair before(request.failures.size(), rivals.size());
    try {
      plan.program = plan::make_program(optimised.graph, request);
      add_history(plan.program, history);
      note_misplaced_pins(plan.program, choices, kernels_);
      if (accept) accept(plan);
      return plan;
    } catch (const runtime::StepError& error) {
      // That is not the kernel's fault, and the choice of kernels must not depend on it.
      if (error.fault() == Fault::out_of_memory) throw;
      const plan::Step& step = plan.program.steps.at(error.step());
      failures[{step.problem, step.kernel}] = request.failures[{step.problem, step.kernel}] = error.what();
    } catch (plan::KernelsFailed& failed) {
      request.failures.merge(failed.failures);
    } catch (plan::Released& released) {
      for (const auto& [node, candidates] : released.candidates) rivals.erase(node);
      history.candidates.merge(released.candidates);
      history.notes.merge(released.notes);
    }
    NNPASS_ASSERT(before != std::pair(request.failures.size(), rivals.size()));
  }
}

}  // namespace nnpass::compile
