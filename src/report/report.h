#pragma once

#include "api/common/handles.h"

namespace nnpass::report {

/// A program's explanation, in the form that the options ask for. It is on `device`, if on any. With
/// bindings it runs them, and has times.
nnpass_text report_on(const plan::Program& program, const nnpass_options* options,
                      const runtime::Device* device = nullptr, runtime::Bindings* profiled = nullptr);

/// Runs a model in stages, and gives the reports on those, with times.
nnpass_text profile_stages(compile::DeferredBindings& bindings, const nnpass_options* options);

}  // namespace nnpass::report
