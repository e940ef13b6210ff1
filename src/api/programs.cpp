#include "api/programs.h"

#include "api/common/boundary.h"
#include "api/common/descriptions.h"
#include "api/common/device_ids.h"
#include "api/common/handles.h"
#include "api/default_variants.h"
#include "api/graphs.h"
#include "api/saved.h"
#include "api/targets.h"
#include "compile/compile.h"
#include "compile/declared_sizes.h"
#include "compile/defaults.h"
#include "compile/deferred_program.h"
#include "custom/registry.h"
#include "frontend/ops/stages.h"
#include "plan/parts.h"
#include "report/report.h"
#include "runtime/debug_layer.h"

namespace nnpass::api {

compile::Options options_without_environment(const nnpass_graph& graph, const nnpass_options* options) {
  compile::Options result;
  result.plan.port_layouts = graph.input_layouts;
  saved::Recipe recipe = recipe_for(graph, options);
  for (const auto& [key, value] : recipe.settings) result.set(key, value);
  result.plan.tuning = std::move(recipe.tuning);
  // A saved program also runs on devices that its profile is not for.
  auto other_apis = ProfileOption::OtherApis::keep_their_own;
  for (const auto& [key, value] : settings_of(options)) {
    if (key == "debug") result.set(key, value);
    if (key == "profile") other_apis = ProfileOption::OtherApis::refused;
  }
  if (!recipe.profile.label.empty()) result.profile = ProfileOption(recipe.profile, other_apis);
  if (const auto registry = custom::load_registry(options))
    result.extensions = {registry, &registry->extensions};
  return result;
}

compile::Options compile_options(const nnpass_graph& graph, const nnpass_options* options) {
  return options_without_environment(graph, options).set_from_environment();
}

Progress::Listener progress_listener(const nnpass_options* options) {
  if (options == nullptr || options->progress == nullptr) return nullptr;
  return [options](const char* stage, double done) {
    return options->progress(options->progress_user, stage, done) == 0;
  };
}

std::optional<std::string> lower_or_defer(const ops::Model& model, const compile::Options& options,
                                          ir::Graph& lowered) {
  try {
    lowered = compile::lower(model, options);
  } catch (const ops::NeedsInputs& error) {
    return error.what();
  }
  std::set<std::string_view> inputs;
  for (const ir::Port& input : lowered.inputs) inputs.insert(input.name);
  for (const ir::Port& output : lowered.outputs) {
    if (!inputs.contains(output.name)) continue;
    return fmt::format(
        "output {} has an input's name, so it cannot be bound, and each run gives it memory; rename "
        "it in order to record the model",
        quote(output.name));
  }
  return std::nullopt;
}

namespace {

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

/// Its inputs are as they were declared, and of its outputs only the names are known.
nnpass_program deferred_handle(const nnpass_device& device, const ops::Model& whole, compile::Options options,
                               const std::string& reason) {
  if (!options.textures.empty())
    fail(Fault::unsupported, "textures need a model that is compiled ahead: {}", reason);
  if (!options.feedback.empty() || !options.plan.by_value.empty())
    fail(Fault::unsupported, "feedback and by-value need a model that is compiled ahead: {}", reason);
  options.shapes = compile::named_shapes(whole, options);
  const ops::Model model = compile::with_defaults_as_inputs(whole, options).value_or(whole);
  for (const auto& [name, elements] : std::exchange(options.constants, {})) options.inputs.erase(name);
  const ops::GivenSizes named = compile::declared_sizes_of(model, options);
  const auto outline = std::make_shared<plan::Program>(
      plan::Program{.target = options.profile.applied_to(device.device->target()), .notes = {reason}});
  nnpass_program result = {.program = outline};
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    outline->inputs.push_back({model.inputs[i].name, model.inputs[i].type});
    std::vector<int64_t> sizes = declared_sizes(model.inputs[i]);
    for (const auto& [name, ranges] : options.shapes) {
      if (name != model.inputs[i].name) continue;
      sizes.resize(ranges.size());
      std::ranges::transform(ranges, sizes.begin(), &ir::Interval::max);
    }
    if (const auto given = named.extents.find(model.inputs[i].name); given != named.extents.end()) {
      for (size_t axis = 0; axis < std::min(sizes.size(), given->second.size()); ++axis) {
        if (given->second[axis].defined()) sizes[axis] = given->second[axis].bounds().max;
      }
    }
    result.largest_inputs.push_back({model.inputs[i].type, sizes});
  }
  for (const std::string& name : model.outputs) {
    if (std::ranges::count(outline->outputs, name, &plan::Port::name) == 0)
      outline->outputs.push_back({name});
  }
  result.largest_outputs.resize(outline->outputs.size());
  result.deferred = std::make_shared<compile::DeferredProgram>(model, options, device.device,
                                                               backend_named(device.api).kernels(), reason);
  return result;
}

nnpass_program loaded_handle(const std::shared_ptr<runtime::LoadedProgram>& loaded) {
  nnpass_program result = program_handle({loaded, &loaded->program()});
  result.loaded = loaded;
  return result;
}

nnpass_program device_handle(const nnpass_device& device, const nnpass_graph& graph,
                             const nnpass_options* options, const compile::Options& settings) {
  std::string note;
  if (const auto loaded = load_saved_code(device, graph, options, settings, note)) {
    nnpass_program result = loaded_handle(loaded);
    result.is_saved_code = true;
    return result;
  }
  if (note.empty()) return compiled_handle(device, graph.model, settings, note);
  return with_context(note, [&] { return compiled_handle(device, graph.model, settings, note); });
}

nnpass_program with_debug_layer(nnpass_program program, compile::Debug debug, const nnpass_options* options) {
  if (debug == compile::Debug::off) return program;
  const nnpass_log_function log = options != nullptr ? options->log : nullptr;
  void* user = options != nullptr ? options->log_user : nullptr;
  // Whoever turns the layer on for an application that has no callback wants to see it somewhere.
  const auto write = [log, user](const std::string& message) {
    if (log != nullptr) return log(user, message.c_str());
    fmt::print(stderr, "nnpass: debug: {}\n", message);
  };
  program.debug =
      std::make_shared<runtime::DebugLayer>(runtime::DebugLayer{write, debug == compile::Debug::nan});
  program.debug->log_choices(*program.program);
  return program;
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

nnpass_program compiled_handle(const nnpass_device& device, const ops::Model& model,
                               const compile::Options& options, const std::string& note) {
  ir::Graph lowered;
  if (const auto reason = lower_or_defer(model, options, lowered))
    return deferred_handle(device, model, options, *reason);
  const auto kernels = backend_named(device.api).kernels();
  const auto add_note = [&](plan::Program& program) {
    if (!note.empty()) program.notes.push_back(note);
  };
  return loaded_handle(
      options.extensions != nullptr || !compile::options_of_parts(options).empty()
          ? compile::for_device(model, options, device.device, kernels, add_note)
          : compile::for_device(std::move(lowered), options, device.device, kernels, add_note));
}

int64_t compiles_of(const nnpass_program& program) {
  const int64_t own = program.deferred != nullptr ? program.deferred->compile_count()
                      : program.is_saved_code     ? 0
                                                  : std::ssize(plan::plans_of(*program.program));
  return own + (program.variants != nullptr ? program.variants->compiles() : 0);
}

const std::shared_ptr<runtime::LoadedProgram>& loaded_program(const nnpass_program* program) {
  if (given(program, "program").deferred != nullptr)
    fail(Fault::unsupported, "{}", program->deferred->reason());
  require(program->loaded != nullptr,
          "the program was compiled for a target: compile it for a device in order to run it");
  return program->loaded;
}

runtime::Region memory_for(const runtime::LoadedProgram& program, const nnpass_tensor& tensor) {
  require(tensor.device.get() == &program.device(), "the tensor is not of the program's device");
  return tensor.tensor.memory;
}

}  // namespace nnpass::api

using namespace nnpass::api;
using namespace nnpass::report;

nnpass_status nnpass_graph_check(const nnpass_graph* graph, const nnpass_options* options) {
  return guard([&] {
    const auto settings = compile_options(given(graph, "graph"), options);
    try {
      nnpass::compile::lower(graph->model, settings);
    } catch (const nnpass::ops::NeedsInputs&) {
      // The rest is checked when it runs.
    }
  });
}

nnpass_status nnpass_compile(const nnpass_device* device, const nnpass_graph* graph,
                             const nnpass_options* options, nnpass_program** program) {
  return create(program, [&] {
    const auto settings = compile_options(given(graph, "graph"), options);
    const nnpass::Progress progress(progress_listener(options));
    nnpass_program made = device_handle(given(device, "device"), *graph, options, settings);
    if (!graph->model.defaults.empty()) {
      made.variants = std::make_shared<DefaultVariants>(*device, graph->model, settings);
      made.variants->share_random_streams(random_streams_of(made));
    }
    nnpass::Progress::finish();
    return with_debug_layer(std::move(made), settings.debug, options);
  });
}

nnpass_status nnpass_compile_for_target(const char* target, const nnpass_graph* graph,
                                        const nnpass_options* options, nnpass_program** program) {
  return create(program, [&] {
    const auto settings = compile_options(given(graph, "graph"), options);
    const nnpass::Progress progress(progress_listener(options));
    const auto planned = std::make_shared<nnpass::plan::Program>(
        plan_for_target(given_text(target, "target"), graph->model, settings));
    nnpass::Progress::finish();
    return with_debug_layer(program_handle(planned), settings.debug, options);
  });
}

nnpass_status nnpass_program_get_info(const nnpass_program* program, nnpass_program_info* info) {
  return guard([&] {
    const auto& plan = *given(program, "program").program;
    given_struct(info, "info", offsetof(nnpass_program_info, compiles)).input_count = plan.inputs.size();
    if (info->struct_size >= sizeof(*info)) info->compiles = static_cast<uint64_t>(compiles_of(*program));
    info->output_count = plan.outputs.size();
    info->persistent_bytes = static_cast<uint64_t>(plan.persistent_bytes);
    info->scratch_bytes = static_cast<uint64_t>(plan.scratch_bytes);
    info->allocated_bytes = 0;
    if (program->loaded == nullptr) return;
    for_each_loaded(program, [&](const nnpass::runtime::LoadedProgram& each) {
      info->allocated_bytes += static_cast<uint64_t>(each.device_bytes());
    });
  });
}

nnpass_status nnpass_program_get_input(const nnpass_program* program, size_t index, const char** name,
                                       nnpass_tensor_desc* desc) {
  return guard([&] {
    const auto& handle = given(program, "program");
    get_port(handle.program->inputs, handle.largest_inputs, index, name, desc);
    if (handle.deferred == nullptr) return;
    desc->strides = nullptr;
    if (!handle.deferred->model().inputs[index].shape && desc->rank == 0) desc->rank = NNPASS_FREE;
  });
}

nnpass_status nnpass_program_get_output(const nnpass_program* program, size_t index, const char** name,
                                        nnpass_tensor_desc* desc) {
  return guard([&] {
    const auto& handle = given(program, "program");
    get_port(handle.program->outputs, handle.largest_outputs, index, name, desc);
    if (handle.deferred != nullptr) *desc = {.struct_size = desc->struct_size, .rank = NNPASS_FREE};
  });
}

nnpass_status nnpass_program_explain(const nnpass_program* program, const nnpass_options* options,
                                     nnpass_text** report) {
  return create(report, [&] {
    const auto* device = given(program, "program").loaded ? &program->loaded->device() : nullptr;
    if (program->deferred == nullptr) return report_on(*program->program, options, device);
    nnpass::plan::Program outline = *program->program;
    std::ranges::move(program->deferred->notes(), std::back_inserter(outline.notes));
    for (const auto& variant : program->deferred->latest())
      outline.parts.emplace_back(variant->program->program()).notes.clear();
    return report_on(outline, options);
  });
}

nnpass_status nnpass_program_share_draws(nnpass_program* program, const nnpass_program* other) {
  return guard(
      [&] { share_random_streams(given(program, "program"), random_streams_of(given(other, "other"))); });
}

nnpass_status nnpass_program_evict(nnpass_program* program) {
  return guard([&] { for_each_loaded(program, &nnpass::runtime::LoadedProgram::evict); });
}

nnpass_status nnpass_program_make_resident(nnpass_program* program, const nnpass_tensor* persistent) {
  return guard([&] {
    auto& loaded = *loaded_program(program);
    if (persistent != nullptr) loaded.make_resident(memory_for(loaded, *persistent), persistent->allocation);
    for_each_loaded(program, [](nnpass::runtime::LoadedProgram& each) { each.make_resident(); });
  });
}

void nnpass_program_release(nnpass_program* program) { delete program; }
