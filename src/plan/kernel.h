// What a kernel and the planner say to each other.
//
// For each node the planner asks the kernels for an offer, and takes the one that the user put first, or else
// the cheapest. It then settles all layouts from the offers' layout preferences, and has each offer build its
// steps.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "plan/launch.h"
#include "plan/layout.h"
#include "plan/program.h"
#include "target/target.h"

namespace nnpass::plan {

/// A node in need of a kernel, and what may be known about it before layouts are settled.
class Site {
 public:
  const ir::Graph& graph;
  const ir::Uses& uses;
  const Target& target;
  ir::NodeId id;
  /// float32 products may round their operands to TF32.
  bool allows_tf32;

  const ir::Node& node() const { return graph.nodes[id]; }

  /// The layout of an input, an output or a constant. Null for a value whose layout is still open.
  virtual const Layout* fixed_layout(ir::ValueId value) const = 0;

  /// Declares a knob, and gives the user's setting or else `usual`. The kernel declines a combination
  /// that it cannot run.
  virtual int64_t knob(const std::string& name, int64_t usual, std::vector<int64_t> choices) = 0;

 protected:
  Site(const ir::Graph& graph, const ir::Uses& uses, const Target& target, ir::NodeId id, bool allows_tf32)
      : graph(graph), uses(uses), target(target), id(id), allows_tf32(allows_tf32) {}
  ~Site() = default;
};

class Signature;

/// Where an offer puts its steps, once layouts are settled. The graph's nodes stay where they are
/// meanwhile, but its `values` grow.
class Builder {
 public:
  virtual const ir::Graph& graph() const = 0;
  virtual const Target& target() const = 0;
  virtual Layout layout(ir::ValueId value) const = 0;

  /// Stores an operand, in its type, as a new value. A constant one is computed now, into persistent
  /// memory: this is how weights are packed. Any other gets a step of its own, and scratch memory.
  virtual ir::ValueId materialize(const ir::Operand& operand, const MemoryFormat& memory_format) = 0;

  /// Row-major weights that the kernel has packed by itself, where an expression would be slow to evaluate.
  virtual ir::ValueId add_constant(DataType type, const ir::Shape& shape, Bytes content) = 0;

  /// Likewise, for weights that `convert` makes of a constant operand's row-major content. Calls with the
  /// same operand, type and shape share one value, so those must determine what `convert` does.
  virtual ir::ValueId convert_constant(const ir::Operand& operand, DataType type, const ir::Shape& shape,
                                       const std::function<Bytes(const Bytes&)>& convert) = 0;

  /// Row-major scratch memory for this offer's own steps. It starts out undefined.
  virtual ir::ValueId workspace(DataType type, const ir::Shape& shape) = 0;

  virtual void add_step(const Signature& signature, Launch launch) = 0;
  /// Leaves part of the work to whichever kernel takes this node.
  virtual void add_node(ir::Node node) = 0;
  /// Plans the body once, and adds its steps for each turn that there can be. The values are row-major, one
  /// for each port of the body. A state's two values take each other's place after every turn.
  virtual void add_loop(const ir::Loop& loop, std::vector<ir::ValueId> inputs,
                        std::vector<ir::ValueId> outputs) = 0;

 protected:
  ~Builder() = default;
};

/// The buffers of one step, numbered in the order that they are first named. On a GPU each starts at a
/// multiple of 16 bytes, and only what lies within its layout's span may be touched.
class Signature {
 public:
  struct Buffer {
    ir::ValueId value;
    DataType type;
    bool written;
    /// In persistent memory, so no earlier step of the run changes it.
    bool is_constant;
  };

  explicit Signature(const Builder& builder) : builder_(builder) {}

  int read(ir::ValueId value) { return number_of(value, false); }
  int write(ir::ValueId value) { return number_of(value, true); }

  /// Turns each load of a value at an index into a load of a buffer at one offset, in elements.
  ir::Expr flatten(const ir::Expr& expr);
  /// Likewise: `value` becomes a buffer's number, and `index` one offset.
  ir::Store flatten(const ir::Store& store);

  const std::vector<Buffer>& buffers() const { return buffers_; }

 private:
  int number_of(ir::ValueId value, bool written);

  const Builder& builder_;
  std::vector<Buffer> buffers_;
};

struct Offer {
  /// Later nodes that the kernel computes as well. Values passed among them are never stored, so nothing
  /// else may need those. The steps go where the last of the nodes stood.
  std::vector<ir::NodeId> also_covers;
  /// A reader's preference outranks the writer's, and none is sure to be met.
  std::map<ir::ValueId, MemoryFormat> layout_preferences;
  std::function<void(Builder&)> build;
  /// The planner adds what the nodes themselves tell: their tensors' bytes, and their element-wise work.
  Work work;
  /// For each operand that the kernel has to copy to another layout or type first, the bytes that this moves.
  std::vector<double> conversions;
  /// It is one step that takes each point of a Map once, and loads what a store needs before it stores.
  bool can_work_in_place = false;
  /// It knows that a node of its chain may write only a part of a value; see plan/updates.h.
  bool takes_updates = false;
};

struct Decline {
  std::string reason;  ///< For `explain`: "needs sm_80".
};

using Answer = std::variant<Offer, Decline>;

/// Built-in priorities, which count against custom and re-ranked kernels. Lower wins.
namespace priority {
inline constexpr double kChain = 10;        ///< Several nodes as one kernel.
inline constexpr double kSpecialised = 20;  ///< For one family of shapes or of devices.
inline constexpr double kTuned = 30;        ///< A back end's general fast kernel.
inline constexpr double kShared = 40;       ///< A fast kernel in the kernel language.
inline constexpr double kLastResort = 100;  ///< Runs any node through its definition.
}  // namespace priority

struct Kernel {
  std::string name;  ///< "cuda.conv_mma"
  double priority = priority::kTuned;
  std::function<Answer(Site&)> offer;
  /// Changes when the kernel is edited, which retires its entries in tuning files.
  /// If it is empty, the library's own version stands for it.
  std::string version;
  /// For the application's kernels, which are asked about the Opaque nodes of this operator and no others.
  std::string op;
  /// It is asked about Routine nodes and no others.
  bool is_for_routines = false;
};

}  // namespace nnpass::plan
