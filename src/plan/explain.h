// A Program, for people and for their tools.
#pragma once

#include <string>

#include "plan/program.h"

namespace nnpass::plan {

/// {"target": ..., "inputs": [...], "outputs": [...], "persistent_bytes": ..., "scratch_bytes": ...,
///  "peak_live_bytes": ..., "kernels": [{"name": ..., "nodes": [...], "knobs": {...}, ...}], "notes": [...]}
std::string explain_as_json(const Program& program);

/// The same as a table, with one line for each kernel.
std::string explain_as_text(const Program& program);

}  // namespace nnpass::plan
