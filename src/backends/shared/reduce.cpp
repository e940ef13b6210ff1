// shared.reduce: any Reduce, and so any Conv or MatMul. From one thread to several workgroups share each
// output, by the shape alone, so the order of a sum is the same in every run.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "backends/shared/kernels.h"
#include "backends/shared/step.h"
#include "backends/shared/tiling.h"
#include "base/integers.h"
#include "ir/index_algebra.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernel/coalesce.h"

namespace nnpass::backends::shared {
namespace {

using ir::Expr;
using Tuple = std::vector<Expr>;

/// Who combines what.
struct Sharing {
  Tiling outputs;
  Tiling steps;
  int parts = 1;  ///< Threads of one workgroup that share a tile of outputs.
  bool parts_are_adjacent = true;
  int pieces = 1;  ///< Workgroups that share it. More than one take a second step.
};

/// The most lanes within a run that leave no partial tile.
int whole_lanes(const Expr& extent, int length) {
  if (extent.as_int() && *extent.as_int() < length)
    return static_cast<int>(std::max<int64_t>(*extent.as_int(), 1));
  while (!provably_multiple(extent, length)) length /= 2;
  return length;
}

/// A small window, as in pooling, is written out in full, and so are the rows of a larger one.
void unroll_inner_axes(Tiling& steps, int budget) {
  constexpr int kLongestUnrolled = 9;
  for (auto axis = steps.order.rbegin(); axis != steps.order.rend(); ++axis) {
    const auto extent = steps.space[*axis].as_int();
    if (!extent || *extent == 0 || *extent > kLongestUnrolled) return;
    if (steps.tile_size() / steps.lanes[*axis] * *extent > budget) return;
    steps.lanes[*axis] = static_cast<int>(*extent);
  }
}

int power_of_two_within(int64_t value, int limit) {
  return static_cast<int>(std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(value, 1, limit))));
}

void share_among_threads(Sharing& sharing, const Target& target) {
  constexpr int kThreadsToFillProcessor = 1024;
  constexpr int kFewStepsPerThread = 16;
  constexpr int kLongestSerialSum = 4096;
  const int threads = usual_threads(target);
  const int64_t outputs = std::max<int64_t>(sharing.outputs.tile_count().bounds().max, 1);
  const int64_t steps = sharing.steps.tile_count().bounds().max;

  int64_t wanted =
      std::max(int64_t{target.processors} * kThreadsToFillProcessor / outputs, steps / kLongestSerialSum);
  if (sharing.parts_are_adjacent) wanted = std::max<int64_t>(wanted, std::min<int64_t>(steps / 4, 32));
  // Where neighbouring outputs lie side by side, some threads stay with them.
  const int neighbours = sharing.parts_are_adjacent ? 1 : power_of_two_within(outputs, 8);
  sharing.parts = power_of_two_within(std::min(wanted, steps), threads / neighbours);
  const int64_t pieces = std::min(wanted, steps / kFewStepsPerThread) / sharing.parts;
  if (pieces >= 4) sharing.pieces = power_of_two_within(pieces, 1024);
}

Sharing sharing_for(const Step& step, ir::Shape space, int rank, Tuple& elements,
                    std::vector<ir::Store>& stores) {
  std::vector<Expr*> read;
  for (Expr& element : elements) read.push_back(&element);
  std::vector<Expr*> all = exprs_of(stores);
  all.insert(all.end(), read.begin(), read.end());
  const auto guide = [&] {
    const auto load = largest_load(read, space);
    return load ? load->arg(1) : stores[0].index[0];
  };
  const int end = static_cast<int>(space.size());
  merge_axes(space, memory_order(guide(), space, 0, rank), all);
  merge_axes(space, memory_order(guide(), space, rank, end), all);
  const Expr offset = guide();
  Sharing sharing = {{space, memory_order(offset, space, 0, rank)},
                     {space, memory_order(offset, space, rank, end)}};

  const int budget = std::min(affordable_copies(all), wants_short_kernels(step.target()) ? 8 : 72);
  const auto load = largest_load(read, space);
  const int limit = power_of_two_within(load ? 16 / byte_size(step.type_of(load->id())) : 1, budget);
  if (const auto run = longest_run(offset, space, limit)) {
    (run->axis < rank ? sharing.outputs : sharing.steps).lanes[run->axis] =
        whole_lanes(space[run->axis], run->length);
  }
  unroll_inner_axes(sharing.steps, budget / sharing.outputs.tile_size());

  const auto innermost_stride = [&](const Tiling& tiling) -> double {
    for (auto axis = tiling.order.rbegin(); axis != tiling.order.rend(); ++axis) {
      const double stride = mean_stride(offset, space, *axis) * tiling.lanes[*axis];
      if (stride > 0 && !space[*axis].is(tiling.lanes[*axis])) return stride;
    }
    return INFINITY;
  };
  sharing.parts_are_adjacent = innermost_stride(sharing.steps) <= innermost_stride(sharing.outputs);
  share_among_threads(sharing, step.target());
  return sharing;
}

/// The running results of one thread: a tuple for each output of its tile.
class Accumulators {
 public:
  Accumulators(kernel::Writer& writer, const ir::Reduce& reduce, int outputs) : w_(writer), reduce_(reduce) {
    for (int i = 0; i < outputs; ++i) {
      for (const Expr& identity : reduce.identities) variables_.push_back(w_.variable(identity));
    }
  }

  /// All the tuples, end to end.
  Tuple get() const {
    Tuple values;
    for (const kernel::Variable variable : variables_) values.push_back(w_.get(variable));
    return values;
  }

  /// `more` is like what `get` gives, any number of times over.
  void combine(const Tuple& more) const {
    Tuple values = get();
    const auto width = std::ssize(reduce_.combine);
    for (auto next = more.begin(); next != more.end(); next += width) {
      const auto mine = values.begin() + (next - more.begin()) % std::ssize(values);
      Tuple both(mine, mine + width);
      both.insert(both.end(), next, next + width);
      std::ranges::copy(substitute(reduce_.combine, ir::Variable::local, both), mine);
    }
    for (size_t i = 0; i < values.size(); ++i) w_.set(variables_[i], values[i]);
  }

 private:
  kernel::Writer& w_;
  const ir::Reduce& reduce_;
  std::vector<kernel::Variable> variables_;
};

/// Leaves the whole in the thread of part 0. A part's threads are `distance` apart.
void combine_parts(kernel::Writer& w, const Target& target, const Accumulators& sums, const Expr& part,
                   int parts, int distance) {
  int joined = 1;
  for (; joined < parts && joined * distance < target.subgroup_size; joined *= 2) {
    Tuple others = sums.get();
    for (Expr& value : others) value = w.shuffle_xor(value, joined * distance);
    sums.combine(others);
  }
  if (joined == parts) return;

  const Tuple values = sums.get();
  std::vector<std::vector<kernel::Memory>> arrays(values.size());
  const auto slot_of = [&](const Expr& thread) {
    return thread / (joined * distance) * distance + thread % distance;
  };
  for (size_t i = 0; i < values.size(); ++i) {
    arrays[i].resize((byte_size(values[i].type()) + 3) / 4);
    for (kernel::Memory& array : arrays[i]) array = w.shared(w.threads() / joined * 4);
  }
  w.when(eq(part % joined, 0), [&] {
    for (size_t i = 0; i < values.size(); ++i) {
      const Tuple words = w.pack(values[i].type(), {&values[i], 1});
      for (size_t j = 0; j < words.size(); ++j)
        w.store_words({arrays[i][j], slot_of(w.thread())}, {words[j]});
    }
  });
  w.barrier();
  w.when(eq(part, 0), [&] {
    w.loop(parts / joined - 1, [&](const Expr& other) {
      Tuple others;
      for (size_t i = 0; i < values.size(); ++i) {
        Tuple words;
        for (const kernel::Memory array : arrays[i]) {
          words.push_back(w.load_words({array, slot_of(w.thread()) + (other + 1) * distance})[0]);
        }
        others.push_back(w.unpack(values[i].type(), words, 1)[0]);
      }
      sums.combine(others);
    });
  });
}

/// In `stores`, the axis after all others is the number of the piece.
void add_reduce_step(Step& step, const ir::Reduce& reduce, const std::vector<ir::Store>& stores,
                     const Sharing& sharing) {
  const int threads = usual_threads(step.target());
  const int slots = threads / sharing.parts;
  const Expr outputs = sharing.outputs.tile_count();
  const Expr steps = sharing.steps.tile_count();
  kernel::Writer w = step.begin("reduce", ceil_div(outputs, slots) * sharing.pieces, threads);

  const Expr part = sharing.parts_are_adjacent ? w.thread() % sharing.parts : w.thread() / slots;
  const Expr slot = sharing.parts_are_adjacent ? w.thread() / sharing.parts : w.thread() % slots;
  const Expr piece = w.group() % sharing.pieces;
  const Expr output = w.group() / sharing.pieces * slots + slot;
  // Spare threads repeat the last output, since all must reach the barrier.
  const auto points = sharing.outputs.points(w, w.let_below(min(output, outputs - 1), outputs));

  const Accumulators sums(w, reduce, sharing.outputs.tile_size());
  const Expr first = piece * sharing.parts + part;
  const int stride = sharing.parts * sharing.pieces;
  w.loop(ceil_div(steps - first, stride), [&](const Expr& round) {
    Tuple elements;
    for (ir::Index& at : sharing.steps.points(w, w.let_below(round * stride + first, steps))) {
      for (const ir::Index& point : points) {
        for (const int axis : sharing.outputs.order) at[axis] = point[axis];
        for (const Expr& element : reduce.elements)
          elements.push_back(substitute(element, ir::Variable::axis, at));
      }
    }
    sums.combine(load_together(w, std::move(elements)));
  });
  combine_parts(w, step.target(), sums, part, sharing.parts, sharing.parts_are_adjacent ? 1 : slots);

  w.when(eq(part, 0) & lt(output, outputs), [&] {
    const Tuple results = sums.get();
    const auto width = std::ssize(reduce.elements);
    auto next = results.begin();
    std::vector<ir::Store> all;
    for (ir::Index point : points) {
      point.push_back(piece);
      append_stores_at(all, stores, point, Tuple(next, next + width));
      next += width;
    }
    store_together(w, all);
  });
  step.finish(std::move(w));
}

/// Plans the node as one step that leaves `pieces` partial results for each output, or one if that is 1.
/// With `pieces` of 0 it may add nothing, and say how many it wants.
int try_reduce_step(plan::Builder& builder, const ir::Node& node, int pieces) {
  Step step(builder);
  ir::Reduce reduce = *node.as<ir::Reduce>();
  for (Expr& element : reduce.elements) element = step.flatten(element);
  std::vector<ir::Store> stores = step.flatten(node.stores);
  ir::Shape space = node.domain;
  space.insert(space.end(), reduce.over.begin(), reduce.over.end());
  Sharing sharing = sharing_for(step, space, static_cast<int>(node.domain.size()), reduce.elements, stores);
  if (pieces == 0 && sharing.pieces > 1) return sharing.pieces;
  sharing.pieces = std::max(pieces, 1);
  add_reduce_step(step, reduce, stores, sharing);
  return 1;
}

}  // namespace

void add_reduce(plan::Builder& builder, const ir::Node& node) {
  if (node.stores.empty() || element_count(node.domain).is(0)) return;
  const int pieces = try_reduce_step(builder, node, 0);
  if (pieces == 1) return;

  const ir::Reduce& reduce = *node.as<ir::Reduce>();
  const int rank = static_cast<int>(node.domain.size());
  ir::Shape shape = node.domain;
  shape.push_back(pieces);
  ir::Index written = axes(shape);
  written.back() = ir::axis(rank + static_cast<int>(reduce.over.size()), pieces);

  ir::Node first = {reduce, node.domain};
  ir::Reduce rest = {{pieces}, {}, reduce.identities, reduce.combine};
  for (int i = 0; i < std::ssize(reduce.elements); ++i) {
    const DataType type = reduce.elements[i].type();
    const DataType stored = type == DataType::index ? DataType::i64 : type;
    const ir::ValueId partial = builder.workspace(stored, shape);
    first.stores.push_back({partial, written, cast(stored, ir::result(i, type))});
    rest.elements.push_back(cast(type, ir::load(partial, stored, axes(shape))));
  }
  try_reduce_step(builder, first, pieces);
  try_reduce_step(builder, {rest, node.domain, node.stores}, 1);
}

plan::Answer offer_reduce(plan::Site& site) {
  ir::Node node = definition_of(site.node());
  if (node.as<ir::Reduce>() == nullptr) return plan::Decline{"takes only Reduce, Conv and MatMul"};
  if (auto decline = lacks_types_for(site)) return *std::move(decline);
  return plan::Offer{
      .build = [node = std::move(node)](plan::Builder& builder) { add_reduce(builder, node); }};
}

}  // namespace nnpass::backends::shared
