#include "compile/compile.h"

#include <utility>

#include "base/error.h"
#include "base/progress.h"
#include "compile/declared_sizes.h"
#include "compile/defaults.h"
#include "compile/draws.h"
#include "compile/edges.h"
#include "compile/extensions.h"
#include "compile/index_checks.h"
#include "compile/planner.h"
#include "frontend/io/textures.h"
#include "passes/optimize.h"
#include "plan/parts.h"
#include "plan/ports.h"
#include "target/apis.h"

namespace nnpass::compile {
namespace {

void blaming_kernels(runtime::Device& device, const std::function<void()>& load) {
  try {
    load();
  } catch (const runtime::StepError& error) {
    // A device that is lost fails this too, and then no kernel is to blame.
    if (error.fault() == Fault::device) device.allocate(1);
    throw;
  }
}

/// The ports and sizes of the whole ranges.
plan::Program outline_of(const ops::Model& model, const Options& options, const Target& target) {
  ir::Graph graph = lower(model, options);
  plan::Program outline = {.target = options.profile.applied_to(target)};
  plan::add_ports(graph, options.plan, outline);
  outline.sizes = graph.sizes;
  return outline;
}

/// Beyond the declared sizes, each part must take all that the whole does.
void require_same_sizes(const plan::Program& part, const plan::Program& whole, const Options& options) {
  const auto suits = [&](const ir::NamedSize& own, const ir::NamedSize& all) {
    const bool is_declared =
        options.sizes.contains(all.name) || options.sizes.contains(all.name.substr(0, all.name.rfind('/')));
    return own.name == all.name && (is_declared || all.range.within(own.range.min, own.range.max));
  };
  // The sizes that switch copies off come last, and are each part's own.
  const auto copies =
      std::ranges::count_if(part.outputs, [](const plan::Port& port) { return port.copy_size >= 0; });
  if (!std::ranges::equal(std::span(part.sizes).first(part.sizes.size() - copies), whole.sizes, suits)) {
    fail(Fault::unsupported,
         "a size that has parts cannot be that of a history, or of a port with layout any");
  }
}

std::shared_ptr<runtime::LoadedProgram> plan_and_load(
    Planner& planner, const Options& options, Planner::Weights packed,
    const std::shared_ptr<runtime::Device>& device,
    const std::function<void(plan::Program&)>& before_loading) {
  std::shared_ptr<runtime::LoadedProgram> loaded;
  planner.plan(options.plan, {}, packed, [&](Planner::Plan& plan) {
    Progress::begin(CompilePhase::loading);
    if (before_loading) before_loading(plan.program);
    // The weights are handed over, so that they can be freed as they are uploaded.
    std::vector<plan::Weights> weights = std::exchange(plan.program.weights, {});
    plan::Program whole = plan.program;
    whole.weights = std::move(weights);
    blaming_kernels(*device,
                    [&] { loaded = std::make_shared<runtime::LoadedProgram>(device, std::move(whole)); });
  });
  return loaded;
}

}  // namespace

ops::InputShapes named_shapes(const ops::Model& model, const Options& options) {
  ops::InputShapes shapes = options.shapes;
  if (auto unnamed = shapes.extract("")) {
    std::vector<ops::Input> inputs = model.inputs;
    std::erase_if(inputs, [&](const ops::Input& input) { return options.constants.contains(input.name); });
    require(inputs.size() == 1, "the model has {} inputs, so a shape needs a name: NAME=1x3x540x960",
            inputs.size());
    shapes[inputs[0].name] = std::move(unnamed.mapped());
  }
  return shapes;
}

ir::Graph lower(const ops::Model& model, const Options& options, const ops::Extension* extension) {
  if (extension == nullptr && options.extensions != nullptr) {
    const Claims new_operators(*options.extensions, std::nullopt);
    return lower(model, options, &new_operators);
  }
  Progress::begin(CompilePhase::lowering);
  const std::optional<ops::Model> opened = with_defaults_as_inputs(model, options);
  ir::Graph graph =
      lower_with_edges(opened ? *opened : model, named_shapes(model, options), options, extension);
  Claims::tidy(graph);
  return graph;
}

void optimize_graph(ir::Graph& graph, const Options& options, const Target& target) {
  Progress::begin(CompilePhase::optimising);
  add_index_checks(graph);
  passes::run(graph, options.optimize, options.precision, traits_of(target.api).is_host);
  if (options.optimize.fusion) io::fuse_texture_decoding(graph, options.textures);
  merge_index_checks(graph);
  add_draw(graph);
}

plan::Program for_target(ir::Graph graph, const Options& options, const Target& target,
                         std::span<const plan::Kernel> kernels) {
  return Planner(std::move(graph), options, target, kernels)
      .plan(options.plan, {}, Planner::Weights::forget)
      .program;
}

plan::Program for_target(const ops::Model& model, const Options& options, const Target& target,
                         std::span<const plan::Kernel> kernels) {
  return in_parts(model, options, target, kernels, [](const Planner&, plan::Program&) {});
}

plan::Program in_parts(const ops::Model& model, const Options& options, const Target& target,
                       std::span<const plan::Kernel> kernels,
                       const std::function<void(const Planner&, plan::Program&)>& accept) {
  const auto plan_with = [&](const Options& own) {
    Planner planner(model, own, target, kernels);
    const auto offer = [&](Planner::Plan& plan) { accept(planner, plan.program); };
    return planner.plan(own.plan, {}, Planner::Weights::remember, offer).program;
  };
  const std::vector<Options> parts = options_of_parts(options);
  if (parts.empty()) return plan_with(options);
  const plan::Program outline = outline_of(model, options, target);
  plan::PartJoiner joiner(outline);
  for (const Options& own : parts) {
    plan::Program part = plan_with(own);
    require_same_sizes(part, outline, options);
    joiner.add(std::move(part));
  }
  return joiner.finish();
}

std::shared_ptr<runtime::LoadedProgram> for_device(ir::Graph graph, const Options& options,
                                                   const std::shared_ptr<runtime::Device>& device,
                                                   std::span<const plan::Kernel> kernels,
                                                   const std::function<void(plan::Program&)>& before_loading,
                                                   const Planner::Pack& pack) {
  Planner planner(std::move(graph), options, device->target(), kernels);
  planner.pack_with(pack);
  return plan_and_load(planner, options, Planner::Weights::forget, device, before_loading);
}

std::shared_ptr<runtime::LoadedProgram> for_device(
    const ops::Model& model, const Options& options, const std::shared_ptr<runtime::Device>& device,
    std::span<const plan::Kernel> kernels, const std::function<void(plan::Program&)>& before_loading) {
  if (options_of_parts(options).empty()) {
    Planner planner(model, options, device->target(), kernels);
    return plan_and_load(planner, options, Planner::Weights::remember, device, before_loading);
  }
  // Each part's code is tried by itself, and kept so that loading the whole finds it compiled.
  std::vector<std::unique_ptr<runtime::Executable>> tried;
  plan::Program whole =
      in_parts(model, options, device->target(), kernels, [&](const Planner&, plan::Program& part) {
        Progress::begin(CompilePhase::loading);
        const auto code = std::make_shared<plan::Program>(part);
        code->weights.clear();
        blaming_kernels(*device, [&] { tried.push_back(device->load(code)); });
      });
  if (before_loading) before_loading(whole);
  return std::make_shared<runtime::LoadedProgram>(device, std::move(whole));
}

}  // namespace nnpass::compile
