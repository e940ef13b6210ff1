// What the C API's handles hold. Each shares the ownership of what it depends on.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "nnpass/nnpass.h"
#include "ops/model.h"
#include "plan/options.h"
#include "runtime/bindings.h"

struct nnpass_text {
  std::string text;
};

struct nnpass_options {
  std::vector<std::pair<std::string, std::string>> settings;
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
  std::shared_ptr<nnpass::runtime::Allocation> allocation;  ///< None for the application's memory.
  nnpass::runtime::Tensor tensor;                           ///< With explicit strides.
};

struct nnpass_graph {
  nnpass::ops::Model model;
  std::map<std::string, nnpass::plan::PortLayout> input_layouts;
  /// For each input, with NNPASS_FREE for what is free.
  std::vector<std::vector<int64_t>> input_sizes;
  std::set<std::string> value_names;
};

struct nnpass_program {
  std::shared_ptr<nnpass::runtime::LoadedProgram> loaded;  ///< None if it was compiled for a target.
  std::shared_ptr<const nnpass::plan::Program> program;
  std::vector<nnpass::runtime::TensorDescription> largest_inputs;
  std::vector<nnpass::runtime::TensorDescription> largest_outputs;
};

struct nnpass_bindings {
  std::shared_ptr<nnpass::runtime::Bindings> bindings;
  /// By the name of the port. They come after `bindings` so that they go before the device does.
  std::map<std::string, std::shared_ptr<nnpass::runtime::Allocation>> allocations;
  std::map<std::string, nnpass::runtime::TensorDescription> described_outputs;
};

struct nnpass_completion {
  std::shared_ptr<nnpass::runtime::Bindings> bindings;
  std::unique_ptr<nnpass::runtime::Completion> completion;
};

namespace nnpass::api {

inline std::span<const std::pair<std::string, std::string>> settings_of(const nnpass_options* options) {
  if (options == nullptr) return {};
  return options->settings;
}

}  // namespace nnpass::api
