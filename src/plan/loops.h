#pragma once

#include "plan/kernel.h"

namespace nnpass::plan {

/// The kernel that runs a Loop on any device, and a Recurrence as one. The body is planned and compiled once.
/// Its steps stand in the program for each turn that there can be, and those past the last turn are skipped.
Answer offer_loop(Site& site);

}  // namespace nnpass::plan
