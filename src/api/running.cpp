#include <algorithm>

#include "api/boundary.h"
#include "api/descriptions.h"
#include "api/handles.h"
#include "api/report.h"

using namespace nnpass::api;

nnpass_status nnpass_bindings_create(const nnpass_program* program, nnpass_bindings** bindings) {
  return create(bindings, [&] {
    nnpass::require(given(program, "program").loaded != nullptr,
                    "the program was compiled for a target: compile it for a device in order to run it");
    return nnpass_bindings{.bindings = std::make_shared<nnpass::runtime::Bindings>(program->loaded)};
  });
}

nnpass_status nnpass_bindings_set(nnpass_bindings* bindings, const char* name, const nnpass_tensor* tensor) {
  return guard([&] {
    auto& inner = *given(bindings, "bindings").bindings;
    const std::string port = given_text(name, "name");
    if (given(tensor, "tensor").device.get() != &inner.program().device()) {
      nnpass::fail(nnpass::Fault::invalid, "the tensor for {} is not of the program's device",
                   nnpass::quote(port));
    }
    inner.set(port, tensor->tensor);
    bindings->allocations[port] = tensor->allocation;
  });
}

nnpass_status nnpass_bindings_describe_output(nnpass_bindings* bindings, const char* name,
                                              nnpass_tensor_desc* desc) {
  return guard([&] {
    const auto& inner = *given(bindings, "bindings").bindings;
    const std::string wanted = given_text(name, "name");
    const auto& outputs = inner.program().program().outputs;
    const auto port =
        std::find_if(outputs.begin(), outputs.end(), [&](const auto& p) { return p.name == wanted; });
    nnpass::require(port != outputs.end(), "the program has no output named {}", nnpass::quote(wanted));
    auto description =
        with_explicit_strides(inner.describe_output(static_cast<size_t>(port - outputs.begin())));
    auto& kept = bindings->described_outputs[wanted];
    // An equal one stays, since the caller may still hold pointers into it.
    if (kept != description) kept = std::move(description);
    to_c(kept, desc);
  });
}

void nnpass_bindings_release(nnpass_bindings* bindings) { delete bindings; }

nnpass_status nnpass_run(nnpass_bindings* bindings, nnpass_completion** completion) {
  const auto start = [&] {
    const auto& inner = given(bindings, "bindings").bindings;
    return nnpass_completion{inner, inner->run()};
  };
  return completion != nullptr ? create(completion, start) : guard(start);
}

nnpass_status nnpass_completion_wait(nnpass_completion* completion) {
  return guard([&] { given(completion, "completion").completion->wait(); });
}

nnpass_status nnpass_completion_is_done(nnpass_completion* completion, int32_t* is_done) {
  return guard(
      [&] { given(is_done, "is_done") = given(completion, "completion").completion->is_done() ? 1 : 0; });
}

void nnpass_completion_release(nnpass_completion* completion) { delete completion; }

nnpass_status nnpass_time(nnpass_bindings* bindings, int32_t runs, double* seconds) {
  return guard([&] {
    nnpass::require(runs > 0, "runs is {}, and must be at least 1", runs);
    double& result = given(seconds, "seconds");
    result = given(bindings, "bindings").bindings->runner().time(runs);
  });
}

nnpass_status nnpass_profile(nnpass_bindings* bindings, const nnpass_options* options, nnpass_text** report) {
  return create(report, [&] {
    auto& inner = *given(bindings, "bindings").bindings;
    return report_on(inner.program().program(), options, inner.runner().time_steps());
  });
}
