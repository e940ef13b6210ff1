#include "interpreter/cost.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "base/error.h"
#include "base/integers.h"
#include "ir/shape.h"

namespace nnpass::interpreter {
namespace {

/// The steps of its longest nest of loops.
int64_t steps_in(const ir::Expr& expr, std::unordered_map<ir::Expr, int64_t>& known) {
  if (!expr.has_fold()) return 1;
  if (const auto found = known.find(expr); found != known.end()) return found->second;
  int64_t steps = 1;
  for (const ir::Expr& arg : expr.args()) steps = std::max(steps, steps_in(arg, known));
  if (expr.op() == ir::Op::fold) steps = saturating_mul(steps, saturating_add(expr.arg(0).bounds().max, 1));
  return known[expr] = steps;
}

/// Of the largest operand or result.
int64_t steps_for_each_element(const ir::Node& node, const ir::Routine& routine) {
  if (node.runs<ir::Sort>() != nullptr)
    return std::bit_width(static_cast<uint64_t>(routine.inputs[0].shape.back().bounds().max));
  if (node.runs<ir::Suppression>() != nullptr || node.runs<ir::Recurrence>() != nullptr)
    return std::max<int64_t>(node.domain.back().bounds().max, 1);
  const auto* loop = node.runs<ir::Loop>();
  return loop != nullptr ? std::max<int64_t>(loop->turns.bounds().max, 1) : 1;
}

}  // namespace

void check_computed_bytes(int64_t computed, int64_t original) {
  const int64_t limit = saturating_add(kMaxComputedBytes, saturating_mul(original, kMaxGrowth));
  require(computed <= limit, "its computed constants would take {} bytes, above the limit of {}", computed,
          limit);
}

int64_t constant_bytes(const ir::Graph& graph) {
  int64_t bytes = 0;
  for (const ir::Value& value : graph.values)
    bytes += value.constant ? std::ssize(value.constant->span()) : 0;
  return bytes;
}

int64_t work_of(const ir::Node& node) {
  std::unordered_map<ir::Expr, int64_t> known;
  int64_t most = 0;
  const auto count = [&](const ir::Expr& expr, const ir::Shape& space) {
    int64_t work = steps_in(expr, known);
    for (const int64_t size : ir::largest_sizes(space)) work = saturating_mul(work, size);
    most = std::max(most, work);
  };
  if (const auto* routine = node.as<ir::Routine>()) {
    ir::for_each_expr(node, count);
    return saturating_mul(most, steps_for_each_element(node, *routine));
  }
  if (node.as<ir::Map>() != nullptr) {
    ir::for_each_expr(node, count);
  } else {
    const ir::Node plain = ir::definition_of(node);
    ir::for_each_expr(plain, count);
  }
  return most;
}

}  // namespace nnpass::interpreter
