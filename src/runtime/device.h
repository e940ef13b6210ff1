// What a back end implements in order to run programs.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "plan/program.h"
#include "target/target.h"

namespace nnpass::runtime {

/// Memory that someone else owns.
struct Region {
  /// A host pointer, a CUdeviceptr or a buffer handle, as the device's API has it.
  uint64_t handle = 0;
  int64_t offset = 0;
  int64_t bytes = 0;

  bool operator==(const Region&) const = default;
};

/// Device memory, aligned to kAlignment. Destroying it waits for work that still uses it.
class Allocation {
 public:
  virtual ~Allocation() = default;
  virtual Region region() const = 0;
};

/// Memory that both the host and the device's kernels reach. The host sees a run's writes once it has ended.
class MappedAllocation : public Allocation {
 public:
  virtual std::byte* data() const = 0;
};

/// Where a Region is, in terms that are the same for all handles to one buffer or image.
struct Location {
  struct Rectangle {
    uint64_t subresource = 0;
    int64_t x = 0;
    int64_t y = 0;
    int64_t width = 0;
    int64_t height = 0;
  };

  uint64_t object = 0;  ///< 0 where all memory has addresses.
  int64_t offset = 0;
  std::optional<Rectangle> image;
};

/// All that one run needs, already checked against the program.
struct Arguments {
  std::vector<int64_t> sizes;
  std::vector<Region> inputs;
  std::vector<Region> outputs;
  Region persistent;
  Region scratch;
  Region state;

  /// Where a step's buffer starts, and how much of it there is.
  Region locate(const plan::BufferUse& use) const;
};

/// A stretch of a run. By default it is all of it.
struct Slice {
  struct Place {
    size_t step = 0;
    uint32_t group = 0;  ///< Along the first axis; 0 unless the step is a divisible dispatch.

    bool operator==(const Place&) const = default;
  };

  Place begin;
  Place end = {SIZE_MAX};
  /// Images are read by the first slice and written by the last, even if those have no steps.
  bool is_first = true;
  bool is_last = true;

  /// The step's workgroups from the first of these up to the second, if it has `groups` in all.
  uint32_t first_group(size_t step) const { return step == begin.step ? begin.group : 0; }
  uint32_t end_group(size_t step, uint32_t groups) const { return step == end.step ? end.group : groups; }
  bool touches(size_t step) const {
    return begin.step <= step && step <= end.step && first_group(step) < end_group(step, UINT32_MAX);
  }
  bool operator==(const Slice&) const = default;
};

/// The end of one run.
class Completion {
 public:
  virtual ~Completion() = default;
  virtual bool is_done() = 0;
  virtual void wait() = 0;
};

/// The back end's side of one Bindings. One thread uses it at a time.
class Runner {
 public:
  virtual ~Runner() = default;

  /// Called before a run if anything changed. It neither compiles nor allocates device memory, and runs
  /// that were already started keep their arguments.
  virtual void set(const Arguments& arguments) = 0;
  /// Starts a run on the device's queue or stream.
  virtual std::unique_ptr<Completion> run() = 0;

  /// The seconds that this many runs take back to back, by the device's timer.
  virtual double time(int runs) = 0;
  /// The seconds that each step takes. The whole run must be selected.
  virtual std::vector<double> time_steps() = 0;

  /// What is run, recorded and timed from now on.
  void select(const Slice& slice) { slice_ = slice; }
  const Slice& slice() const { return slice_; }

 private:
  Slice slice_;
};

/// What Device::load throws when one step's code cannot be compiled or cannot run on this device.
class StepError : public Error {
 public:
  StepError(Fault fault, size_t step, const std::string& message) : Error(fault, message), step_(step) {}
  size_t step() const { return step_; }

 private:
  size_t step_;
};

class Device;

/// A program's kernels, ready on a device. Threads may share it.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual std::unique_ptr<Runner> make_runner() = 0;

  /// Puts the weights in place, by default with Device::upload.
  virtual void fill_persistent(Device& device, const Region& persistent,
                               std::span<const plan::Weights> weights);
  /// It has its own copy of them, so none need be taken before persistent memory is freed.
  virtual bool keeps_weights() const { return false; }
};

/// Threads may share it. Its owner keeps it alive for as long as anything that it made.
class Device {
 public:
  virtual ~Device() = default;

  virtual const Target& target() const = 0;
  /// What saved code may use. That is more than `target` if this machine's compiler is what limits that.
  virtual const Target& loadable_target() const { return target(); }
  /// "NVIDIA H100 80GB HBM3"
  virtual std::string name() const = 0;
  /// Where kernels can be compiled in several ways: which one is used, and what rules out a better one.
  virtual std::string compiler() const { return ""; }

  virtual std::unique_ptr<Allocation> allocate(int64_t bytes) = 0;
  /// By default it is what `allocate` gives, on a device whose memory is the host's.
  virtual std::unique_ptr<MappedAllocation> allocate_mapped(int64_t bytes);
  /// By default a handle is an address on the CPU and on CUDA, and elsewhere the only one of its buffer.
  virtual Location location_of(const Region& memory) const;
  /// Both come after the runs already started, and return when the copy is done.
  virtual void upload(const Region& to, std::span<const std::byte> from) = 0;
  virtual void download(const Region& from, std::span<std::byte> to) = 0;

  /// Throws an Error that names the fix if the API's own rules keep this memory from being bound. `port` is
  /// null for persistent and scratch memory.
  virtual void check_binding(const plan::Port* /*port*/, bool /*is_output*/, const Region& /*memory*/) const {
  }

  /// Compiles the steps' code, or finds it in a cache. Persistent memory is not its concern.
  virtual std::unique_ptr<Executable> load(std::shared_ptr<const plan::Program> program) = 0;
};

}  // namespace nnpass::runtime
