#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plan/explain.h"
#include "plan/kernel.h"
#include "runtime/device.h"
#include "target/target.h"

namespace nnpass::devices {

struct DeviceSummary {
  std::string name;
  Target target;
  int64_t memory_bytes = 0;
  /// A GPU API that runs on the CPU. It is never picked unless it is asked for.
  bool is_software = false;
  /// As runtime::Device::compiler gives it.
  std::string compiler;
};

struct DeviceOptions {
  int index = 0;
  int threads = 0;  ///< CPU: 0 for one on each core.
};

/// One API, as the front ends see it.
struct Backend {
  Api api;
  /// Throws an Error that says what is missing if the API cannot be used on this machine.
  std::vector<DeviceSummary> (*list_devices)();
  std::shared_ptr<runtime::Device> (*open)(const DeviceOptions& options);
  /// A typical device of an architecture ("sm_90a"), for compiling without one.
  Target (*target_named)(std::string_view architecture);
  std::vector<plan::Kernel> (*kernels)();

  /// Turns a program's sources into code that loads with no compiler, or throws a runtime::StepError.
  using Precompiler = std::function<void(plan::Program&)>;
  /// Null if loading never needs a compiler. `is_present` if the target is of a device of this machine.
  Precompiler (*precompiler)(const Target& target, bool is_present) = nullptr;

  /// Refuses the mistakes in a custom kernel's code that would crash a driver instead of failing to compile,
  /// and fills in what the code says of itself. Every GPU back end has one.
  void (*check_custom_code)(plan::Dispatch& dispatch, size_t buffers, const Target& target) = nullptr;
  /// With ApiTraits::has_custom_epilogues: the source that precedes a custom kernel's and does the node's
  /// stores, `count` values of `type` along `axis` at once. It adds their buffers to the signature.
  std::string (*custom_epilogue)(plan::Signature& signature, const ir::Node& node, DataType type, int count,
                                 int axis, std::span<const int> listed) = nullptr;

  // These two are null unless the compiler works without a device and reports on its result.
  /// Unless `stem` is empty, it writes listings to files whose names begin with it.
  plan::CodeFacts (*inspect)(const Target&, const plan::Dispatch&, const std::string& stem) = nullptr;
  /// Why a device would fail to load the kernel, if it would.
  std::optional<std::string> (*obstacle_to_loading)(const Target&, const plan::Dispatch&) = nullptr;
};

/// The back ends of this build, the preferred one first.
std::span<const Backend> all();

}  // namespace nnpass::devices
