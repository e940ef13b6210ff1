#pragma once

#include "api/handles.h"

namespace nnpass::api {

/// A program's explanation, in the form that the options ask for. With bindings it runs them, and has times.
nnpass_text report_on(const plan::Program& program, const nnpass_options* options,
                      runtime::Bindings* profiled = nullptr);

}  // namespace nnpass::api
