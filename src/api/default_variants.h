// Binding a tensor to an input that has a default, and so was compiled as a constant.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "api/common/handles.h"
#include "compile/options.h"

namespace nnpass::api {

/// A program's other forms, each with some of those inputs as inputs. Threads may share it.
class DefaultVariants {
 public:
  DefaultVariants(const nnpass_device& device, const ops::Model& model, compile::Options options);

  bool has_default(std::string_view name) const { return names_.contains(name); }
  /// Call it before the first is compiled.
  void share_random_streams(std::shared_ptr<runtime::RandomStreams> streams) {
    streams_ = std::move(streams);
  }
  /// Compiles it the first time.
  const nnpass_program& with_inputs(const std::set<std::string>& names);
  /// Of those compiled so far.
  void for_each_loaded(const std::function<void(runtime::LoadedProgram&)>& visit);
  int64_t compiles();

 private:
  const nnpass_device device_;
  const compile::Options options_;
  std::set<std::string, std::less<>> names_;
  std::optional<ops::Model> model_;
  std::shared_ptr<runtime::RandomStreams> streams_;

  std::mutex mutex_;
  std::map<std::set<std::string>, nnpass_program> compiled_;
};

std::shared_ptr<runtime::RandomStreams> random_streams_of(const nnpass_program& program);
/// Gives the program and all its forms that count, so that no two draw the same numbers from a seed.
void share_random_streams(const nnpass_program& program,
                          const std::shared_ptr<runtime::RandomStreams>& streams);

/// The program itself, which must be loaded, and then its variants.
void for_each_loaded(const nnpass_program* program,
                     const std::function<void(runtime::LoadedProgram&)>& visit);

}  // namespace nnpass::api
