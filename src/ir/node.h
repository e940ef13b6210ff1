// The primitives. A node is a core, evaluated at each point of a domain, and the stores that follow it.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "ir/expr.h"
#include "ir/routine.h"

namespace nnpass::ir {

/// A tensor that is not stored anywhere: `element` is an expression of `axes(shape)`.
struct Operand {
  /// What a kernel may round the elements to before it uses them.
  DataType type = DataType::f32;
  Shape shape;
  Expr element;

  Expr at(const Index& index) const;
  bool operator==(const Operand&) const = default;
};

/// No core: the stores say everything.
struct Map {
  bool operator==(const Map&) const = default;
};

/// Combines tuples over further axes, in any bracketing and order that is the same in every run.
/// Member i of the outcome is `result(i)`.
struct Reduce {
  Shape over;                    ///< Its axes are numbered after the domain's.
  std::vector<Expr> elements;    ///< Of all the axes.
  std::vector<Expr> identities;  ///< Constants.
  std::vector<Expr> combine;     ///< Of the two tuples `local(0..n-1)` and `local(n..2n-1)`.

  static Reduce sum(Shape over, const Expr& element);
  static Reduce maximum(Shape over, const Expr& element);
  bool operator==(const Reduce&) const = default;
};

/// A convolution of any rank, with zeros around its input. The domain is (batch, channel, spatial...).
/// A bias is part of the store. Transposed convolutions are lowered to ordinary ones.
struct Conv {
  /// The input is these, joined along the channels. Each is (batch, channel, spatial...).
  std::vector<Operand> sources;
  /// (output channel, input channel in its group, tap...), all fixed.
  Operand weights;
  int64_t groups = 1;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  std::vector<Expr> pads_before;

  /// The joined input.
  Operand input() const;
  /// Whether each pixel of the domain reads the input pixel at its own place, and no other.
  bool is_pointwise(const Shape& domain) const;
  bool operator==(const Conv&) const = default;
};

/// The domain is (batch..., row, column). Both operands have all of its batch dimensions.
struct MatMul {
  Operand a;  ///< (batch..., row, depth)
  Operand b;  ///< (batch..., depth, column)

  bool operator==(const MatMul&) const = default;
};

/// The parts, end to end. It stays a primitive so that the plan can have them written in place.
struct Concat {
  int axis = 0;
  std::vector<Operand> parts;

  Operand joined() const;
  bool operator==(const Concat&) const = default;
};

/// One of the algorithms of routine.h. It takes no epilogue: each store writes a result as it is.
struct Routine {
  Algorithm algorithm;
  std::vector<Operand> inputs;

  bool operator==(const Routine&) const = default;
};

/// An operator that only the application's own kernels can compute. The domain is that of its first output,
/// and output i is `result(i)`. Unless it takes an epilogue, store i writes that output as it is.
struct Opaque {
  /// Whoever makes the node adds what its kernels need to know.
  struct Operator {
    virtual ~Operator() = default;

    std::string name;  ///< After its domain and a dot, if that is not ONNX's own.
    uint64_t attributes_hash = 0;
    bool takes_epilogue = false;
    /// For one of nnpass's own operators, the user's node, and the built-in kernel that would compute it.
    std::string node;
    std::string rival;
  };

  std::shared_ptr<const Operator> op;
  std::vector<Operand> inputs;

  bool operator==(const Opaque&) const = default;
};

/// Conv, MatMul and Concat give `result(0)`, in the compute type of their operands.
using Core = std::variant<Map, Reduce, Conv, MatMul, Concat, Routine, Opaque>;

/// `if (when) value[index] = element`, each an expression of the domain's axes and the core's results.
/// Over the whole domain, a store writes each element of its value exactly once.
struct Store {
  ValueId value = -1;
  Index index;
  Expr element;  ///< Rounded on the way out if the value is a 16-bit float.
  Expr when = boolean(true);

  bool operator==(const Store&) const = default;
};

struct Node {
  Core core;
  Shape domain;
  std::vector<Store> stores;
  /// The user's nodes that went into this one.
  std::vector<std::string> names;
  /// A Conv or MatMul of float32 that may not round its operands, even where the program allows TF32.
  bool needs_float32 = false;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&core);
  }
  /// Null unless it is a Routine with that algorithm.
  template <class Kind>
  const Kind* runs() const {
    return as<Routine>() != nullptr ? std::get_if<Kind>(&as<Routine>()->algorithm) : nullptr;
  }
};

/// "Map", "Conv", ..., or the name of an opaque operator.
std::string_view kind_of(const Node& node);

/// Calls `visitor` on each expression that can hold a load, with the space that it is evaluated over.
void for_each_expr(Node& node, const std::function<void(Expr&, const Shape&)>& visitor);
void for_each_expr(const Node& node, const std::function<void(const Expr&, const Shape&)>& visitor);

/// The values that the node reads, each once, in a fixed order.
std::vector<ValueId> inputs_of(const Node& node);

/// The type in which a Routine node gives `result(i)`.
DataType result_type(const Node& node, int i);

/// False for a Routine and an Opaque node.
bool has_definition(const Node& node);
/// The same computation as a Map or a Reduce: what the interpreter and the last-resort kernels run.
Node definition_of(const Node& node);

}  // namespace nnpass::ir
