#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "target/target.h"
#include "target/texture_format.h"

namespace nnpass::plan {

/// How an input or output lies in the application's memory.
struct PortLayout {
  enum class Kind : uint8_t {
    row_major,
    channels_last,
    strides,  ///< Those below, baked in.
    any,      ///< Whatever the tensor has when it is bound. Fast kernels may need a copy first.
    texture,  ///< Rows of texels in the format below, at any pitch.
  };

  Kind kind = Kind::row_major;
  std::vector<int64_t> strides;  ///< In elements.
  const TextureFormat* format = nullptr;
};

/// What the user says about the kernel of one node, or of all.
struct Schedule {
  /// The kernel to ask first. Where it declines, the usual order goes on.
  std::string pin;
  /// By the knob's name, or by "KERNEL.KNOB" for one kernel alone.
  std::map<std::string, int64_t> knobs;
  /// Registers for each thread. Zero is no cap.
  std::map<Api, int> max_registers;
};

/// What the tuner found best for one problem on one kind of device.
struct TuningEntry {
  std::string device;   ///< `device_key` of the target.
  std::string problem;  ///< Step::problem
  std::string kernel;
  std::string kernel_version;
  std::map<std::string, int64_t> knobs;
  int max_registers = 0;

  bool operator==(const TuningEntry&) const = default;
};

struct Options {
  /// By name. A port that is not listed is row-major.
  std::map<std::string, PortLayout> port_layouts;
  /// Inputs whose elements are the kernels' own arguments.
  std::set<std::string> by_value;
  /// For the random operators that have none of their own.
  std::optional<uint64_t> seed;
  /// The names of inputs, and of the outputs that feed them.
  std::map<std::string, std::string> fed_by;

  // Optimisations. Results agree, up to rounding, whichever are off.
  bool chains = true;   ///< One kernel may cover several nodes.
  bool layouts = true;  ///< Intermediates lie as kernels prefer, not row-major.
  bool concat_in_place = true;
  bool scratch_reuse = true;
  /// An output that updates an input may be written in place. Each run then says whether it is.
  bool updates = true;
  bool branches = true;  ///< Small independent steps may run side by side.

  std::set<std::string> disabled_kernels;
  std::map<std::string, double> priorities;  ///< In place of the kernels' own.
  /// Two kernels of one priority that both apply are an error, not a note.
  bool strict = false;

  Schedule schedule;
  /// By the name of any of the user's nodes that the kernel computes. These outrank `schedule`.
  std::map<std::string, Schedule> node_schedules;
  /// Both kinds of schedule outrank these. Of two for one problem and device, the later counts.
  std::vector<TuningEntry> tuning;
};

}  // namespace nnpass::plan
