#include "compile/compile.h"

#include <utility>

#include "base/error.h"
#include "base/progress.h"
#include "compile/defaults.h"
#include "compile/draws.h"
#include "compile/edges.h"
#include "compile/extensions.h"
#include "compile/index_checks.h"
#include "compile/planner.h"
#include "frontend/io/textures.h"
#include "passes/optimize.h"
#include "target/apis.h"

namespace nnpass::compile {
namespace {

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
    try {
      loaded = std::make_shared<runtime::LoadedProgram>(device, std::move(whole));
    } catch (const runtime::StepError& error) {
      // A device that is lost fails this too, and then no kernel is to blame.
      if (error.fault() == Fault::device) device->allocate(1);
      throw;
    }
  });
  return loaded;
}

}  // namespace

ops::InputShapes named_shapes(const ops::Model& model, const Options& options) {
  ops::InputShapes shapes = options.shapes;
  if (auto unnamed = shapes.extract("")) {
    require(model.inputs.size() == 1, "the model has {} inputs, so a shape needs a name: NAME=1x3x540x960",
            model.inputs.size());
    shapes[model.inputs[0].name] = std::move(unnamed.mapped());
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
  return Planner(model, options, target, kernels).plan(options.plan, {}).program;
}

std::shared_ptr<runtime::LoadedProgram> for_device(
    ir::Graph graph, const Options& options, const std::shared_ptr<runtime::Device>& device,
    std::span<const plan::Kernel> kernels, const std::function<void(plan::Program&)>& before_loading) {
  Planner planner(std::move(graph), options, device->target(), kernels);
  return plan_and_load(planner, options, Planner::Weights::forget, device, before_loading);
}

std::shared_ptr<runtime::LoadedProgram> for_device(
    const ops::Model& model, const Options& options, const std::shared_ptr<runtime::Device>& device,
    std::span<const plan::Kernel> kernels, const std::function<void(plan::Program&)>& before_loading) {
  Planner planner(model, options, device->target(), kernels);
  return plan_and_load(planner, options, Planner::Weights::remember, device, before_loading);
}

}  // namespace nnpass::compile
