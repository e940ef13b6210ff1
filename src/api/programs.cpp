#include "api/boundary.h"
#include "api/descriptions.h"
#include "api/devices.h"
#include "api/handles.h"
#include "api/report.h"
#include "compile/compile.h"

namespace nnpass::api {
namespace {

compile::Options compile_options(const nnpass_graph& graph, const nnpass_options* options) {
  compile::Options result;
  result.plan.port_layouts = graph.input_layouts;
  for (const auto& [key, value] : settings_of(options)) result.set(key, value);
  result.set_from_environment();
  return result;
}

std::vector<runtime::TensorDescription> at_largest_sizes(const plan::Program& program,
                                                         const std::vector<plan::Port>& ports) {
  std::vector<int64_t> sizes;
  for (const auto& size : program.sizes) sizes.push_back(size.range.max);
  std::vector<runtime::TensorDescription> result;
  for (const auto& port : ports) result.push_back(with_explicit_strides(runtime::describe(port, sizes)));
  return result;
}

nnpass_program program_handle(const std::shared_ptr<const plan::Program>& program) {
  return {.program = program,
          .largest_inputs = at_largest_sizes(*program, program->inputs),
          .largest_outputs = at_largest_sizes(*program, program->outputs)};
}

void get_port(const std::vector<plan::Port>& ports,
              const std::vector<runtime::TensorDescription>& descriptions, size_t index, const char** name,
              nnpass_tensor_desc* desc) {
  require(index < ports.size(), "index is {}, but there are only {}", index, ports.size());
  const char*& name_out = given(name, "name");
  to_c(descriptions[index], desc);
  name_out = ports[index].name.c_str();
}

}  // namespace
}  // namespace nnpass::api

using namespace nnpass::api;

nnpass_status nnpass_compile(const nnpass_device* device, const nnpass_graph* graph,
                             const nnpass_options* options, nnpass_program** program) {
  return create(program, [&] {
    const auto settings = compile_options(given(graph, "graph"), options);
    const auto& backend = backend_named(given(device, "device").api);
    const auto loaded =
        nnpass::compile::for_device(graph->model, settings, device->device, backend.kernels());
    nnpass_program result = program_handle({loaded, &loaded->program()});
    result.loaded = loaded;
    return result;
  });
}

nnpass_status nnpass_compile_for_target(const char* target, const nnpass_graph* graph,
                                        const nnpass_options* options, nnpass_program** program) {
  return create(program, [&] {
    const auto settings = compile_options(given(graph, "graph"), options);
    const auto [api, architecture] = split_at_colon(given_text(target, "target"));
    const auto& backend = backend_named(api);
    return program_handle(std::make_shared<nnpass::plan::Program>(nnpass::compile::for_target(
        graph->model, settings, backend.target_named(architecture), backend.kernels())));
  });
}

nnpass_status nnpass_program_get_info(const nnpass_program* program, nnpass_program_info* info) {
  return guard([&] {
    const auto& plan = *given(program, "program").program;
    given_struct(info, "info").input_count = plan.inputs.size();
    info->output_count = plan.outputs.size();
    info->persistent_bytes = static_cast<uint64_t>(plan.persistent_bytes);
    info->scratch_bytes = static_cast<uint64_t>(plan.scratch_bytes);
  });
}

nnpass_status nnpass_program_get_input(const nnpass_program* program, size_t index, const char** name,
                                       nnpass_tensor_desc* desc) {
  return guard([&] {
    const auto& handle = given(program, "program");
    get_port(handle.program->inputs, handle.largest_inputs, index, name, desc);
  });
}

nnpass_status nnpass_program_get_output(const nnpass_program* program, size_t index, const char** name,
                                        nnpass_tensor_desc* desc) {
  return guard([&] {
    const auto& handle = given(program, "program");
    get_port(handle.program->outputs, handle.largest_outputs, index, name, desc);
  });
}

nnpass_status nnpass_program_explain(const nnpass_program* program, const nnpass_options* options,
                                     nnpass_text** report) {
  return create(report, [&] { return report_on(*given(program, "program").program, options); });
}

void nnpass_program_release(nnpass_program* program) { delete program; }
