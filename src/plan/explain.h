// A Program, for people and for their tools.
#pragma once

#include <span>
#include <string>

#include "plan/program.h"

namespace nnpass::plan {

/// {"target": ..., "inputs": [...], "outputs": [...], "persistent_bytes": ..., "scratch_bytes": ...,
///  "peak_live_bytes": ..., "kernels": [{"name": ..., "nodes": [...], "knobs": {...}, ...}], "notes": [...]}
/// With the time that each step took, each kernel has a "time_us" as well.
std::string explain_as_json(const Program& program, std::span<const double> step_seconds = {});

/// The same as a table, with one line for each kernel.
std::string explain_as_text(const Program& program, std::span<const double> step_seconds = {});

}  // namespace nnpass::plan
