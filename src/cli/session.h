#pragma once

#include <string>
#include <vector>

#include "cli/arguments.h"
#include "cli/files/array.h"

namespace nnpass::cli {

/// The user's model, compiled for their device and bound to their files.
struct Session {
  Device device;
  Program program;
  Bindings bindings;
  std::vector<Port> outputs;

  std::vector<std::string> output_files;  ///< "" for an output that is not to be written.
  double compile_seconds = 0;

  /// "cuda (NVIDIA H200)"
  std::string device_text() const;

  /// After a run.
  Array download(size_t output) const;
  void write_outputs(const PictureOptions& picture) const;
  /// What compiling had to say, such as settings that had no effect.
  void print_notes() const;
};

enum class MissingInputs { refused, random };

/// On `opened`, if the device is open already.
Session open_session(const Arguments& arguments, MissingInputs missing, const Device* opened = nullptr);

}  // namespace nnpass::cli
