#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "ir/node.h"

namespace nnpass::ir {

/// A position in Graph::nodes.
using NodeId = int32_t;

/// A tensor: an input, a constant, or what one store writes. It has no layout until it is planned.
struct Value {
  DataType type = DataType::f32;
  Shape shape;
  std::optional<Bytes> constant;  ///< Row-major.
  /// A constant that is expanded only as it is used, since what is computed from it is much larger.
  bool stays_packed = false;
  /// A cache whose places after the newest entry hold nothing. An update in place need not clear them.
  bool has_unused_places = false;
};

/// An input or output, under the name that the application binds it by.
struct Port {
  std::string name;
  ValueId value = -1;
};

struct NamedSize {
  std::string name;
  Interval range;
};

/// What the named sizes must satisfy beyond their ranges. Checked when the program is bound.
struct Requirement {
  Expr condition;
  std::string message;
};

/// The message for an index that is out of range: the index goes between the two parts.
struct IndexMessage {
  std::string before;
  std::string after;
};

/// Indices that only a run can tell to be in range.
struct IndexCheck {
  Operand indices;  ///< A vector of int64.
  Expr low;
  Expr high;  ///< Included.
  /// The values that the operator added. If no output needs any of them, its indices do not matter.
  ValueId first_result = 0;
  ValueId end_result = 0;
  std::string node;
  IndexMessage message;
};

/// A value in the memory that lasts from one run to the next; see plan/run_state.h.
struct StateValue {
  ValueId value = -1;
  int slot = 0;
};

/// Of Graph::draw, in uint32: two for the operators that have a seed, and then two for the others.
inline constexpr int kDrawWords = 4;

struct Graph {
  std::vector<NamedSize> sizes;  ///< By the number of their variable.
  std::vector<Requirement> requirements;
  std::vector<Value> values;
  std::vector<Node> nodes;  ///< Writers come before their readers.
  std::vector<Port> inputs;
  /// Each is written by a node, and no value is two outputs.
  std::vector<Port> outputs;

  /// They become nodes when the graph is optimised for a device. The interpreter passes over them.
  std::vector<IndexCheck> checks;
  /// The keys of this run's random numbers, or -1. Until then no node writes it; the interpreter reads zeros.
  ValueId draw = -1;
  std::vector<StateValue> state;

  Expr add_size(std::string name, Interval range);
  ValueId add_value(DataType type, Shape shape);
  ValueId add_input(std::string name, DataType type, Shape shape);
  ValueId add_constant(DataType type, Shape shape, Bytes content);

  /// A new value with `element(index)` at each index.
  ValueId add_map(DataType type, const Shape& shape, const std::function<Expr(const Index&)>& element);
  /// A new value that holds `result(0)` of a core with that domain.
  ValueId add_node(DataType type, const Shape& shape, Core core);

  Expr load(ValueId value, const Index& index, const Expr& condition = boolean(true)) const;
  /// The whole of a value.
  Operand operand(ValueId value) const;
  /// The value that `operand` is the whole of, whatever type it may be rounded to.
  std::optional<ValueId> whole_value(const Operand& operand) const;

  /// Whether `expr` can be computed before any input or named size is known, and reads nothing that stays
  /// packed.
  bool is_constant(const Expr& expr) const;
  std::vector<std::string> size_names() const;
};

/// Who writes and who reads each value, at the time it is made.
struct Uses {
  explicit Uses(const Graph& graph);

  std::vector<NodeId> writer;                ///< -1 for inputs and constants.
  std::vector<std::vector<NodeId>> readers;  ///< Each once, in order.
  std::vector<bool> is_output;

  /// The one node that reads the value, if nothing else needs it.
  std::optional<NodeId> only_reader(ValueId value) const;
};

/// One line for each value and node.
std::string to_string(const Graph& graph);

}  // namespace nnpass::ir
