#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "plan/program.h"
#include "runtime/device.h"
#include "runtime/run_state.h"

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
  const std::shared_ptr<Device>& shared_device() const { return device_; }
  /// Of one of plan::plans_of. The first fills persistent memory for all.
  Executable& executable(size_t part = 0) const { return *executables_.at(part); }
  const Region& persistent() const { return persistent_; }
  const std::shared_ptr<RandomStreams>& random_streams() const { return random_streams_; }
  /// Counts with another program from now on. Call it before threads share this one.
  void share_random_streams(std::shared_ptr<RandomStreams> streams) { random_streams_ = std::move(streams); }

  /// Scratch memory for one Bindings. It is empty while the program is evicted.
  using Scratch = std::unique_ptr<Allocation>;
  std::shared_ptr<const Scratch> allocate_scratch() const;

  /// Lets go of the persistent memory, and of the scratch memory that nnpass allocated, once the runs started
  /// have ended. The weights wait on the host. No other thread may be using the program or its Bindings.
  void evict();
  /// Brings the weights back, or moves them, into `persistent` if the application gives that memory. `owner`
  /// is kept for as long as they are there.
  void make_resident(std::optional<Region> persistent = std::nullopt, std::shared_ptr<Allocation> owner = {});
  /// Throws an Error if it is evicted. Otherwise gives a number that changes whenever its memory moves.
  int require_resident() const;
  bool is_resident() const { return is_resident_; }
  /// What nnpass has allocated on the device for it and its Bindings.
  int64_t device_bytes() const;

 private:
  void check_persistent(const Region& memory) const;
  std::vector<std::shared_ptr<Scratch>> scratches() const;

  std::shared_ptr<Device> device_;
  std::shared_ptr<const plan::Program> program_;
  std::shared_ptr<Allocation> persistent_owner_;
  Region persistent_;
  std::vector<std::unique_ptr<Executable>> executables_;

  bool is_resident_ = false;
  int evictions_ = 0;
  bool owns_persistent_ = false;
  std::vector<plan::Weights> evicted_weights_;
  std::shared_ptr<RandomStreams> random_streams_ = std::make_shared<RandomStreams>();
  mutable std::mutex scratch_mutex_;
  mutable std::vector<std::weak_ptr<Scratch>> scratches_;
};

}  // namespace nnpass::runtime
