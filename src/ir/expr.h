// One immutable expression type for sizes, positions and element values.
//
// Expressions are simplified as they are built. Those of type `index` take a canonical form, so that two
// ways of writing one size or position nearly always compare equal. Float arithmetic is never reordered.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/data_type.h"
#include "ir/op.h"

namespace nnpass::ir {

/// A tensor of a graph or, once a kernel has flattened its expressions, one of that kernel's buffers.
using ValueId = int32_t;

enum class Variable : uint8_t {
  size,    ///< A named size of the graph, known when the program is bound.
  axis,    ///< A coordinate in the space that the expression is evaluated over.
  result,  ///< What a node's core computed at those coordinates.
  local,   ///< Bound by a fold, by a reduction's combiner or by a kernel.
};

/// Both ends are included. An end at the limit of int64 means "unbounded".
struct Interval {
  int64_t min = INT64_MIN;
  int64_t max = INT64_MAX;

  bool within(int64_t low, int64_t high) const { return low <= min && max <= high; }
};

struct ExprNode;

class Expr {
 public:
  /// No expression; only `defined` may be asked of it.
  Expr() = default;

  /// A constant of type `index`. Beside an operand of another type, it takes that type.
  template <std::integral T>
  requires(!std::same_as<T, bool>) Expr(T value)
      : Expr(index_constant(static_cast<int64_t>(value))) {}  // NOLINT(*-explicit-*)

  /// Wraps a node as it is, with no simplification.
  static Expr from_node(ExprNode node);

  bool defined() const { return node_ != nullptr; }
  Op op() const;
  DataType type() const;
  const std::vector<Expr>& args() const;
  const Expr& arg(size_t i) const { return args()[i]; }

  /// Of a constant.
  Scalar scalar() const;
  /// The value, if this is a constant integer or bool.
  std::optional<int64_t> as_int() const;
  /// The value, if this is a constant float.
  std::optional<double> as_real() const;
  bool is(int64_t value) const { return as_int() == value; }

  /// A variable's number, or what a load reads.
  int id() const;
  Variable variable_kind() const;
  bool is_variable(Variable kind) const { return op() == Op::variable && variable_kind() == kind; }

  /// The values that an `index` or bool expression can take.
  Interval bounds() const;
  bool uses(Variable kind) const;
  /// Bit i is set if axis i occurs.
  uint32_t axes_used() const;
  bool has_load() const;
  bool has_fold() const;
  /// The longest path to a leaf.
  int depth() const;

  /// A 128-bit digest of the structure. It stands for the expression in comparisons, which stay cheap
  /// however much is shared inside, and it is the same in every run.
  const std::array<uint64_t, 2>& digest() const;
  bool operator==(const Expr& other) const;

 private:
  static Expr index_constant(int64_t value);
  std::shared_ptr<const ExprNode> node_;
};

struct ExprNode {
  Op op = Op::constant;
  DataType type = DataType::index;
  Variable kind = Variable::size;
  int id = 0;
  Scalar scalar = {};
  /// A variable that counts from 0 has its extent here. It is not an operand, and walks skip it.
  std::vector<Expr> args;
  Interval bounds;

  // Filled by Expr::from_node.
  uint32_t contents = 0;
  uint32_t axes = 0;
  int depth = 0;
  std::array<uint64_t, 2> digest = {};
};

inline Op Expr::op() const { return node_->op; }
inline DataType Expr::type() const { return node_->type; }
inline const std::vector<Expr>& Expr::args() const { return node_->args; }
inline Scalar Expr::scalar() const { return node_->scalar; }
inline int Expr::id() const { return node_->id; }
inline Variable Expr::variable_kind() const { return node_->kind; }
inline Interval Expr::bounds() const { return node_->bounds; }
inline uint32_t Expr::axes_used() const { return node_->axes; }
inline int Expr::depth() const { return node_->depth; }
inline const std::array<uint64_t, 2>& Expr::digest() const { return node_->digest; }

/// One `index` expression for each dimension: extents in a Shape, coordinates in an Index.
using Shape = std::vector<Expr>;
using Index = std::vector<Expr>;

// Leaves. A 16-bit float type stands for float32 in all of them.

Expr constant(DataType type, Scalar value);
/// `value` converted to `type`.
Expr number(DataType type, double value);
Expr boolean(bool value);
Expr size_variable(int id, Interval range);
/// Runs from 0 to `extent` - 1. With an extent of 1 it is the constant 0.
Expr axis(int id, const Expr& extent);
/// axis(first, shape[0]), axis(first + 1, shape[1]), ...
Index axes(const Shape& shape, int first = 0);
Expr result(int id, DataType type);
Expr local(int id, DataType type, Interval bounds = {});
/// A local of type `index` that runs from 0 to `extent` - 1.
Expr counter(int id, const Expr& extent);
/// `index` must lie inside the tensor wherever `condition` holds.
Expr load(ValueId value, DataType type, const Index& index, const Expr& condition = boolean(true));

/// A bounded loop: `step(i, so_far)` for i from 0 to `extent` - 1. The extent depends on sizes alone.
/// If the step is `select(lt(cast(i32, i), n), ..., so_far)`, a GPU's loop ends at `n`, even if that is data.
Expr fold(const Expr& extent, const Expr& initial, const std::function<Expr(Expr, Expr)>& step);

/// Any operation from `select` on but the two casts. Operands have one type, but for `index` constants.
Expr make(Op op, std::vector<Expr> args);
/// To a 16-bit float: rounds to it, and gives float32.
Expr cast(DataType type, const Expr& value);
Expr bitcast(DataType type, const Expr& value);

inline Expr operator+(const Expr& a, const Expr& b) { return make(Op::add, {a, b}); }
inline Expr operator-(const Expr& a, const Expr& b) { return make(Op::sub, {a, b}); }
inline Expr operator*(const Expr& a, const Expr& b) { return make(Op::mul, {a, b}); }
inline Expr operator/(const Expr& a, const Expr& b) { return make(Op::div, {a, b}); }
inline Expr operator%(const Expr& a, const Expr& b) { return make(Op::mod, {a, b}); }
inline Expr operator-(const Expr& a) { return make(Op::neg, {a}); }
inline Expr operator&(const Expr& a, const Expr& b) { return make(Op::bit_and, {a, b}); }
inline Expr operator|(const Expr& a, const Expr& b) { return make(Op::bit_or, {a, b}); }
inline Expr operator^(const Expr& a, const Expr& b) { return make(Op::bit_xor, {a, b}); }
inline Expr operator~(const Expr& a) { return make(Op::bit_not, {a}); }

// `==` compares structure, so the comparisons that build an expression have names.
inline Expr eq(const Expr& a, const Expr& b) { return make(Op::eq, {a, b}); }
inline Expr ne(const Expr& a, const Expr& b) { return ~eq(a, b); }
inline Expr lt(const Expr& a, const Expr& b) { return make(Op::lt, {a, b}); }
inline Expr le(const Expr& a, const Expr& b) { return make(Op::le, {a, b}); }
inline Expr gt(const Expr& a, const Expr& b) { return lt(b, a); }
inline Expr ge(const Expr& a, const Expr& b) { return le(b, a); }
/// 0 <= position < extent.
inline Expr inside(const Expr& position, const Expr& extent) {
  return le(0, position) & lt(position, extent);
}

inline Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return make(Op::select, {condition, a, b});
}
inline Expr min(const Expr& a, const Expr& b) { return make(Op::min, {a, b}); }
inline Expr max(const Expr& a, const Expr& b) { return make(Op::max, {a, b}); }
inline Expr clamp(const Expr& x, const Expr& low, const Expr& high) { return min(max(x, low), high); }
inline Expr ceil_div(const Expr& a, const Expr& b) { return (a + b - 1) / b; }

/// For people: dumps, messages and test failures. Sizes show their names if they are given.
std::string to_string(const Expr& expr, const std::vector<std::string>& size_names = {});

}  // namespace nnpass::ir

template <>
struct std::hash<nnpass::ir::Expr> {
  size_t operator()(const nnpass::ir::Expr& expr) const { return expr.digest()[0]; }
};
