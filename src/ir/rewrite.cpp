#include "ir/rewrite.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"

namespace nnpass::ir {
namespace {

void walk(const Expr& expr, const std::function<void(const Expr&)>& visitor, std::unordered_set<Expr>& seen) {
  if (!seen.insert(expr).second) return;
  if (expr.op() != Op::variable) {
    for (const Expr& arg : expr.args()) walk(arg, visitor, seen);
  }
  visitor(expr);
}

/// Most of an expression is indices, which this has no need to enter.
void collect_loads(const Expr& expr, std::vector<Expr>& loads, std::unordered_set<Expr>& seen) {
  if (!expr.has_load() || !seen.insert(expr).second) return;
  for (const Expr& arg : expr.args()) collect_loads(arg, loads, seen);
  if (expr.op() == Op::load) loads.push_back(expr);
}

/// Gives the replacement of a part, from that part and its rewritten operands.
using Rebuild = std::function<Expr(const Expr&, std::vector<Expr>)>;

/// Leaves alone the parts for which `concerns` says false.
class Rewriter {
 public:
  Rewriter(std::function<bool(const Expr&)> concerns, Rebuild rebuild)
      : concerns_(std::move(concerns)), rebuild_(std::move(rebuild)) {}

  Expr operator()(const Expr& expr) {
    if (!concerns_(expr)) return expr;
    if (expr.op() == Op::variable) return rebuild_(expr, {});
    if (const auto found = done_.find(expr); found != done_.end()) return found->second;
    std::vector<Expr> args;
    args.reserve(expr.args().size());
    for (const Expr& arg : expr.args()) args.push_back((*this)(arg));
    return done_[expr] = rebuild_(expr, std::move(args));
  }

 private:
  std::function<bool(const Expr&)> concerns_;
  Rebuild rebuild_;
  std::unordered_map<Expr, Expr> done_;
};

Scalar scalar_value(const Expr& expr, std::span<const int64_t> sizes) {
  if (expr.op() == Op::constant) return expr.scalar();
  if (expr.op() == Op::variable) {
    NNPASS_ASSERT(expr.is_variable(Variable::size) && static_cast<size_t>(expr.id()) < sizes.size());
    return {.integer = sizes[expr.id()]};
  }
  NNPASS_ASSERT(expr.op() != Op::load && expr.op() != Op::fold);
  std::array<Scalar, 3> values = {};
  const size_t count = expr.args().size();
  for (size_t i = 0; i < count; ++i) values[i] = scalar_value(expr.arg(i), sizes);
  return apply(expr.op(), expr.type(), expr.args().back().type(), std::span(values).first(count));
}

}  // namespace

void visit(const Expr& expr, const std::function<void(const Expr&)>& visitor) {
  std::unordered_set<Expr> seen;
  walk(expr, visitor, seen);
}

std::vector<Expr> loads_in(const Expr& expr) {
  std::vector<Expr> loads;
  std::unordered_set<Expr> seen;
  collect_loads(expr, loads, seen);
  return loads;
}

Expr replace(const Expr& expr, const std::function<std::optional<Expr>(const Expr&)>& replacement) {
  std::unordered_map<Expr, Expr> done;
  const std::function<Expr(const Expr&)> descend = [&](const Expr& part) {
    if (const auto found = done.find(part); found != done.end()) return found->second;
    if (const auto other = replacement(part)) return done[part] = *other;
    if (part.op() == Op::variable) return part;
    std::vector<Expr> args;
    for (const Expr& arg : part.args()) args.push_back(descend(arg));
    return done[part] = with_args(part, std::move(args));
  };
  return descend(expr);
}

Expr replace_loads(const Expr& expr, const std::function<Expr(const Expr&)>& replacement) {
  return Rewriter(&Expr::has_load, [&](const Expr& part, std::vector<Expr> args) {
    const Expr rebuilt = with_args(part, std::move(args));
    // A load whose condition has become false is a constant by now.
    return part.op() == Op::load && rebuilt.op() == Op::load ? replacement(rebuilt) : rebuilt;
  })(expr);
}

Expr with_args(const Expr& expr, std::vector<Expr> args) {
  if (args == expr.args()) return expr;
  switch (expr.op()) {
    case Op::constant:
    case Op::variable: return expr;
    case Op::load: return load(expr.id(), expr.type(), Index(args.begin() + 1, args.end()), args[0]);
    case Op::fold: return Expr::from_node({.op = Op::fold, .type = expr.type(), .args = std::move(args)});
    case Op::cast: return cast(expr.type(), args[0]);
    case Op::bitcast: return bitcast(expr.type(), args[0]);
    default: return make(expr.op(), std::move(args));
  }
}

Expr substitute(const Expr& expr, Variable kind, const std::vector<Expr>& values) {
  const auto rebuild = [&](const Expr& part, std::vector<Expr> args) {
    if (!part.is_variable(kind)) return with_args(part, std::move(args));
    const auto id = static_cast<size_t>(part.id());
    return id < values.size() && values[id].defined() ? values[id] : part;
  };
  return Rewriter([&](const Expr& part) { return part.uses(kind); }, rebuild)(expr);
}

Index substitute(const Index& index, Variable kind, const std::vector<Expr>& values) {
  Index changed;
  for (const Expr& coordinate : index) changed.push_back(substitute(coordinate, kind, values));
  return changed;
}

Expr guarded(const Expr& condition, const Expr& expr, const Expr& otherwise) {
  if (condition.is(1)) return expr;
  // What the condition itself loads is loaded anyway, as a gather's coordinates are.
  const std::vector<Expr> loaded = loads_in(condition);
  const Expr safe = replace_loads(expr, [&](const Expr& load) {
    if (std::ranges::count(loaded, load) != 0) return load;
    std::vector<Expr> args = load.args();
    args[0] = condition & args[0];
    return with_args(load, std::move(args));
  });
  return select(condition, safe, otherwise);
}

int64_t evaluate(const Expr& expr, std::span<const int64_t> sizes) {
  NNPASS_ASSERT(!is_float(expr.type()));
  return scalar_value(expr, sizes).integer;
}

}  // namespace nnpass::ir
