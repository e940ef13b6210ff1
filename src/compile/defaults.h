#pragma once

#include <optional>

#include "compile/options.h"
#include "frontend/ops/model.h"

namespace nnpass::compile {

/// The model in which each input with a default that an option names is an input like any other, after those,
/// and each that the option `constant` names is a constant. Each `padded` output gains one for its shape.
/// None if the options change nothing.
std::optional<ops::Model> with_defaults_as_inputs(const ops::Model& model, const Options& options);

}  // namespace nnpass::compile
