#include <algorithm>
#include <chrono>

#include "api/boundary.h"
#include "api/descriptions.h"
#include "api/handles.h"
#include "api/report.h"
#include "compile/deferred_bindings.h"
#include "runtime/debug_layer.h"

namespace nnpass::api {

std::shared_ptr<runtime::Bindings> ready_to_run(const nnpass_bindings& bindings) {
  return bindings.deferred != nullptr ? bindings.deferred->ready() : bindings.bindings;
}

runtime::Bindings& recordable(const nnpass_bindings& bindings) {
  if (bindings.deferred != nullptr) fail(Fault::unsupported, "{}", bindings.deferred->program().reason());
  return *bindings.bindings;
}

}  // namespace nnpass::api

using namespace nnpass::api;

nnpass_status nnpass_bindings_create(const nnpass_program* program, nnpass_bindings** bindings) {
  return create(bindings, [&] {
    nnpass_bindings result = {.debug = given(program, "program").debug};
    if (program->deferred != nullptr) {
      result.deferred = std::make_shared<nnpass::compile::DeferredBindings>(program->deferred);
      return result;
    }
    result.bindings = std::make_shared<nnpass::runtime::Bindings>(loaded_program(program));
    return result;
  });
}

nnpass_status nnpass_bindings_create_with_scratch(const nnpass_program* program, const nnpass_tensor* scratch,
                                                  nnpass_bindings** bindings) {
  return create(bindings, [&] {
    const auto& loaded = loaded_program(program);
    const auto memory = memory_for(*loaded, given(scratch, "scratch"));
    return nnpass_bindings{.bindings = std::make_shared<nnpass::runtime::Bindings>(loaded, memory),
                           .scratch = scratch->allocation,
                           .debug = program->debug};
  });
}

nnpass_status nnpass_bindings_set(nnpass_bindings* bindings, const char* name, const nnpass_tensor* tensor) {
  const nnpass_status status = guard([&] {
    const auto& deferred = given(bindings, "bindings").deferred;
    const std::string port = given_text(name, "name");
    const auto& device = deferred ? *deferred->program().device() : bindings->bindings->program().device();
    if (given(tensor, "tensor").device.get() != &device) {
      nnpass::fail(nnpass::Fault::invalid, "the tensor for {} is not of the program's device",
                   nnpass::quote(port));
    }
    if (deferred != nullptr) return deferred->set(port, {tensor->tensor, tensor->allocation});
    bindings->bindings->set(port, tensor->tensor);
    bindings->tensors.insert_or_assign(port, *tensor);
  });
  if (status != NNPASS_OK && bindings != nullptr && bindings->debug)
    guard([&] { bindings->debug->log(nnpass_last_error()); });
  return status;
}

nnpass_status nnpass_bindings_get_output(const nnpass_bindings* bindings, const char* name,
                                         nnpass_tensor** tensor) {
  return create(tensor, [&]() -> nnpass_tensor {
    const auto& deferred = given(bindings, "bindings").deferred;
    const std::string wanted = given_text(name, "name");
    if (deferred != nullptr) {
      if (const auto* held = deferred->output(wanted)) {
        return {deferred->program().device(),
                held->allocation,
                {with_explicit_strides(held->tensor.description), held->tensor.memory}};
      }
    } else if (const auto bound = bindings->tensors.find(wanted); bound != bindings->tensors.end()) {
      const auto& outputs = bindings->bindings->program().program().outputs;
      if (std::ranges::count(outputs, wanted, &nnpass::plan::Port::name) != 0) return bound->second;
    }
    nnpass::fail(nnpass::Fault::invalid, "no output named {} is bound, or was made by a run",
                 nnpass::quote(wanted));
  });
}

nnpass_status nnpass_bindings_describe_output(nnpass_bindings* bindings, const char* name,
                                              nnpass_tensor_desc* desc) {
  return guard([&] {
    const auto& deferred = given(bindings, "bindings").deferred;
    const auto& inner = deferred != nullptr ? *deferred->with_inputs() : *bindings->bindings;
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
    const auto inner = ready_to_run(given(bindings, "bindings"));
    if (inner != nullptr && bindings->debug) bindings->debug->before_run(*inner);
    if (inner != nullptr) return nnpass_completion{inner, inner->run()};
    bindings->deferred->run_in_stages();
    return nnpass_completion{};
  };
  return completion != nullptr ? create(completion, start) : guard(start);
}

nnpass_status nnpass_completion_wait(nnpass_completion* completion) {
  return guard([&] {
    if (given(completion, "completion").completion != nullptr) completion->completion->wait();
  });
}

nnpass_status nnpass_completion_is_done(nnpass_completion* completion, int32_t* is_done) {
  return guard([&] {
    const auto& run = given(completion, "completion").completion;
    given(is_done, "is_done") = run == nullptr || run->is_done() ? 1 : 0;
  });
}

void nnpass_completion_release(nnpass_completion* completion) { delete completion; }

nnpass_status nnpass_time(nnpass_bindings* bindings, int32_t runs, double* seconds) {
  return guard([&] {
    nnpass::require(runs > 0, "runs is {}, and must be at least 1", runs);
    double& result = given(seconds, "seconds");
    if (const auto inner = ready_to_run(given(bindings, "bindings"))) {
      result = inner->runner().time(runs);
      return;
    }
    const auto start = std::chrono::steady_clock::now();
    for (int32_t i = 0; i < runs; ++i) bindings->deferred->run_in_stages();
    result = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  });
}

nnpass_status nnpass_profile(nnpass_bindings* bindings, const nnpass_options* options, nnpass_text** report) {
  return create(report, [&] {
    const auto ready = ready_to_run(given(bindings, "bindings"));
    auto& inner = ready != nullptr ? *ready : *bindings->deferred->with_inputs();
    return report_on(inner.program().program(), options, &inner);
  });
}
