#include "api/saved.h"

#include <algorithm>

#include "api/common/boundary.h"
#include "api/common/device_ids.h"
#include "api/graphs.h"
#include "api/programs.h"
#include "base/files.h"
#include "base/progress.h"
#include "base/system.h"
#include "compile/compile.h"
#include "compile/extensions.h"
#include "compile/planner.h"
#include "frontend/ops/stages.h"
#include "nnpass/nnpass_saved.h"
#include "plan/tuning_file.h"
#include "saved/fit.h"
#include "saved/plan_codec.h"
#include "target/apis.h"
#include "target/profile.h"

struct nnpass_blob {
  nnpass::Bytes content;
};

namespace nnpass::api {
namespace {

using Setting = saved::Settings::value_type;

size_t count_parts(const ops::Model& model) {
  return model.inputs.size() + model.constants.size() + model.operations.size() + model.outputs.size();
}

std::string custom_kernels_of(const compile::Options& options) {
  std::string text;
  if (options.extensions == nullptr) return text;
  for (const compile::CustomKernel& custom : options.extensions->kernels)
    text += fmt::format("{} {} {}\n", custom.kernel.name, custom.kernel.version, custom.kernel.priority);
  return text;
}

std::vector<std::string> values_of(std::string_view key, std::span<const Setting> settings) {
  std::vector<std::string> values;
  for (const Setting& setting : settings) {
    if (setting.first == key) values.push_back(setting.second);
  }
  return values;
}

/// The layouts of a graph that was built by hand, as options.
saved::Settings layout_settings(const nnpass_graph& graph) {
  using Kind = plan::PortLayout::Kind;
  saved::Settings settings;
  for (const auto& [name, layout] : graph.input_layouts) {
    if (layout.kind == Kind::channels_last) settings.emplace_back("layout", name + "=channels-last");
    if (layout.kind == Kind::strides)
      settings.emplace_back("layout", fmt::format("{}={}", name, fmt::join(layout.strides, ",")));
  }
  return settings;
}

bool environment_changes_plans() {
  const std::string settings = environment_variable("NNPASS_OPTIONS").value_or("");
  return !settings.empty() && (!settings.starts_with("debug=") || settings.find(';') != std::string::npos);
}

/// Throws an Error that says why there is none.
const plan::Program& saved_plan_for(const Target& target, const nnpass_graph& graph,
                                    const nnpass_options* options, const compile::Options& settings) {
  const SavedParts& parts = *graph.saved;
  require(!parts.is_foreign, "its code is from another build of nnpass");
  const plan::Program* best = saved::best_for(target, parts.compiled.programs);
  require(best != nullptr, "it has no code for this {}:{} device", to_string(target.api),
          target.architecture);
  require(count_parts(graph.model) == parts.model_parts, "its graph was added to");
  require(recipe_for(graph, options) == parts.recipe && !environment_changes_plans(),
          "the options differ from those that it was saved with");
  require(settings.extensions == nullptr || custom_kernels_of(settings) == parts.compiled.custom_kernels,
          "the custom kernels differ from those that it was saved with");
  return *best;
}

nnpass_graph graph_of_saved(const Bytes& file) {
  saved::Contents contents = saved::read(file);
  nnpass_graph graph = graph_of(std::move(contents.model));
  compile::Options checked;
  for (const auto& [key, value] : contents.recipe.settings) {
    require(key != "tuning" && key != "profile", "the saved program is damaged: an option names a file");
    checked.set(key, value);
  }
  for (const ops::Input& input : graph.model.inputs) {
    const auto layout = checked.plan.port_layouts.find(input.name);
    const bool fits = layout != checked.plan.port_layouts.end() &&
                      (layout->second.kind == plan::PortLayout::Kind::channels_last ||
                       (input.shape && layout->second.strides.size() == input.shape->size()));
    if (fits) graph.input_layouts.insert(*layout);
  }
  graph.saved =
      std::make_shared<SavedParts>(SavedParts{std::move(contents.recipe), std::move(contents.compiled),
                                              contents.is_foreign, count_parts(graph.model)});
  return graph;
}

plan::Program precompiled(const Target& target, bool is_present, const ops::Model& model,
                          const compile::Options& options) {
  const devices::Backend& backend = backend_named(to_string(target.api));
  const auto precompile = backend.precompiler != nullptr ? backend.precompiler(target, is_present) : nullptr;
  return compile::in_parts(model, options, target, backend.kernels(),
                           [&](const compile::Planner&, plan::Program& program) {
                             Progress::begin(CompilePhase::loading);
                             if (precompile) precompile(program);
                           });
}

Bytes compile_and_save(const nnpass_device* device, const nnpass_graph& graph,
                       const nnpass_options* given_options) {
  const Progress progress(progress_listener(given_options));
  nnpass_options options = given_options != nullptr ? *given_options : nnpass_options();
  std::vector<Target> targets;
  for (const std::string& name : values_of("target", options.settings)) {
    const auto [api, architecture] = split_at_colon(name);
    targets.push_back(backend_named(api).target_named(architecture));
  }
  std::erase_if(options.settings, [](const Setting& setting) { return setting.first == "target"; });

  const compile::Options settings = options_without_environment(graph, &options);
  saved::Contents contents = {graph.model, recipe_for(graph, &options), {custom_kernels_of(settings)}};
  // The CPU's plans are no plain data, and need no compiler.
  std::erase_if(targets, [](const Target& target) { return traits_of(target.api).is_host; });
  ir::Graph lowered;
  if (const auto reason = lower_or_defer(graph.model, settings, lowered)) {
    if (!targets.empty()) fail(Fault::unsupported, "it cannot be compiled for a target: {}", *reason);
  } else if (device != nullptr && !traits_of(device->device->target().api).is_host) {
    contents.compiled.programs.push_back(precompiled(device->device->target(), true, graph.model, settings));
  }
  for (const Target& target : targets) {
    const auto is_for_it = [&](const plan::Program& made) {
      return saved::encode(made.target) == saved::encode(settings.profile.applied_to(target));
    };
    if (std::ranges::any_of(contents.compiled.programs, is_for_it)) continue;
    with_context(fmt::format("target {}:{}", to_string(target.api), target.architecture), [&] {
      contents.compiled.programs.push_back(precompiled(target, false, graph.model, settings));
    });
  }
  Bytes file = saved::write(contents);
  Progress::finish();
  return file;
}

}  // namespace

saved::Recipe recipe_for(const nnpass_graph& graph, const nnpass_options* options) {
  saved::Recipe recipe = graph.saved ? graph.saved->recipe : saved::Recipe();
  const saved::Settings before = recipe.settings;
  for (const Setting& layout : layout_settings(graph)) {
    const auto is_for_it = [&](const Setting& old) {
      return old.first == "layout" &&
             old.second.starts_with(layout.second.substr(0, layout.second.rfind('=') + 1));
    };
    if (std::ranges::none_of(before, is_for_it)) recipe.settings.push_back(layout);
  }
  const auto given = settings_of(options);
  const auto repeats = [&](std::string_view key) {
    return !before.empty() && values_of(key, given) == values_of(key, before);
  };
  // A shape with no name would outrank a later one with a name.
  if (!values_of("shape", given).empty() && !repeats("shape")) {
    std::erase_if(recipe.settings, [](const Setting& old) {
      return old.first == "shape" && old.second.find('=') == std::string::npos;
    });
  }
  for (const Setting& setting : given) {
    const std::string& key = setting.first;
    if (key == "tuning") {
      std::ranges::move(compile::Options().set(key, setting.second).plan.tuning,
                        std::back_inserter(recipe.tuning));
    } else if (key == "profile") {
      with_context("profile " + quote(setting.second), [&] {
        recipe.profile = read_profile_source(setting.second);
        [[maybe_unused]] const ProfileOption checked(recipe.profile);
      });
    } else if (key != "debug" && key != "plugin" && !repeats(key)) {
      recipe.settings.push_back(setting);
    }
  }
  // As a file keeps them: sorted, and without those that later ones replace.
  if (!recipe.tuning.empty()) recipe.tuning = plan::parse_tuning(plan::format_tuning(recipe.tuning));
  return recipe;
}

std::shared_ptr<runtime::LoadedProgram> load_saved_code(const nnpass_device& device,
                                                        const nnpass_graph& graph,
                                                        const nnpass_options* options,
                                                        const compile::Options& settings, std::string& note) {
  const Target& target = device.device->target();
  if (graph.saved == nullptr || traits_of(target.api).is_host) return nullptr;
  try {
    plan::Program program = saved_plan_for(device.device->loadable_target(), graph, options, settings);
    // The file keeps only the label of the profile that the plan was made with.
    Profile profile = profile_of(settings.profile.applied_to(target));
    profile.label = profile_of(program.target).label;
    const int shader_model = program.target.shader_model;
    program.target = target;
    program.target.shader_model = shader_model;
    program.target.profile = std::make_shared<const Profile>(std::move(profile));
    for (plan::Program& part : program.parts) part.target = program.target;
    Progress::begin(CompilePhase::loading);
    return std::make_shared<runtime::LoadedProgram>(device.device, std::move(program));
  } catch (const Error& error) {
    if (error.fault() == Fault::out_of_memory) throw;
    note = fmt::format("the saved program is compiled again: {}", error.what());
    return nullptr;
  }
}

}  // namespace nnpass::api

using namespace nnpass::api;

const void* nnpass_blob_data(const nnpass_blob* blob) {
  return blob != nullptr ? blob->content.data() : nullptr;
}
size_t nnpass_blob_size(const nnpass_blob* blob) { return blob != nullptr ? blob->content.size() : 0; }
void nnpass_blob_release(nnpass_blob* blob) { delete blob; }

nnpass_status nnpass_compile_to_memory(const nnpass_device* device, const nnpass_graph* graph,
                                       const nnpass_options* options, nnpass_blob** saved) {
  return create(saved, [&] { return nnpass_blob{compile_and_save(device, given(graph, "graph"), options)}; });
}

nnpass_status nnpass_compile_to_file(const nnpass_device* device, const nnpass_graph* graph,
                                     const nnpass_options* options, const char* path) {
  return guard([&] {
    const std::string name = given_text(path, "path");
    nnpass::write_file(name, compile_and_save(device, given(graph, "graph"), options).span());
  });
}

nnpass_status nnpass_graph_load_saved(const char* path, nnpass_graph** graph) {
  return create(graph, [&] {
    const nnpass::Bytes file = nnpass::read_file(given_text(path, "path"));
    return nnpass::with_context(nnpass::quote(path), [&] { return graph_of_saved(file); });
  });
}

nnpass_status nnpass_graph_parse_saved(const void* data, size_t bytes, nnpass_graph** graph) {
  return create(graph, [&] { return graph_of_saved(nnpass::Bytes::copy_of(given_bytes(data, bytes))); });
}
