#include "ir/expr.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/hash.h"
#include "ir/index_algebra.h"
#include "ir/interval.h"

namespace nnpass::ir {
namespace {

// The bits of ExprNode::contents, above one for each kind of variable.
constexpr uint32_t kHasLoad = 1U << 8;
constexpr uint32_t kHasFold = 1U << 9;
constexpr uint32_t bit_of(Variable kind) { return 1U << static_cast<int>(kind); }

bool is_comparison(Op op) { return op == Op::eq || op == Op::lt || op == Op::le; }

Expr counting_variable(Variable kind, int id, const Expr& extent) {
  const Interval bounds = {0, std::max<int64_t>(extent.bounds().max, 1) - 1};
  return Expr::from_node({.op = Op::variable, .kind = kind, .id = id, .args = {extent}, .bounds = bounds});
}

/// The node, or its value if all its operands are constants.
Expr folded(Op op, DataType type, std::vector<Expr> args) {
  if (!std::ranges::all_of(args, [](const Expr& arg) { return arg.op() == Op::constant; })) {
    return Expr::from_node({.op = op, .type = type, .args = std::move(args)});
  }
  std::array<Scalar, 3> values = {};
  std::ranges::transform(args, values.begin(), &Expr::scalar);
  return constant(type, apply(op, type, args.back().type(), std::span(values).first(args.size())));
}

void unify_types(Expr& a, Expr& b) {
  if (a.type() == b.type()) return;
  const auto is_literal = [](const Expr& e) { return e.type() == DataType::index && e.op() == Op::constant; };
  NNPASS_ASSERT(is_literal(a) || is_literal(b));
  if (is_literal(a)) {
    a = cast(b.type(), a);
  } else {
    b = cast(a.type(), b);
  }
}

std::optional<Expr> simplify_logic(Op op, const Expr& a, const Expr& b) {
  if (op == Op::bit_not && a.op() == Op::bit_not) return a.arg(0);
  if (op != Op::bit_and && op != Op::bit_or) return std::nullopt;
  const int neutral = op == Op::bit_and ? 1 : 0;
  if (a == b || b.is(neutral) || a.is(1 - neutral)) return a;
  if (a.is(neutral) || b.is(1 - neutral)) return b;
  return std::nullopt;
}

/// Only what changes no result, the sign of a zero aside.
std::optional<Expr> simplify_arithmetic(Op op, const Expr& a, const Expr& b) {
  const auto equals = [](const Expr& e, int value) { return e.is(value) || e.as_real() == value; };
  if ((op == Op::add || op == Op::sub) && equals(b, 0)) return a;
  if (op == Op::add && equals(a, 0)) return b;
  if ((op == Op::mul || op == Op::div) && equals(b, 1)) return a;
  if (op == Op::mul && equals(a, 1)) return b;
  if ((op == Op::min || op == Op::max) && a == b) return a;
  if (op == Op::min && b.as_real() == INFINITY) return a;
  if (op == Op::max && b.as_real() == -INFINITY) return a;
  if (op == Op::max && a.as_real() == -INFINITY) return b;
  if ((op == Op::round_f16 || op == Op::round_bf16) && a.op() == op) return a;
  return std::nullopt;
}

Expr make_select(std::vector<Expr> args) {
  NNPASS_ASSERT(args[0].type() == DataType::boolean);
  unify_types(args[1], args[2]);
  if (args[0].is(1) || args[1] == args[2]) return args[1];
  if (args[0].is(0)) return args[2];
  // A load that is guarded by the same condition gives the zero by itself.
  const bool otherwise_zero = args[2].op() == Op::constant && args[2].scalar().integer == 0;
  if (otherwise_zero && args[1].op() == Op::load && args[1].arg(0) == args[0]) return args[1];
  const DataType type = args[1].type();
  return folded(Op::select, type, std::move(args));
}

}  // namespace

Expr Expr::from_node(ExprNode node) {
  const bool is_leaf = node.op == Op::variable || node.op == Op::constant;
  if (!is_leaf) node.bounds = bounds_of(node.op, node.type, node.args);
  if (node.op == Op::variable) node.contents = bit_of(node.kind);
  if (node.op == Op::variable && node.kind == Variable::axis) node.axes = 1U << node.id;
  if (node.op == Op::load) node.contents = kHasLoad;
  if (node.op == Op::fold) node.contents = kHasFold;

  const uint64_t header = static_cast<uint64_t>(node.op) | static_cast<uint64_t>(node.type) << 8 |
                          static_cast<uint64_t>(node.kind) << 16 | static_cast<uint64_t>(node.id) << 32;
  for (size_t lane = 0; lane < node.digest.size(); ++lane) {
    uint64_t hash = hash_combine(hash_combine(lane + 1, header), std::bit_cast<uint64_t>(node.scalar));
    if (is_leaf) hash = hash_combine(hash_combine(hash, node.bounds.min), node.bounds.max);
    for (const Expr& arg : node.args) hash = hash_combine(hash, arg.digest()[lane]);
    node.digest[lane] = hash;
  }
  for (size_t i = 0; !is_leaf && i < node.args.size(); ++i) {
    const ExprNode& arg = *node.args[i].node_;
    node.contents |= arg.contents;
    node.axes |= arg.axes;
    node.depth = std::max(node.depth, arg.depth + 1);
  }
  Expr expr;
  expr.node_ = std::make_shared<const ExprNode>(std::move(node));
  return expr;
}

Expr Expr::index_constant(int64_t value) {
  // Index arithmetic makes these by the million.
  constexpr int64_t kMostShared = 64;
  static const std::vector<Expr> shared = [] {
    std::vector<Expr> all;
    for (int64_t i = -kMostShared; i <= kMostShared; ++i)
      all.push_back(constant(DataType::index, {.integer = i}));
    return all;
  }();
  if (-kMostShared <= value && value <= kMostShared) return shared[value + kMostShared];
  return constant(DataType::index, {.integer = value});
}

std::optional<int64_t> Expr::as_int() const {
  if (op() != Op::constant || is_float(type())) return std::nullopt;
  return scalar().integer;
}

std::optional<double> Expr::as_real() const {
  if (op() != Op::constant || !is_float(type())) return std::nullopt;
  return scalar().real;
}

bool Expr::uses(Variable kind) const { return (node_->contents & bit_of(kind)) != 0; }
bool Expr::has_load() const { return (node_->contents & kHasLoad) != 0; }
bool Expr::has_fold() const { return (node_->contents & kHasFold) != 0; }

bool Expr::operator==(const Expr& other) const {
  return node_ == other.node_ || (defined() && other.defined() && digest() == other.digest());
}

Expr constant(DataType type, Scalar value) {
  const Interval bounds = is_float(type) ? Interval() : Interval{value.integer, value.integer};
  return Expr::from_node({.type = compute_type(type), .scalar = value, .bounds = bounds});
}

Expr number(DataType type, double value) {
  return cast(compute_type(type), constant(DataType::f64, {.real = value}));
}

Expr boolean(bool value) { return constant(DataType::boolean, {.integer = value ? 1 : 0}); }

Expr size_variable(int id, Interval range) {
  return Expr::from_node({.op = Op::variable, .kind = Variable::size, .id = id, .bounds = range});
}

Expr axis(int id, const Expr& extent) {
  NNPASS_ASSERT(0 <= id && id < 32);
  return extent.is(1) ? Expr(0) : counting_variable(Variable::axis, id, extent);
}

Index axes(const Shape& shape, int first) {
  Index index;
  for (const Expr& extent : shape) index.push_back(axis(first++, extent));
  return index;
}

Expr result(int id, DataType type) {
  return Expr::from_node(
      {.op = Op::variable, .type = compute_type(type), .kind = Variable::result, .id = id});
}

Expr local(int id, DataType type, Interval bounds) {
  return Expr::from_node(
      {.op = Op::variable, .type = compute_type(type), .kind = Variable::local, .id = id, .bounds = bounds});
}

Expr counter(int id, const Expr& extent) { return counting_variable(Variable::local, id, extent); }

Expr load(ValueId value, DataType type, const Index& index, const Expr& condition) {
  NNPASS_ASSERT(condition.type() == DataType::boolean);
  if (condition.is(0)) return number(type, 0);
  std::vector<Expr> args = {condition};
  for (const Expr& coordinate : index) {
    NNPASS_ASSERT(coordinate.type() == DataType::index);
    args.push_back(coordinate);
  }
  return Expr::from_node({.op = Op::load, .type = compute_type(type), .id = value, .args = std::move(args)});
}

Expr fold(const Expr& extent, const Expr& initial, const std::function<Expr(Expr, Expr)>& step) {
  if (extent.is(0)) return initial;
  if (extent.is(1)) return step(0, initial);

  // Variables are numbered by nesting, so that equal loops are equal expressions. They count down from
  // -1, which leaves the other numbers to reductions and kernels.
  thread_local int nesting = 0;
  struct Level {
    int number = ++nesting;
    ~Level() { --nesting; }
  } const level;
  const Expr position = counter(1 - 2 * level.number, extent);
  const Expr so_far = local(-2 * level.number, initial.type());
  const Expr next = step(position, so_far);
  NNPASS_ASSERT(next.type() == initial.type());
  return Expr::from_node({.op = Op::fold, .type = initial.type(), .args = {position, so_far, initial, next}});
}

Expr make(Op op, std::vector<Expr> args) {
  if (op == Op::select) return make_select(std::move(args));
  unify_types(args.front(), args.back());
  const DataType type = args[0].type();
  std::optional<Expr> simpler;
  if (type == DataType::boolean) {
    simpler = simplify_logic(op, args.front(), args.back());
  } else if (type != DataType::index) {
    simpler = simplify_arithmetic(op, args.front(), args.back());
  } else if (args.front().op() != Op::constant || args.back().op() != Op::constant) {
    simpler = simplify_index(op, args.front(), args.back());
  } else if (op == Op::add || op == Op::mul) {
    // An element count that is too large must stay too large, for a limit to refuse it.
    simpler = bounds_of(op, type, args).max;
  }
  return simpler ? *simpler : folded(op, is_comparison(op) ? DataType::boolean : type, std::move(args));
}

Expr cast(DataType type, const Expr& value) {
  if (type == DataType::f16) return make(Op::round_f16, {cast(DataType::f32, value)});
  if (type == DataType::bf16) return make(Op::round_bf16, {cast(DataType::f32, value)});
  if (value.type() == type) return value;
  // A size that went into an int64 tensor and comes back is that size again.
  if (type == DataType::index && value.op() == Op::cast && value.type() == DataType::i64) {
    if (!is_float(value.arg(0).type())) return cast(type, value.arg(0));
  }
  return folded(Op::cast, type, {value});
}

Expr bitcast(DataType type, const Expr& value) {
  NNPASS_ASSERT(byte_size(type) == byte_size(value.type()) && type == compute_type(type));
  return value.type() == type ? value : folded(Op::bitcast, type, {value});
}

}  // namespace nnpass::ir
