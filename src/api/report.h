#pragma once

#include <span>

#include "api/handles.h"

namespace nnpass::api {

/// A program's explanation, in the form that the options ask for.
nnpass_text report_on(const plan::Program& program, const nnpass_options* options,
                      std::span<const double> step_seconds = {});

}  // namespace nnpass::api
