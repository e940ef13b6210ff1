#pragma once

#include "apps/directml/operators/node.h"

namespace nnpass::directml {

/// Of `x`, with the node's window and its output's sizes.
Operand average_pool(const Node& node, const Operand& x);

}  // namespace nnpass::directml
