#include "interpreter/strided_copy.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/integers.h"
#include "base/parallel.h"
#include "ir/polynomial.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::interpreter {
namespace {

/// Anything smaller is interpreted, so the tests' reference results seldom depend on this file.
constexpr int64_t kFewestCopied = 1 << 14;
/// Rows that lie close in the source are copied together, which uses whole pages of it.
constexpr int64_t kRowsTogether = 16;
constexpr int64_t kElementsPerTask = 1 << 17;

/// start + steps[0] * axis 0 + ...
struct Linear {
  int64_t start = 0;
  std::vector<int64_t> steps;

  int64_t at(std::span<const int64_t> index) const {
    return std::inner_product(index.begin(), index.end(), steps.begin(), start);
  }
};

std::optional<Linear> as_linear(const ir::Expr& expr, size_t rank) {
  if (expr.type() != DataType::index || !expr.bounds().within(-(int64_t{1} << 48), int64_t{1} << 48))
    return std::nullopt;
  Linear linear = {0, std::vector<int64_t>(rank)};
  const ir::Polynomial sum(expr);
  for (const ir::Term& term : sum.terms()) {
    if (term.atoms.size() > 1 || (term.atoms.size() == 1 && !term.atoms[0].is_variable(ir::Variable::axis)))
      return std::nullopt;
    (term.atoms.empty() ? linear.start : linear.steps.at(term.atoms[0].id())) = term.coefficient;
  }
  return linear;
}

/// Adds functions that are all at least 0 just where the condition holds. False if it is not of that kind.
bool add_bounds(const ir::Expr& condition, size_t rank, std::vector<Linear>& bounds) {
  if (condition.is(1)) return true;
  if (condition.op() == ir::Op::bit_and)
    return add_bounds(condition.arg(0), rank, bounds) && add_bounds(condition.arg(1), rank, bounds);
  if ((condition.op() != ir::Op::lt && condition.op() != ir::Op::le) ||
      condition.arg(0).type() != DataType::index)
    return false;
  const auto bound =
      as_linear(condition.arg(1) - condition.arg(0) - (condition.op() == ir::Op::lt ? 1 : 0), rank);
  if (bound) bounds.push_back(*bound);
  return bound.has_value();
}

/// A row is the last axis that is longer than 1.
struct Copy {
  Copy(std::vector<int64_t> sizes, Linear source, std::vector<Linear> conditions)
      : extents(std::move(sizes)), from(std::move(source)), bounds(std::move(conditions)) {
    to.steps.resize(extents.size());
    std::exclusive_scan(extents.rbegin(), extents.rend(), to.steps.rbegin(), int64_t{1}, std::multiplies());
    for (size_t axis = 0; axis < extents.size(); ++axis) row = extents[axis] > 1 ? axis : row;
    near = row;
    for (size_t axis = 0; axis < row; ++axis) {
      if (extents[axis] > 1 && (near == row || std::abs(from.steps[axis]) < std::abs(from.steps[near])))
        near = axis;
    }
    groups = extents;
    groups[near] = ceil_div(extents[near], kRowsTogether);
    groups[row] = 1;
  }

  template <class T>
  void copy_row(std::span<const int64_t> index, std::span<const T> source, T* result) const {
    int64_t begin = 0;
    int64_t end = extents[row];
    for (const Linear& bound : bounds) {
      const int64_t first = bound.at(index);
      const int64_t step = bound.steps[row];
      if (step > 0) begin = std::max(begin, -floor_div(first, step));
      if (step < 0) end = std::min(end, floor_div(first, -step) + 1);
      if (step == 0 && first < 0) end = 0;
    }
    T* const out = result + to.at(index);
    if (end - begin < extents[row]) std::fill_n(out, extents[row], T());
    if (begin >= end) return;
    const int64_t start = from.at(index);
    const int64_t step = from.steps[row];
    const auto [low, high] = std::minmax({start + begin * step, start + (end - 1) * step});
    NNPASS_ASSERT(low >= 0 && high < std::ssize(source));
    for (int64_t i = begin; i < end; ++i) std::memcpy(out + i, &source[start + i * step], sizeof(T));
  }

  template <class T>
  void run(const Bytes& source, const Bytes& result) const {
    const int64_t count = std::reduce(groups.begin(), groups.end(), int64_t{1}, std::multiplies());
    const int64_t in_task = ceil_div(kElementsPerTask, kRowsTogether * extents[row]);
    parallel_for(ceil_div(count, in_task), [&](int64_t task) {
      std::vector<int64_t> index(extents.size());
      for (int64_t group = task * in_task; group < std::min(count, (task + 1) * in_task); ++group) {
        int64_t rest = group;
        for (size_t axis = groups.size(); axis-- > 0; rest /= groups[axis]) index[axis] = rest % groups[axis];
        index[near] *= kRowsTogether;
        const int64_t end = near == row ? 1 : std::min(index[near] + kRowsTogether, extents[near]);
        for (; index[near] < end; ++index[near]) copy_row(index, source.as<const T>(), result.as<T>().data());
      }
    });
  }

  std::vector<int64_t> extents;
  Linear from;
  std::vector<Linear> bounds;
  Linear to;
  size_t row = 0;
  /// The other axis along which the source steps least.
  size_t near = 0;
  std::vector<int64_t> groups;
};

}  // namespace

std::optional<Bytes> strided_copy(const ir::Graph& graph, const ir::Operand& operand) {
  const ir::Expr& load = operand.element;
  const auto extents = ir::fixed_sizes(operand.shape);
  const int64_t count = ir::element_count(operand.shape).bounds().max;
  if (load.op() != ir::Op::load || !extents || count < kFewestCopied) return std::nullopt;
  const ir::Value& value = graph.values.at(load.id());
  const int64_t bytes = byte_size(value.type);
  if (value.type != operand.type || !value.constant || (bytes != 2 && bytes != 4)) return std::nullopt;
  const auto from = as_linear(ir::ravel(ir::index_of(load), value.shape), extents->size());
  std::vector<Linear> bounds;
  if (!from || !add_bounds(ir::condition_of(load), extents->size(), bounds)) return std::nullopt;

  const Copy copy(*extents, *from, std::move(bounds));
  Bytes result = Bytes::allocate(count * bytes);
  if (bytes == 2) copy.run<uint16_t>(*value.constant, result);
  if (bytes == 4) copy.run<uint32_t>(*value.constant, result);
  return result;
}

}  // namespace nnpass::interpreter
