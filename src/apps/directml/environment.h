// What reaches an unchanged program through environment variables, and what it is told.
// docs/reference/environment.md lists the variables.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "apps/directml/interface.h"
#include "compile/planner.h"
#include "plan/program.h"

namespace nnpass::directml {

/// Threads may share it.
class Log {
 public:
  Log(ID3D12Device* device, bool is_debug_layer);

  bool is_on() const { return is_debug_layer_ || file_; }
  void turn_on_debug_layer() { is_debug_layer_ = true; }
  void mute(bool is_muted) { is_muted_ = is_muted; }

  void note(const std::string& message) const noexcept { write(message, false); }
  void error(const std::string& message) const noexcept { write(message, true); }

 private:
  void write(const std::string& message, bool is_error) const noexcept;

  [[maybe_unused]] ID3D12Device* device_;
  bool is_debug_layer_;
  std::atomic<bool> is_muted_ = false;
  std::optional<std::string> file_;
  mutable std::mutex mutex_;
};

/// NNPASS_OPTIONS, and the kernels of NNPASS_DIRECTML_PLUGINS.
compile::Options options_from_environment();

/// If NNPASS_DIRECTML_TUNE names a file: searches on a queue of its own, and adds what it finds to that file
/// and to the options.
void tune_if_asked(const compile::Planner::Lower& lower, compile::Options& options, ID3D12Device* device,
                   const Log& log);

/// Into the folder NNPASS_DIRECTML_EXPLAIN, if that is set.
void write_explanation(const plan::Program& program, std::string_view title);

/// Whether compiles are tuned or explained, so that none may be saved by reusing another.
bool is_each_compile_wanted();

}  // namespace nnpass::directml
