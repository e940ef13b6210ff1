// How one step of a program is started: a GPU dispatch, or a task for the CPU's threads.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ir/expr.h"

namespace nnpass::plan {

/// One kernel for the target's API. It holds no name from the user's model, and equal kernels have equal
/// text, so that they are compiled once.
struct Code {
  std::string entry;
  std::string source;  ///< CUDA C++ or HLSL, or the bytes of SPIR-V.
};

/// A kernel's parameters are the step's buffers, then `scalars` as 32-bit integers.
struct Dispatch {
  Code code;
  std::array<ir::Expr, 3> grid = {1, 1, 1};  ///< In workgroups. An empty one is skipped.
  std::array<int, 3> workgroup = {1, 1, 1};
  std::vector<ir::Expr> scalars;
  /// It may run as several dispatches, each of some workgroups along the first axis.
  bool is_divisible = false;

  // Vulkan only.
  /// For each buffer, how many bindings it takes, each of Target::max_binding_bytes. Empty for one each.
  std::vector<int> bindings;
  /// The kernel needs full subgroups of the target's size.
  bool uses_subgroups = false;

  /// Generated HLSL of shader model 6: the bytes in an element of each binding, or 0 for a raw buffer.
  std::vector<int> strides;

  // CUDA only.
  int dynamic_shared_bytes = 0;
  std::array<int, 3> cluster = {1, 1, 1};
  /// The kernel itself waits for the one before it (`griddepcontrol.wait`), so it may be started early.
  bool starts_early = false;
  /// The user's cap for each thread, or 0. The planner sets it, and whoever compiles the code applies it.
  int max_registers = 0;
};

/// Work for the CPU, in pieces that can run in any order and on any thread.
class HostTask {
 public:
  struct Call {
    std::span<std::byte* const> buffers;
    std::span<const int64_t> sizes;  ///< The program's named sizes.
    std::byte* thread_memory = nullptr;
  };

  virtual ~HostTask() = default;
  virtual int64_t pieces(std::span<const int64_t> sizes) const = 0;
  /// What `run` needs in Call::thread_memory.
  virtual int64_t thread_bytes() const = 0;
  virtual void run(const Call& call, int64_t piece) const = 0;
};

using Launch = std::variant<Dispatch, std::shared_ptr<const HostTask>>;

}  // namespace nnpass::plan
