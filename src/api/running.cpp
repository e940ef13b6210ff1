#include <algorithm>
#include <array>
#include <chrono>

#include "api/common/boundary.h"
#include "api/common/descriptions.h"
#include "api/common/handles.h"
#include "api/default_variants.h"
#include "compile/deferred_bindings.h"
#include "interop/shared_tensors.h"
#include "report/report.h"
#include "runtime/debug_layer.h"
#include "target/apis.h"

namespace nnpass::api {
namespace {

/// The port that is called `name` and then `suffix`.
const plan::Port* port_named(const plan::Program& program, std::string_view name,
                             std::string_view suffix = {}) {
  for (const auto* ports : {&program.inputs, &program.outputs}) {
    for (const plan::Port& port : *ports) {
      if (port.name.starts_with(name) && std::string_view(port.name).substr(name.size()) == suffix)
        return &port;
    }
  }
  return nullptr;
}

/// A frame in plain memory has its rows of chroma right after those of luma, at the same pitch.
std::array<runtime::Tensor, 2> planes_in(const nnpass_tensor& frame) {
  require(!frame.is_image, "it takes an image of NV12 or P010; bind other images to its planes, .y and .uv");
  const runtime::TensorDescription& whole = frame.tensor.description;
  const std::vector<int64_t>& sizes = whole.sizes;
  require((sizes.size() == 2 || (sizes.size() == 3 && sizes[2] == 1)) && whole.stride(1) == 1 &&
              sizes[0] % 3 != 1 && sizes[1] % 2 == 0 && whole.stride(0) % 2 == 0,
          "a frame is one tensor of HEIGHT*3/2 x WIDTH, with an even width and pitch; bind any other by its "
          "planes, .y and .uv");
  const int64_t height = sizes[0] * 2 / 3;
  const int64_t pitch = whole.stride(0);
  runtime::Tensor luma = {{whole.type, {height, sizes[1], 1}, {pitch, 1, 1}}, frame.tensor.memory};
  runtime::Tensor chroma = {{whole.type, {sizes[0] - height, sizes[1] / 2, 2}, {pitch, 2, 1}}, luma.memory};
  luma.memory.bytes = std::min(height * pitch * byte_size(whole.type), luma.memory.bytes);
  chroma.memory.offset += luma.memory.bytes;
  chroma.memory.bytes -= luma.memory.bytes;
  return {std::move(luma), std::move(chroma)};
}

/// Both or neither.
void bind_planes(nnpass_bindings& bindings, const plan::Port& luma_port, const nnpass_tensor& luma,
                 const plan::Port& chroma_port, const nnpass_tensor& chroma) {
  bindings.bindings->check(chroma_port.name, chroma.tensor);
  bind_tensor(bindings, luma_port.name, luma);
  bind_tensor(bindings, chroma_port.name, chroma);
}

/// Leaves the bindings without tensors.
void make_inner_bindings(nnpass_bindings& bindings, const nnpass_program& program) {
  if (program.deferred != nullptr && !bindings.given_scratch) {
    bindings.deferred = std::make_shared<compile::DeferredBindings>(program.deferred);
  } else {
    bindings.bindings = std::make_shared<runtime::Bindings>(loaded_program(&program), bindings.given_scratch);
  }
}

void bind_named(nnpass_bindings& bindings, std::string_view name, const nnpass_tensor& tensor) {
  interop::require_suitable(bindings, name, tensor);
  if (bindings.deferred == nullptr) return bind_tensor(bindings, name, tensor);
  bindings.deferred->set(std::string(name), {tensor.tensor, tensor.allocation});
  bindings.tensors[std::string(name)] = tensor;
}

/// Moves the bindings to a variant of the program in which that constant is an input.
void replace_default(nnpass_bindings& bindings, const std::string& name, const nnpass_tensor& tensor) {
  if (bindings.bindings != nullptr) bindings.bindings->program().require_resident();
  nnpass_bindings moved = {.scratch = bindings.scratch,
                           .debug = bindings.debug,
                           .variants = bindings.variants,
                           .replaced_defaults = bindings.replaced_defaults,
                           .given_scratch = bindings.given_scratch};
  moved.replaced_defaults.insert(name);
  with_context("input " + quote(name),
               [&] { make_inner_bindings(moved, bindings.variants->with_inputs(moved.replaced_defaults)); });
  if (moved.bindings != nullptr && bindings.bindings != nullptr)
    moved.bindings->take_settings_of(*bindings.bindings);
  for (const auto& [port, bound] : bindings.tensors) bind_named(moved, port, bound);
  bind_named(moved, name, tensor);
  // The application may hold pointers into these.
  moved.described_outputs = std::move(bindings.described_outputs);
  bindings = std::move(moved);
}

}  // namespace

void bind_tensor(nnpass_bindings& bindings, std::string_view name, const nnpass_tensor& tensor) {
  const plan::Program& program = bindings.bindings->program().program();
  const plan::Port* port = port_named(program, name);
  if (port == nullptr) {
    const plan::Port* luma = port_named(program, name, kLumaSuffix);
    const plan::Port* chroma = port_named(program, name, kChromaSuffix);
    if (luma == nullptr || chroma == nullptr || luma->texture == nullptr)
      fail(Fault::invalid, "the program has no input or output {}", quote(name));
    if (tensor.chroma != nullptr) return bind_planes(bindings, *luma, tensor, *chroma, *tensor.chroma);
    const auto planes = with_context("video " + quote(name), [&] { return planes_in(tensor); });
    return bind_planes(bindings, *luma, {tensor.device, tensor.allocation, planes[0]}, *chroma,
                       {tensor.device, tensor.allocation, planes[1]});
  }
  bindings.bindings->set(name, tensor.tensor);
  bindings.tensors[port->name] = tensor;
  bindings.outputs_made_by_runs.erase(port->name);
}

/// As the runs of a deferred program do, since an application cannot know which models those are.
static void allocate_unbound_outputs(nnpass_bindings& bindings) {
  runtime::Bindings& inner = *bindings.bindings;
  const std::vector<plan::Port>& ports = inner.program().program().outputs;
  for (size_t i = 0; i < ports.size(); ++i) {
    const std::string& name = ports[i].name;
    if (ports[i].texture != nullptr) continue;
    if (bindings.outputs_made_by_runs.contains(name)) {
      // The application may have bound the last run's result as an input of this one.
      const nnpass_tensor& own = bindings.tensors.at(name);
      const auto holds_it = [&](const auto& bound) { return bound.second.allocation == own.allocation; };
      if (std::ranges::count_if(bindings.tensors, holds_it) == 1 &&
          own.tensor.description == with_explicit_strides(inner.describe_output(i)))
        continue;
    } else if (inner.has_output(i)) {
      continue;
    }
    const std::shared_ptr<runtime::Device>& device = inner.program().shared_device();
    const auto made = compile::allocate_tensor(*device, with_explicit_strides(inner.describe_output(i)));
    bind_tensor(bindings, name, {device, made.allocation, made.tensor});
    bindings.outputs_made_by_runs.insert(name);
  }
}

std::shared_ptr<runtime::Bindings> ready_to_run(const nnpass_bindings& bindings) {
  return bindings.deferred != nullptr ? bindings.deferred->ready() : bindings.bindings;
}

runtime::Bindings& recordable(const nnpass_bindings& bindings) {
  if (bindings.deferred != nullptr) fail(Fault::unsupported, "{}", bindings.deferred->program().reason());
  return *bindings.bindings;
}

}  // namespace nnpass::api

using namespace nnpass::api;
using namespace nnpass::interop;
using namespace nnpass::report;

nnpass_status nnpass_bindings_create(const nnpass_program* program, nnpass_bindings** bindings) {
  return create(bindings, [&] {
    nnpass_bindings result = {.debug = given(program, "program").debug, .variants = program->variants};
    make_inner_bindings(result, *program);
    return result;
  });
}

nnpass_status nnpass_bindings_create_with_scratch(const nnpass_program* program, const nnpass_tensor* scratch,
                                                  nnpass_bindings** bindings) {
  return create(bindings, [&] {
    const auto& loaded = loaded_program(program);
    const auto memory = memory_for(*loaded, given(scratch, "scratch"));
    nnpass_bindings result = {.scratch = scratch->allocation,
                              .debug = program->debug,
                              .variants = program->variants,
                              .given_scratch = memory};
    make_inner_bindings(result, *program);
    return result;
  });
}

nnpass_status nnpass_bindings_set(nnpass_bindings* bindings, const char* name, const nnpass_tensor* tensor) {
  const nnpass_status status = guard([&] {
    const auto& deferred = given(bindings, "bindings").deferred;
    const std::string_view port = given_text(name, "name");
    const auto& device = deferred ? *deferred->program().device() : bindings->bindings->program().device();
    if (given(tensor, "tensor").device.get() != &device) {
      nnpass::fail(nnpass::Fault::invalid, "the tensor for {} is not of the program's device",
                   nnpass::quote(port));
    }
    if (bindings->variants != nullptr && bindings->variants->has_default(port) && !is_input(*bindings, port))
      return replace_default(*bindings, std::string(port), *tensor);
    bind_named(*bindings, port, *tensor);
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
    const std::string_view wanted = given_text(name, "name");
    const auto& outputs = inner.program().program().outputs;
    const auto port =
        std::find_if(outputs.begin(), outputs.end(), [&](const auto& p) { return p.name == wanted; });
    if (port == outputs.end()) {
      const bool is_video = port_named(inner.program().program(), wanted, nnpass::kChromaSuffix) != nullptr;
      nnpass::fail(nnpass::Fault::invalid, "the program has no output named {}{}", nnpass::quote(wanted),
                   is_video ? "; video is described by its planes, .y and .uv" : "");
    }
    // It is changed in place, since the caller may still hold pointers into it.
    auto& kept = bindings->described_outputs[port->name];
    inner.describe_output(static_cast<size_t>(port - outputs.begin()), kept);
    to_c(kept, desc);
  });
}

void nnpass_bindings_release(nnpass_bindings* bindings) { delete bindings; }

nnpass_status nnpass_run(nnpass_bindings* bindings, nnpass_completion** completion) {
  const auto start = [&] {
    require_textures_taken(given(bindings, "bindings"));
    if (bindings->deferred == nullptr) allocate_unbound_outputs(*bindings);
    const auto inner = ready_to_run(*bindings);
    if (inner != nullptr && bindings->debug) bindings->debug->before_run(*inner);
    if (inner != nullptr) return nnpass_completion{inner, inner->run()};
    bindings->deferred->run_in_stages();
    return nnpass_completion{};
  };
  if (completion != nullptr) return create(completion, start);
  return guard([&] {
    // On the CPU the run is over, and its caller has no reason to ask again.
    const nnpass_completion run = start();
    if (run.bindings != nullptr && traits_of(run.bindings->program().program().target.api).is_host)
      run.completion->wait();
  });
}

nnpass_status nnpass_completion_wait(nnpass_completion* completion) {
  return guard([&] {
    if (given(completion, "completion").handover != nullptr) completion->handover->wait();
    if (completion->completion != nullptr) completion->completion->wait();
  });
}

int32_t nnpass_completion_checks_indices(const nnpass_completion* completion) {
  return completion != nullptr && completion->bindings != nullptr && completion->bindings->checks_indices()
             ? 1
             : 0;
}

nnpass_status nnpass_completion_is_done(nnpass_completion* completion, int32_t* is_done) {
  return guard([&] {
    const auto& run =
        given(completion, "completion").handover ? completion->handover : completion->completion;
    given(is_done, "is_done") = run == nullptr || run->is_done() ? 1 : 0;
  });
}

void nnpass_completion_release(nnpass_completion* completion) { delete completion; }

nnpass_status nnpass_bindings_check_indices(nnpass_bindings* bindings) {
  return guard([&] {
    if (given(bindings, "bindings").deferred != nullptr) return bindings->deferred->check_indices();
    bindings->bindings->check_indices();
  });
}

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
    if (ready == nullptr) return profile_stages(*bindings->deferred, options);
    ready->runner();
    return report_on(ready->plan(), options, &ready->program().device(), ready.get());
  });
}
