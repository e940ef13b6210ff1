#include "ir/interval.h"

#include <algorithm>

#include "base/integers.h"

namespace nnpass::ir {
namespace {

Interval sum(Interval a, Interval b) {
  return {a.min == INT64_MIN || b.min == INT64_MIN ? INT64_MIN : saturating_add(a.min, b.min),
          a.max == INT64_MAX || b.max == INT64_MAX ? INT64_MAX : saturating_add(a.max, b.max)};
}

/// For operations that are monotonic in each operand.
Interval corners(Interval a, Interval b, int64_t (*operation)(int64_t, int64_t)) {
  const auto [low, high] = std::minmax(
      {operation(a.min, b.min), operation(a.min, b.max), operation(a.max, b.min), operation(a.max, b.max)});
  return {low, high};
}

Interval hull(Interval a, Interval b) { return {std::min(a.min, b.min), std::max(a.max, b.max)}; }

Interval quotient(Interval a, Interval b) {
  if (b.min < 0) return {};
  Interval range = corners(a, {std::max<int64_t>(b.min, 1), std::max<int64_t>(b.max, 1)}, floor_div);
  if (a.min == INT64_MIN) range.min = INT64_MIN;
  if (a.max == INT64_MAX) range.max = INT64_MAX;
  return b.min == 0 ? hull(range, {0, 0}) : range;
}

Interval remainder(Interval a, Interval b) {
  if (b.min < 0) return {};
  const int64_t largest = std::max<int64_t>(b.max - 1, 0);
  return {0, a.min >= 0 ? std::min(a.max, largest) : largest};
}

Interval range_of(DataType type) {
  if (type == DataType::boolean) return {0, 1};
  if (is_float(type) || byte_size(type) == 8) return {};
  const int64_t values = int64_t{1} << (8 * byte_size(type));
  return is_signed_integer(type) ? Interval{-values / 2, values / 2 - 1} : Interval{0, values - 1};
}

}  // namespace

Interval bounds_of(Op op, DataType type, const std::vector<Expr>& args) {
  if (type != DataType::index) return type == DataType::boolean ? range_of(type) : Interval();
  const Interval a = args.front().bounds();
  const Interval b = args.back().bounds();
  switch (op) {
    case Op::cast: return range_of(args[0].type());
    case Op::select: return hull(args[1].bounds(), b);
    case Op::add: return sum(a, b);
    case Op::mul: return corners(a, b, saturating_mul);
    case Op::div: return quotient(a, b);
    case Op::mod: return remainder(a, b);
    case Op::min: return {std::min(a.min, b.min), std::min(a.max, b.max)};
    case Op::max: return {std::max(a.min, b.min), std::max(a.max, b.max)};
    default: return {};
  }
}

}  // namespace nnpass::ir
