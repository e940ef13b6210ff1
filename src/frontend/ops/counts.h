// Sizes that depend on data but have a bound, such as the number of boxes that a suppression keeps. While a
// model is lowered, such a count is a named size like any other. Afterwards it stays on the device.
#pragma once

#include <set>
#include <span>
#include <string>

#include "ir/graph.h"

namespace nnpass::ops {

struct Count {
  int size = 0;            ///< The number of its variable.
  ir::ValueId value = -1;  ///< An integer scalar.
};

/// Gives each tensor whose shape depends on a count its largest shape, and has its readers mask the rest.
/// Outputs that are `padded` may be among those, and have zeros there.
///
/// Throws an Error that says why, if the model has to run in stages. Unless an output is padded, that
/// includes a model in which much of the work might be on padding.
void keep_counts_on_device(ir::Graph& graph, std::span<const Count> counts,
                           const std::set<std::string>& padded);

}  // namespace nnpass::ops
