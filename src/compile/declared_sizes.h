// The option `size`: ranges, steps and parts for a model's sizes, by their names.
#pragma once

#include <string>
#include <vector>

#include "compile/options.h"
#include "frontend/ops/lower.h"

namespace nnpass::compile {

/// What the option calls that dimension: INPUT[AXIS] if it has no name, or the option names it so.
std::string name_of_size(const ops::Input& input, size_t axis, const Options& options);

/// The declared sizes as variables, each of which counts steps. Refuses a name that the model lacks.
ops::GivenSizes declared_sizes_of(const ops::Model& model, const Options& options);

/// The options for each combination of the sizes' parts. None if no size has more than one.
std::vector<Options> options_of_parts(const Options& options);

}  // namespace nnpass::compile
