#include "interpreter/routines.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <unordered_map>

#include "base/error.h"
#include "ir/rewrite.h"

namespace nnpass::interpreter {
namespace {

ir::Scalar element_of(const Array& array, int64_t position) {
  return ir::read_element(array.type, array.content.data(), position);
}

int64_t count_between(const Array& array, size_t first, size_t end = SIZE_MAX) {
  return std::accumulate(array.sizes.begin() + static_cast<ptrdiff_t>(first),
                         array.sizes.begin() + static_cast<ptrdiff_t>(std::min(end, array.sizes.size())),
                         int64_t{1}, std::multiplies<>());
}

/// Evaluates an expression of two locals.
class PairFunction {
 public:
  explicit PairFunction(const ir::Expr& expr) {
    std::unordered_map<ir::Expr, size_t> places;
    ir::visit(expr, [&](const ir::Expr& part) {
      places[part] = parts_.size();
      parts_.push_back({part});
      for (const ir::Expr& arg : part.args()) parts_.back().args.push_back(places.at(arg));
    });
  }

  ir::Scalar operator()(ir::Scalar first, ir::Scalar second) {
    for (Part& part : parts_) {
      std::array<ir::Scalar, 3> args = {};
      for (size_t i = 0; i < part.args.size(); ++i) args.at(i) = parts_[part.args[i]].value;
      if (part.expr.op() == ir::Op::variable) {
        part.value = part.expr.id() == 0 ? first : second;
      } else if (part.expr.op() == ir::Op::constant) {
        part.value = part.expr.scalar();
      } else {
        part.value = ir::apply(part.expr.op(), part.expr.type(), part.expr.args().back().type(),
                               std::span(args).first(part.args.size()));
      }
    }
    return parts_.back().value;
  }

 private:
  struct Part {
    ir::Expr expr;
    std::vector<size_t> args;
    ir::Scalar value = {};
  };

  std::vector<Part> parts_;
};

/// The positions in one row of `keys`, in their order.
std::vector<int32_t> order_of_row(const Array& keys, int64_t row, bool descending) {
  std::vector<ir::Scalar> values(keys.sizes.back());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = element_of(keys, row * std::ssize(values) + i);
  const auto is_less = [&](ir::Scalar a, ir::Scalar b) {
    if (is_float(keys.type)) return a.real < b.real || (std::isnan(b.real) && !std::isnan(a.real));
    return keys.type == DataType::u64 ? static_cast<uint64_t>(a.integer) < static_cast<uint64_t>(b.integer)
                                      : a.integer < b.integer;
  };
  std::vector<int32_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int32_t a, int32_t b) {
    return descending ? is_less(values[b], values[a]) : is_less(values[a], values[b]);
  });
  return order;
}

void run_plainly(const ir::Sort& sort, std::span<const Array> inputs, const Array& result) {
  const int64_t count = result.sizes.back();
  for (int64_t row = 0; row < count_between(result, 0, result.sizes.size() - 1); ++row) {
    std::copy_n(order_of_row(inputs[0], row, sort.descending).begin(), count,
                result.content.as<int32_t>().begin() + row * count);
  }
}

void run_plainly(const ir::Scan& scan, std::span<const Array> inputs, const Array& result) {
  // A long sum of float32 would lose its digits one term after another.
  const bool is_float_sum =
      scan.combine.op() == ir::Op::add && scan.combine.depth() == 1 && is_float(result.type);
  PairFunction combine(is_float_sum ? ir::local(0, DataType::f64) + ir::local(1, DataType::f64)
                                    : scan.combine);
  const int64_t length = result.sizes[scan.axis];
  std::vector<ir::Scalar> so_far(count_between(result, scan.axis + 1));
  for (int64_t i = 0; i < count_between(result, 0); ++i) {
    ir::Scalar& total = so_far[i % std::ssize(so_far)];
    const ir::Scalar next = element_of(inputs[0], i);
    total = i / std::ssize(so_far) % length == 0 ? next : combine(total, next);
    ir::write_element(result.type, result.content.data(), i, total);
  }
}

void run_plainly(const ir::Scatter& scatter, std::span<const Array> inputs, const Array& result) {
  const Array& targets = inputs[1];
  const size_t axis = targets.sizes.size() - 1;
  const int64_t positions = result.sizes[axis];
  const int64_t rest = count_between(result, axis + 1);
  PairFunction combine(scatter.combine.defined() ? scatter.combine : ir::local(1, result.type));
  std::memcpy(result.content.data(), inputs[0].content.data(), result.content.size());
  for (int64_t update = 0; update < count_between(targets, 0); ++update) {
    const int64_t target = element_of(targets, update).integer;
    for (int64_t i = 0; i < rest && 0 <= target && target < positions; ++i) {
      const int64_t place = (update / targets.sizes[axis] * positions + target) * rest + i;
      ir::write_element(result.type, result.content.data(), place,
                        combine(element_of(result, place), element_of(inputs[2], update * rest + i)));
    }
  }
}

void run_plainly(const ir::Compaction& /*compaction*/, std::span<const Array> inputs, const Array& result) {
  const std::span<int32_t> positions = result.content.as<int32_t>().subspan(1);
  std::iota(positions.begin(), positions.end(), 0);
  const auto others = std::ranges::stable_partition(
      positions, [&](int32_t position) { return element_of(inputs[0], position).integer != 0; });
  std::ranges::reverse(others);
  result.content.as<int32_t>()[0] = static_cast<int32_t>(positions.size() - others.size());
}

void run_plainly(const ir::Suppression& /*suppression*/, std::span<const Array> inputs, const Array& result) {
  const Array& scores = inputs[1];
  const int64_t boxes = scores.sizes[2];
  const float threshold = inputs[2].content.as<float>()[0];
  const int64_t limit = std::min<int64_t>(element_of(inputs[3], 0).integer, result.sizes[2]);
  std::ranges::fill(result.content.as<int32_t>(), -1);
  for (int64_t row = 0; row < count_between(result, 0, 2); ++row) {
    const std::span<const float> ends =
        inputs[0].content.as<float>().subspan(row / scores.sizes[1] * boxes * 4);
    const auto overlap = [&](int64_t first, int64_t second) {
      const float* a = &ends[4 * first];
      const float* b = &ends[4 * second];
      const float shared = std::max(std::min(a[2], b[2]) - std::max(a[0], b[0]), 0.0F) *
                           std::max(std::min(a[3], b[3]) - std::max(a[1], b[1]), 0.0F);
      const float both = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]);
      return shared > 0 && shared / (both - shared) > threshold;
    };
    int32_t* const kept = &result.content.as<int32_t>()[row * result.sizes[2]];
    int64_t count = 0;
    for (const int32_t box : order_of_row(scores, row, true)) {
      if (count >= limit) break;
      if (std::isnan(element_of(scores, row * boxes + box).real)) continue;
      if (std::none_of(kept, kept + count, [&](int32_t other) { return overlap(box, other); }))
        kept[count++] = box;
    }
  }
}

}  // namespace

void run_algorithm(const ir::Algorithm& algorithm, std::span<const Array> inputs, const Array& result) {
  if (result.content.size() == 0) return;
  std::visit(
      [&]<class Kind>(const Kind& kind) {
        if constexpr (std::is_same_v<Kind, ir::Recurrence> || std::is_same_v<Kind, ir::Loop>) {
          fail(Fault::internal, "a bug in nnpass: a loop is no plain algorithm");
        } else {
          run_plainly(kind, inputs, result);
        }
      },
      algorithm);
}

}  // namespace nnpass::interpreter
