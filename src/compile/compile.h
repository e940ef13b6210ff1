// Lower, optimise, plan and load, in turn.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "compile/options.h"
#include "compile/planner.h"
#include "frontend/ops/model.h"
#include "ir/graph.h"
#include "plan/kernel.h"
#include "plan/planner.h"
#include "plan/program.h"
#include "runtime/loaded_program.h"
#include "target/target.h"

namespace nnpass::compile {

/// The options' shapes, where one without a name has that of the model's only input.
ops::InputShapes named_shapes(const ops::Model& model, const Options& options);

/// The model in primitives, at the shapes of the options, and not yet optimised.
/// Without an `extension`, only the options' new operators are opaque.
ir::Graph lower(const ops::Model& model, const Options& options, const ops::Extension* extension = nullptr);
void optimize_graph(ir::Graph& graph, const Options& options, const Target& target);

// Only those that take a model use the options' custom kernels.

/// These need no device.
plan::Program for_target(ir::Graph graph, const Options& options, const Target& target,
                         std::span<const plan::Kernel> kernels);
plan::Program for_target(const ops::Model& model, const Options& options, const Target& target,
                         std::span<const plan::Kernel> kernels);

/// Plans the model, in parts if the options' sizes have them. `accept` gets each plan, as for Planner::plan.
plan::Program in_parts(const ops::Model& model, const Options& options, const Target& target,
                       std::span<const plan::Kernel> kernels,
                       const std::function<void(const Planner&, plan::Program&)>& accept);

/// Plans for the device and loads the result. A kernel whose code fails to compile passes to the next.
std::shared_ptr<runtime::LoadedProgram> for_device(
    ir::Graph graph, const Options& options, const std::shared_ptr<runtime::Device>& device,
    std::span<const plan::Kernel> kernels, const std::function<void(plan::Program&)>& before_loading = {},
    const Planner::Pack& pack = {});
std::shared_ptr<runtime::LoadedProgram> for_device(
    const ops::Model& model, const Options& options, const std::shared_ptr<runtime::Device>& device,
    std::span<const plan::Kernel> kernels, const std::function<void(plan::Program&)>& before_loading = {});

}  // namespace nnpass::compile
