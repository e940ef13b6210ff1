#include "compile/compile.h"

#include "base/error.h"
#include "compile/textures.h"
#include "optimize/optimize.h"
#include "plan/planner.h"

namespace nnpass::compile {
namespace {

plan::Request request_for(const Options& options, const Target& target,
                          std::span<const plan::Kernel> kernels) {
  return {options.plan, target, kernels, options.precision != Precision::f32};
}

void optimize_graph(ir::Graph& graph, const Options& options) {
  optimize::run(graph, options.optimize, options.precision == Precision::f16);
  if (options.optimize.fusion) fuse_texture_decoding(graph, options.textures);
}

}  // namespace

ir::Graph lower(const ops::Model& model, const Options& options) {
  ops::InputShapes shapes = options.shapes;
  if (auto unnamed = shapes.extract("")) {
    require(model.inputs.size() == 1, "the model has {} inputs, so a shape needs a name: NAME=1x3x540x960",
            model.inputs.size());
    shapes[model.inputs[0].name] = std::move(unnamed.mapped());
  }
  return lower_with_textures(model, std::move(shapes), options.textures);
}

plan::Program for_target(ir::Graph graph, const Options& options, const Target& target,
                         std::span<const plan::Kernel> kernels) {
  optimize_graph(graph, options);
  return plan::make_program(graph, request_for(options, target, kernels));
}

plan::Program for_target(const ops::Model& model, const Options& options, const Target& target,
                         std::span<const plan::Kernel> kernels) {
  return for_target(lower(model, options), options, target, kernels);
}

std::shared_ptr<runtime::LoadedProgram> for_device(
    ir::Graph graph, const Options& options, const std::shared_ptr<runtime::Device>& device,
    std::span<const plan::Kernel> kernels, const std::function<void(plan::Program&)>& before_loading) {
  optimize_graph(graph, options);
  plan::Request request = request_for(options, device->target(), kernels);
  for (;;) {
    plan::Program program = plan::make_program(graph, request);
    if (before_loading) before_loading(program);
    try {
      return std::make_shared<runtime::LoadedProgram>(device, program);
    } catch (const runtime::StepError& error) {
      const plan::Step& step = program.steps.at(error.step());
      request.failures[{step.problem, step.kernel}] = error.what();
    }
  }
}

std::shared_ptr<runtime::LoadedProgram> for_device(const ops::Model& model, const Options& options,
                                                   const std::shared_ptr<runtime::Device>& device,
                                                   std::span<const plan::Kernel> kernels) {
  return for_device(lower(model, options), options, device, kernels);
}

}  // namespace nnpass::compile
