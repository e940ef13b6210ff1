// How one plan of a model differs from another.
#pragma once

#include <string>
#include <vector>

#include "plan/program.h"
#include "runtime/excerpt.h"

namespace nnpass::tune {

/// Points the program at the weights of `resident` where it has the same, and puts the others after those.
/// Only the others stay in its list.
void share_weights(plan::Program& program, const plan::Program& resident);

/// For each step, a number that is the same if the step does the same in the same way.
std::vector<uint64_t> fingerprints(const plan::Program& program);

/// The steps of two programs that do the same work differently.
struct Change {
  runtime::StepRange before;
  runtime::StepRange after;
  /// The same change is made again further on, in other places of the problem.
  bool repeats = false;
};

Change find_change(const std::vector<uint64_t>& before, const std::vector<uint64_t>& after,
                   const std::vector<size_t>& steps_of_problem);

}  // namespace nnpass::tune
