#pragma once

#include <functional>
#include <vector>

#include "compile/variant_bindings.h"

namespace nnpass::compile {

/// Gets the bindings of each stage before that runs.
using StageObserver = std::function<void(runtime::Bindings&)>;

/// Runs the model once, and waits. Inputs and outputs are row-major, and in its order.
std::vector<HeldTensor> run_stages(DeferredProgram& program, Rungs rungs,
                                   const std::vector<HeldTensor>& inputs, VariantBindings& bindings,
                                   const StageObserver& observer);

}  // namespace nnpass::compile
