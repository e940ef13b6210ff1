// What the C API's handles hold. Each shares the ownership of what it depends on.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "frontend/ops/model.h"
#include "nnpass/nnpass.h"
#include "plan/options.h"
#include "runtime/bindings.h"

namespace nnpass::compile {
class DeferredBindings;
class DeferredProgram;
}  // namespace nnpass::compile

namespace nnpass::runtime {
struct DebugLayer;
}

namespace nnpass::custom {
struct Registry;
}

namespace nnpass::api {
class DefaultVariants;
struct SavedParts;
}  // namespace nnpass::api

struct nnpass_text {
  std::string text;
};

struct nnpass_options {
  std::vector<std::pair<std::string, std::string>> settings;
  std::shared_ptr<const nnpass::custom::Registry> registry;
  nnpass_log_function log = nullptr;
  void* log_user = nullptr;
  nnpass_compile_progress_function progress = nullptr;
  void* progress_user = nullptr;
};

struct nnpass_device {
  explicit nnpass_device(std::shared_ptr<nnpass::runtime::Device> opened)
      : device(std::move(opened)), api(to_string(device->target().api)), name(device->name()) {}

  std::shared_ptr<nnpass::runtime::Device> device;
  std::string api;
  std::string name;
};

struct nnpass_tensor {
  std::shared_ptr<nnpass::runtime::Device> device;
  std::shared_ptr<nnpass::runtime::Allocation> allocation;  ///< None for the application's pointers.
  nnpass::runtime::Tensor tensor;                           ///< With explicit strides.
  bool is_image = false;
  /// For an image of video, whose luma the rest stands for.
  std::shared_ptr<const nnpass_tensor> chroma;
};

struct nnpass_graph {
  nnpass::ops::Model model;
  std::map<std::string, nnpass::plan::PortLayout> input_layouts;
  /// For each input, with NNPASS_FREE for what is free.
  std::vector<std::vector<int64_t>> input_sizes;
  std::vector<std::vector<int64_t>> default_sizes;
  std::set<std::string> value_names;
  std::shared_ptr<const nnpass::api::SavedParts> saved;  ///< If it came from a saved program.
};

struct nnpass_program {
  std::shared_ptr<nnpass::runtime::LoadedProgram> loaded;  ///< None if it was compiled for a target.
  std::shared_ptr<const nnpass::plan::Program> program;
  std::vector<nnpass::runtime::TensorDescription> largest_inputs;
  std::vector<nnpass::runtime::TensorDescription> largest_outputs;
  /// In place of `loaded`, if it compiles as it runs. `program` then has only the ports' names, and a note.
  std::shared_ptr<nnpass::compile::DeferredProgram> deferred;
  std::shared_ptr<const nnpass::runtime::DebugLayer> debug;  ///< None unless it is on.
  std::shared_ptr<nnpass::api::DefaultVariants> variants;    ///< None unless inputs still have defaults.
  bool is_saved_code = false;
};

struct nnpass_bindings {
  /// It has one of these two. For recording, go through api::recordable.
  std::shared_ptr<nnpass::runtime::Bindings> bindings;
  std::shared_ptr<nnpass::compile::DeferredBindings> deferred;
  std::map<std::string, nnpass_tensor> tensors;  ///< By the name of the port.
  std::shared_ptr<nnpass::runtime::Allocation> scratch;
  std::map<std::string, nnpass::runtime::TensorDescription> described_outputs;
  std::shared_ptr<const nnpass::runtime::DebugLayer> debug;
  std::shared_ptr<nnpass::api::DefaultVariants> variants;
  std::set<std::string> replaced_defaults;
  std::optional<nnpass::runtime::Region> given_scratch;
  std::set<std::string> outputs_made_by_runs;
};

struct nnpass_completion {
  std::shared_ptr<nnpass::runtime::Bindings> bindings;
  std::unique_ptr<nnpass::runtime::Completion> completion;  ///< None if the run was over when it returned.
  /// The end of what hands the outputs over to another API.
  std::unique_ptr<nnpass::runtime::Completion> handover;
};

namespace nnpass::api {

/// Throws an Error if it was compiled for a target, or compiles as it runs.
const std::shared_ptr<runtime::LoadedProgram>& loaded_program(const nnpass_program* program);
/// Throws an Error if the tensor is of another device.
runtime::Region memory_for(const runtime::LoadedProgram& program, const nnpass_tensor& tensor);

inline std::span<const std::pair<std::string, std::string>> settings_of(const nnpass_options* options) {
  if (options == nullptr) return {};
  return options->settings;
}

/// Binds the port of that name, or both planes of a video frame, and keeps the memory alive.
void bind_tensor(nnpass_bindings& bindings, std::string_view name, const nnpass_tensor& tensor);
/// Refuses a program that compiles as it runs, and says why it does.
runtime::Bindings& recordable(const nnpass_bindings& bindings);
/// Null if the model runs in stages.
std::shared_ptr<runtime::Bindings> ready_to_run(const nnpass_bindings& bindings);

}  // namespace nnpass::api
