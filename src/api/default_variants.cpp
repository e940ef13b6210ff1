#include "api/default_variants.h"

#include "api/programs.h"
#include "base/error.h"
#include "compile/defaults.h"
#include "compile/deferred_program.h"

namespace nnpass::api {
namespace {

/// Old exports list all their weights as inputs, and a program is not to hold those twice.
constexpr size_t kMostDefaultBytes = size_t{16} << 20;

}  // namespace

DefaultVariants::DefaultVariants(const nnpass_device& device, const ops::Model& model,
                                 compile::Options options)
    : device_(device), options_(std::move(options)) {
  const std::optional<ops::Model> opened = compile::with_defaults_as_inputs(model, options_);
  size_t bytes = 0;
  for (const ops::Input& input : opened ? opened->defaults : model.defaults) {
    names_.insert(input.name);
    bytes += model.constants.at(input.name).content.size();
  }
  if (!names_.empty() && bytes <= kMostDefaultBytes) model_ = model;
}

const nnpass_program& DefaultVariants::with_inputs(const std::set<std::string>& names) {
  // A history belongs to one program.
  if (!model_ || !options_.feedback.empty()) {
    fail(Fault::unsupported,
         "its default was compiled in as a constant; name it in the compile option input");
  }
  const std::lock_guard lock(mutex_);
  if (const auto found = compiled_.find(names); found != compiled_.end()) return found->second;
  compile::Options options = options_;
  options.inputs.insert(names.begin(), names.end());
  nnpass_program variant = compiled_handle(device_, *model_, options);
  api::share_random_streams(variant, streams_);
  return compiled_[names] = std::move(variant);
}

void DefaultVariants::for_each_loaded(const std::function<void(runtime::LoadedProgram&)>& visit) {
  const std::lock_guard lock(mutex_);
  for (const auto& [names, program] : compiled_) {
    if (program.loaded != nullptr) visit(*program.loaded);
  }
}

int64_t DefaultVariants::compiles() {
  const std::lock_guard lock(mutex_);
  int64_t count = 0;
  for (const auto& [names, program] : compiled_) count += compiles_of(program);
  return count;
}

std::shared_ptr<runtime::RandomStreams> random_streams_of(const nnpass_program& program) {
  return program.deferred != nullptr ? program.deferred->random_streams()
                                     : loaded_program(&program)->random_streams();
}

void share_random_streams(const nnpass_program& program,
                          const std::shared_ptr<runtime::RandomStreams>& streams) {
  if (program.deferred != nullptr) {
    program.deferred->share_random_streams(streams);
  } else {
    loaded_program(&program)->share_random_streams(streams);
  }
  if (program.variants != nullptr) program.variants->share_random_streams(streams);
}

void for_each_loaded(const nnpass_program* program,
                     const std::function<void(runtime::LoadedProgram&)>& visit) {
  visit(*loaded_program(program));
  if (program->variants != nullptr) program->variants->for_each_loaded(visit);
}

}  // namespace nnpass::api
