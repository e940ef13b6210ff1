// What planning yields. It refers to no graph and to no device.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "ir/graph.h"
#include "plan/launch.h"
#include "plan/layout.h"
#include "target/target.h"
#include "target/texture_format.h"

namespace nnpass::plan {

/// For `state`, see run_state.h.
enum class Memory : uint8_t { input, output, persistent, scratch, state };

/// A range of memory that a step touches.
struct BufferUse {
  Memory memory = Memory::scratch;
  int port = 0;        ///< Which input or output.
  int64_t offset = 0;  ///< In bytes; a multiple of kAlignment, and 0 in an input or output.
  int64_t bytes = 0;   ///< At the largest sizes.
  bool written = false;
  ir::ValueId value = -1;  ///< Its key in Program::tensors.
};

/// What lies in a buffer.
struct StoredTensor {
  DataType type = DataType::f32;
  ir::Shape shape;
  Layout layout;
  /// A kernel's workspace or copy, and no value of the graph. Parts of it may never be written.
  bool is_private = false;
};

/// A choice that a kernel leaves open, and what was taken.
struct Knob {
  std::string name;
  int64_t value = 0;
  std::vector<int64_t> choices;
};

/// What some steps do, in the units that a profile prices; see plan/cost.h.
struct Work {
  int steps = 1;
  /// Of the tensors that are read and written.
  double bytes = 0;
  /// On matrix units, with all padding, at float16's rate. A multiply-add is two.
  double matrix_operations = 0;
  /// What else keeps the busiest processor busy, by the name of its price.
  std::map<std::string, double> counts;
};

/// A kernel that was considered for a node, and what became of it.
struct Candidate {
  enum class Outcome : uint8_t { chosen, outranked, declined, disabled, failed };

  std::string kernel;
  double priority = 0;
  Outcome outcome = Outcome::chosen;
  std::string reason;
  std::vector<Knob> knobs;  ///< Those that it declared before it answered.
  std::string problem;      ///< What it was asked, if that is not the step's own problem.

  // If it made an offer that can be estimated, which those for an opaque node cannot.
  int nodes = 0;  ///< How many of the graph's it would compute.
  Work work;
  /// The estimate for all its steps, and for the copies that it would need first.
  double seconds = 0;
  /// The estimate for the later nodes that it would compute too, if they were left to other kernels.
  double saved_seconds = 0;
};

struct Step {
  std::string kernel;
  std::vector<std::string> nodes;  ///< The user's nodes that it computes.
  std::vector<Knob> knobs;
  std::vector<BufferUse> buffers;
  Launch launch;

  std::vector<Candidate> candidates;  ///< In the order of asking.
  /// What the kernel was asked to compute, as a key that is the same in any model.
  std::string problem;
  /// Shared by the steps of one offer, and the copies that it asked for.
  int group = 0;
  /// For all steps of the offer, at the largest sizes. A multiply-add is two.
  double operations = 0;
  /// The estimate, at the largest sizes.
  double seconds = 0;

  /// Otherwise it need not wait for the steps of other branches since the phase began; see plan/branches.h.
  bool begins_phase = true;
  int branch = 0;
  /// It copies an input to the output that updates it, which is no work if the two are bound to one tensor,
  /// or it computes how much to copy. Such steps come before all others.
  bool is_copy_for_update = false;
};

/// An input that one step may overwrite with an output, since each thread reads just the element that it
/// writes. The two must start at one address.
struct InPlace {
  int input = 0;
  /// It reads at the coordinates that it writes at. Otherwise it is known to read at the same offset.
  bool needs_same_strides = false;
};

struct Port {
  std::string name;
  DataType type = DataType::f32;
  ir::Shape shape;
  Layout layout;  ///< Plain strides.
  /// Its strides are named sizes of their own, but for dimensions that are always 1.
  bool takes_any_strides = false;
  /// If it is a texture. Its rows may then lie any number of texels apart.
  const TextureFormat* texture = nullptr;
  /// Where in scratch memory the texels are copied, for an API whose images are not plain memory.
  int64_t staging_offset = 0;
  /// For an input that is passed by value: its elements' bits are the named sizes from this one on.
  int first_value_size = -1;
  /// For an input that takes what an output was in the run before, that output.
  int fed_by = -1;
  /// A phase is the steps between two barriers or joins. An output may overlap an input in any way if it is
  /// first written in a later phase than the input is last read in.
  int last_read_phase = INT32_MAX;
  int first_written_phase = 0;
  /// For an output.
  std::vector<InPlace> in_place;
  /// For an output that is an input with a part replaced or appended: that input, and the named size that is
  /// 0 if the two have the same start and strides, and otherwise 1. See plan/updates.h.
  int updated_input = -1;
  int copy_size = -1;

  bool is_by_value() const { return first_value_size >= 0; }
};

/// Content for persistent memory.
struct Weights {
  int64_t offset = 0;
  Bytes content;
};

struct Program {
  Target target;
  /// Each is, by itself, a dimension, a stride or the `copy_size` of some port, or an element of one that is
  /// passed by value.
  std::vector<ir::NamedSize> sizes;
  std::vector<ir::Requirement> requirements;
  std::vector<Port> inputs;
  std::vector<Port> outputs;

  std::vector<Weights> weights;
  int64_t persistent_bytes = 0;
  int64_t scratch_bytes = 0;
  /// The largest set of tensors alive at once: what no placement of scratch memory can go below.
  int64_t peak_live_bytes = 0;

  std::vector<Step> steps;
  std::map<ir::ValueId, StoredTensor> tensors;
  /// What the user should hear of, one line each: ties, and settings that had no effect.
  std::vector<std::string> notes;

  /// For each Bindings. It is 0 unless the program draws random numbers or checks indices.
  int64_t state_bytes = 0;
  std::optional<uint64_t> seed;  ///< For the random operators that have none of their own.
  /// By the number of the check.
  std::vector<ir::IndexMessage> index_messages;

  /// In place of `steps`: a plan for each part of the sizes' ranges; see plan/parts.h.
  std::vector<Program> parts;
};

}  // namespace nnpass::plan
