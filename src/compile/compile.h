// Lower, optimise, plan and load, in turn.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "compile/options.h"
#include "ir/graph.h"
#include "ops/model.h"
#include "plan/kernel.h"
#include "plan/program.h"
#include "runtime/loaded_program.h"
#include "target/target.h"

namespace nnpass::compile {

/// The model in primitives, at the shapes of the options, and not yet optimised.
ir::Graph lower(const ops::Model& model, const Options& options);

/// These need no device.
plan::Program for_target(ir::Graph graph, const Options& options, const Target& target,
                         std::span<const plan::Kernel> kernels);
plan::Program for_target(const ops::Model& model, const Options& options, const Target& target,
                         std::span<const plan::Kernel> kernels);

/// Plans for the device and loads the result. A kernel whose code fails to compile passes to the next.
std::shared_ptr<runtime::LoadedProgram> for_device(
    ir::Graph graph, const Options& options, const std::shared_ptr<runtime::Device>& device,
    std::span<const plan::Kernel> kernels, const std::function<void(plan::Program&)>& before_loading = {});
std::shared_ptr<runtime::LoadedProgram> for_device(const ops::Model& model, const Options& options,
                                                   const std::shared_ptr<runtime::Device>& device,
                                                   std::span<const plan::Kernel> kernels);

}  // namespace nnpass::compile
