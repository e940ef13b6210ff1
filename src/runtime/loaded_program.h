#pragma once

#include <memory>
#include <optional>

#include "plan/program.h"
#include "runtime/device.h"

namespace nnpass::runtime {

/// A program that is ready to run on one device. Threads may share it.
class LoadedProgram {
 public:
  /// Compiles the steps and uploads the weights: into `persistent` if the application gives that memory.
  LoadedProgram(std::shared_ptr<Device> device, plan::Program program,
                std::optional<Region> persistent = std::nullopt);

  /// Without its `weights`, which only the device has by now.
  const plan::Program& program() const { return *program_; }
  Device& device() const { return *device_; }
  Executable& executable() const { return *executable_; }
  const Region& persistent() const { return persistent_; }

 private:
  std::shared_ptr<Device> device_;
  std::shared_ptr<const plan::Program> program_;
  std::unique_ptr<Allocation> own_persistent_;
  Region persistent_;
  std::unique_ptr<Executable> executable_;
};

}  // namespace nnpass::runtime
