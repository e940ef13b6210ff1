// The one list of small models that every device must get right, and every target must compile.
#pragma once

#include <string>
#include <vector>

#include "harness/harness.h"

namespace nnpass::harness {

struct Case {
  std::string name;  ///< Letters, digits and underscores.
  ops::Model model;
  Setup setup;
};

const std::vector<Case>& cases();

}  // namespace nnpass::harness
