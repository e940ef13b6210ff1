#include "kernels/portable/parts/tiling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_set>

#include "codegen/vectors.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::portable {
namespace {

using ir::Expr;
using ir::Op;

/// Caps an unbounded size, so that products of sizes stay within int64.
int64_t typical_value(const Expr& size) { return std::min<int64_t>(size.bounds().max, 1 << 24); }

/// `offset` at large sizes, with one axis at `position` and all else that varies at 0.
double probe(const Expr& offset, int axis, int64_t position) {
  const Expr value = replace(offset, [&](const Expr& part) -> std::optional<Expr> {
    if (part.is_variable(ir::Variable::size)) return typical_value(part);
    if (part.is_variable(ir::Variable::axis) && part.id() == axis) return position;
    const bool varies = part.op() == Op::variable || part.op() == Op::load || part.op() == Op::fold;
    return varies ? std::optional(ir::number(part.type(), 0)) : std::nullopt;
  });
  return static_cast<double>(value.scalar().integer);
}

size_t count_parts(const std::vector<Expr>& exprs, const std::function<bool(const Expr&)>& counts) {
  std::unordered_set<Expr> found;
  for (const Expr& expr : exprs) {
    visit(expr, [&](const Expr& part) {
      if (counts(part)) found.insert(part);
    });
  }
  return found.size();
}

size_t count_divisions(const std::vector<Expr>& exprs) {
  return count_parts(exprs, [](const Expr& part) { return part.op() == Op::div || part.op() == Op::mod; });
}

std::vector<Expr> values_at(const std::vector<Expr*>& exprs) {
  std::vector<Expr> values;
  for (const Expr* expr : exprs) values.push_back(*expr);
  return values;
}

}  // namespace

double mean_stride(const Expr& offset, const ir::Shape& space, int axis) {
  const int64_t last = typical_value(space[axis]) - 1;
  if (last <= 0) return 0;
  return std::abs(probe(offset, axis, last) - probe(offset, axis, 0)) / static_cast<double>(last);
}

std::vector<int> memory_order(const Expr& offset, const ir::Shape& space, int first, int last) {
  std::vector<int> order;
  std::vector<double> strides(space.size());
  for (int axis = first; axis < last; ++axis) {
    if (space[axis].is(1)) continue;
    order.push_back(axis);
    strides[axis] = mean_stride(offset, space, axis);
    if (strides[axis] == 0) strides[axis] = INFINITY;
  }
  std::ranges::stable_sort(order, std::greater(), [&](int axis) { return strides[axis]; });
  return order;
}

int run_length(const Expr& offset, const ir::Shape& space, int axis, int limit) {
  if ((offset.axes_used() >> axis & 1) == 0) return 1;
  ir::Index point(space.size());
  for (int length = limit; length > 1; length /= 2) {
    const Expr start = ir::axis(axis, ceil_div(space[axis], length)) * length;
    const auto at = [&](int step) {
      point[axis] = start + step;
      return ir::load(0, DataType::f32, {substitute(offset, ir::Variable::axis, point)});
    };
    if (codegen::is_vector_load(length, at)) return length;
  }
  return 1;
}

std::optional<Run> longest_run(const Expr& offset, const ir::Shape& space, int limit) {
  Run best;
  for (int axis = 0; axis < std::ssize(space); ++axis) {
    const int length = run_length(offset, space, axis, limit);
    if (length > best.length) best = {axis, length};
  }
  return best.length > 1 ? std::optional(best) : std::nullopt;
}

std::optional<Expr> largest_load(const std::vector<Expr*>& exprs, const ir::Shape& space) {
  std::optional<Expr> largest;
  double most = 0;
  for (const Expr* expr : exprs) {
    for (const Expr& load : loads_in(*expr)) {
      double elements = 1;
      for (size_t axis = 0; axis < space.size(); ++axis) {
        if ((load.axes_used() >> axis & 1) != 0) elements *= static_cast<double>(space[axis].bounds().max);
      }
      if (elements > most) largest = load;
      most = std::max(most, elements);
    }
  }
  return largest;
}

void merge_axes(ir::Shape& space, const std::vector<int>& order, const std::vector<Expr*>& exprs) {
  for (size_t i = 1; i < order.size(); ++i) {
    const int outer = order[i - 1];
    const int inner = order[i];
    const Expr extent = space[outer] * space[inner];
    ir::Index point(space.size());
    point[outer] = ir::axis(inner, extent) / space[inner];
    point[inner] = ir::axis(inner, extent) % space[inner];

    const std::vector<Expr> before = values_at(exprs);
    const std::vector<Expr> after = substitute(before, ir::Variable::axis, point);
    if (count_divisions(after) > count_divisions(before)) continue;
    for (size_t j = 0; j < exprs.size(); ++j) *exprs[j] = after[j];
    space[outer] = 1;
    space[inner] = extent;
  }
}

void split_reshaped_axes(ir::Shape& space, int first, const std::vector<Expr*>& exprs,
                         const std::function<std::vector<Expr>()>& guides) {
  for (int tries = 0; tries < 2; ++tries) {
    std::optional<Expr> quotient;
    const auto consider = [&](const Expr& part) {
      if (part.op() != Op::div || !part.arg(0).is_variable(ir::Variable::axis)) return;
      const Expr& divisor = part.arg(1);
      if (divisor.axes_used() != 0 || divisor.has_load() || divisor.uses(ir::Variable::local) ||
          divisor.bounds().min < 1)
        return;
      const int axis = part.arg(0).id();
      const bool is_larger = !quotient || divisor.bounds().max > quotient->arg(1).bounds().max;
      if (axis >= first && (space[axis] % divisor).is(0) && is_larger) quotient = part;
    };
    for (const Expr& guide : guides()) visit(guide, consider);
    if (!quotient) return;
    const int axis = quotient->arg(0).id();
    const Expr inner = quotient->arg(1);
    space[axis] = space[axis] / inner;
    space.push_back(inner);
    ir::Index at = axes(space);
    at[axis] = at[axis] * inner + at.back();
    for (Expr* expr : exprs) *expr = substitute(*expr, ir::Variable::axis, at);
  }
}

int affordable_copies(const std::vector<Expr*>& exprs) {
  constexpr size_t kPartsInKernel = 4096;
  // Loads inside a fold are not vectorised, so unrolling would gain nothing.
  if (std::ranges::any_of(exprs, &Expr::has_fold)) return 1;
  const size_t parts =
      count_parts(values_at(exprs), [](const Expr& part) { return part.type() != DataType::index; });
  return static_cast<int>(std::max<size_t>(kPartsInKernel / (parts + 8), 1));
}

std::vector<Expr*> exprs_of(std::vector<ir::Store>& stores) {
  std::vector<Expr*> exprs;
  for (ir::Store& store : stores)
    exprs.insert(exprs.end(), {store.index.data(), &store.element, &store.when});
  return exprs;
}

Expr Tiling::tile_count() const {
  Expr count = 1;
  for (const int axis : order) count = count * ceil_div(space[axis], tile_shape[axis]);
  return count;
}

int Tiling::tile_size() const {
  return std::accumulate(tile_shape.begin(), tile_shape.end(), 1, std::multiplies());
}

std::vector<ir::Index> Tiling::points(codegen::Writer& writer, const Expr& tile, ir::Index base) const {
  ir::Shape counts;
  for (const int axis : order) counts.push_back(ceil_div(space[axis], tile_shape[axis]));
  const ir::Index which = unravel(tile, counts);
  base.resize(space.size(), 0);
  std::vector<ir::Index> all = {base};
  for (size_t i = 0; i < order.size(); ++i) {
    const int axis = order[i];
    const Expr first = writer.let_below(which[i], counts[i]) * tile_shape[axis];
    std::vector<ir::Index> more;
    for (ir::Index& point : all) {
      for (int i_in_tile = 0; i_in_tile < tile_shape[axis]; ++i_in_tile) {
        point[axis] = first + i_in_tile;
        more.push_back(point);
      }
    }
    all = std::move(more);
  }
  return all;
}

}  // namespace nnpass::portable
