// The keys of tuning entries.
#pragma once

#include <string>

#include "plan/kernel.h"

namespace nnpass::plan {

/// "cuda:sm_90a:132"
std::string device_key(const Target& target);

/// "Conv 1x64x56x56 float16 9f3c...": the node's computation, types, shapes and fixed layouts, but not its
/// names, its weights or its place in the graph.
std::string problem_key(const Site& site);

/// What a tuning entry must name for the kernel to take it.
std::string version_of(const Kernel& kernel);

}  // namespace nnpass::plan
