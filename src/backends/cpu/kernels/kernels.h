#pragma once

#include "plan/kernel.h"

namespace nnpass::cpu {

// Between them these two run every node, through its definition.
plan::Answer offer_map(plan::Site& site);
plan::Answer offer_reduce(plan::Site& site);

}  // namespace nnpass::cpu
