// shared.reduce: the general parallel reduction, for any Reduce, and so the fallback for any Conv or MatMul.
//
// Tiling: a thread accumulates a vector of outputs over a strided slice of the terms. Slices are combined by
// subgroup shuffles and then through shared memory. A long reduction is also split across workgroups, and a
// second step combines the splits. The schedule depends only on the shape, so a sum has the same order in
// every run.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/integers.h"
#include "codegen/coalesce.h"
#include "ir/index_algebra.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/parts/step_builder.h"
#include "kernels/portable/parts/tiling.h"
#include "match/gemm.h"
#include "plan/cost.h"

namespace nnpass::portable {
namespace {

using ir::Expr;
using Tuple = std::vector<Expr>;

constexpr int kLongestUnrolled = 9;

/// How the outputs and the terms of a reduction are divided among threads and workgroups.
struct ReduceSchedule {
  Tiling outputs;
  Tiling terms;
  int slices = 1;  ///< Threads of one workgroup that share a tile of outputs.
  bool slices_are_adjacent = true;
  int splits = 1;    ///< Workgroups that share it. More than one take a second step.
  int unrolled = 1;  ///< Tiles of terms that a thread loads at once, and combines pairwise.
};

/// The widest vector, up to `length`, that divides the extent.
int whole_vector_width(const Expr& extent, int length) {
  if (extent.as_int() && *extent.as_int() < length)
    return static_cast<int>(std::max<int64_t>(*extent.as_int(), 1));
  while (!provably_multiple(extent, length)) length /= 2;
  return length;
}

/// Unrolls a small window, as in pooling, or the rows of a larger one.
void unroll_inner_axes(Tiling& terms, int budget) {
  for (auto axis = terms.order.rbegin(); axis != terms.order.rend(); ++axis) {
    const auto extent = terms.space[*axis].as_int();
    if (!extent || *extent == 0 || *extent > kLongestUnrolled) return;
    if (terms.tile_size() / terms.tile_shape[*axis] * *extent > budget) return;
    terms.tile_shape[*axis] = static_cast<int>(*extent);
  }
}

int power_of_two_within(int64_t value, int limit) {
  return static_cast<int>(std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(value, 1, limit))));
}

int64_t threads_to_fill(const Target& target) {
  return int64_t{target.processors} * schedule_figure(target, "reduce/threads_to_fill_processor");
}

/// In a window that slides down a picture, the outputs of a column read mostly the same elements. Gives a
/// thread several of them and unrolls the window's column, so that it loads each element once.
void share_sliding_window(ReduceSchedule& schedule, const Expr& offset, const Target& target, int budget) {
  // A window of 3x3 is faster with all its loads in flight at once.
  constexpr int kShortestShared = 4;
  const ir::Shape& space = schedule.outputs.space;
  for (const int tap_axis : schedule.terms.order) {
    const int64_t taps = space[tap_axis].as_int().value_or(0);
    if (taps < kShortestShared || taps > kLongestUnrolled || schedule.terms.tile_shape[tap_axis] != 1)
      continue;
    for (const int axis : schedule.outputs.order) {
      const double stride = mean_stride(offset, space, axis);
      const double dilation = stride > 0 ? mean_stride(offset, space, tap_axis) / stride : 0;
      if ((dilation != 1 && dilation != 2) || schedule.outputs.tile_shape[axis] != 1) continue;
      for (int outputs = 5; outputs > dilation; --outputs) {
        // A taller window has more loads in flight, so fewer threads hide their latency.
        const int64_t loads_in_flight = schedule.outputs.tile_count().bounds().max / outputs * taps;
        const int64_t elements = taps * outputs * schedule.outputs.tile_size() * schedule.terms.tile_size();
        if (!provably_multiple(space[axis], outputs) || elements > budget ||
            2 * loads_in_flight < 3 * threads_to_fill(target))
          continue;
        schedule.outputs.tile_shape[axis] = outputs;
        schedule.terms.tile_shape[tap_axis] = static_cast<int>(taps);
        return;
      }
    }
  }
}

void choose_parallelism(ReduceSchedule& schedule, const Target& target) {
  constexpr int kFewTermsPerThread = 16;
  constexpr int kLongestSerialSum = 4096;
  const int threads = usual_threads(target);
  const int64_t outputs = std::max<int64_t>(schedule.outputs.tile_count().bounds().max, 1);
  const int64_t terms = schedule.terms.tile_count().bounds().max;

  int64_t wanted = std::max(threads_to_fill(target) / outputs, terms / kLongestSerialSum);
  if (schedule.slices_are_adjacent) wanted = std::max<int64_t>(wanted, std::min<int64_t>(terms / 4, 32));
  // If outputs are contiguous in memory, keep up to 8 threads on neighbouring outputs so that loads coalesce.
  const int neighbours = schedule.slices_are_adjacent ? 1 : power_of_two_within(outputs, 8);
  schedule.slices = power_of_two_within(std::min(wanted, terms), threads / neighbours);
  const int64_t splits = std::min(wanted, terms / kFewTermsPerThread) / schedule.slices;
  if (splits >= 4) schedule.splits = power_of_two_within(splits, 1024);
}

ReduceSchedule reduce_schedule_for(const StepBuilder& step, ir::Shape space, int rank, Tuple& elements,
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
  ReduceSchedule schedule = {{space, memory_order(offset, space, 0, rank)},
                             {space, memory_order(offset, space, rank, end)}};

  const int budget = std::min(affordable_copies(all), schedule_figure(step.target(), "reduce/elements"));
  const auto load = largest_load(read, space);
  const int limit = power_of_two_within(load ? 16 / byte_size(step.type_of(load->id())) : 1, budget);
  if (const auto run = longest_run(offset, space, limit)) {
    (run->axis < rank ? schedule.outputs : schedule.terms).tile_shape[run->axis] =
        whole_vector_width(space[run->axis], run->length);
  }
  // Shared elements need no registers of their own, so it may unroll more.
  share_sliding_window(schedule, offset, step.target(), std::min(affordable_copies(all), 4 * budget));
  unroll_inner_axes(schedule.terms, budget / schedule.outputs.tile_size());

  const auto innermost_stride = [&](const Tiling& tiling) -> double {
    for (auto axis = tiling.order.rbegin(); axis != tiling.order.rend(); ++axis) {
      const double stride = mean_stride(offset, space, *axis) * tiling.tile_shape[*axis];
      if (stride > 0 && !space[*axis].is(tiling.tile_shape[*axis])) return stride;
    }
    return INFINITY;
  };
  schedule.slices_are_adjacent = innermost_stride(schedule.terms) <= innermost_stride(schedule.outputs);
  choose_parallelism(schedule, step.target());
  constexpr int kMostUnrolled = 8;
  const int64_t iterations = schedule.terms.tile_count().bounds().max / schedule.slices / schedule.splits;
  if (iterations >= 2 * kMostUnrolled) {
    schedule.unrolled = power_of_two_within(
        budget / schedule.outputs.tile_size() / schedule.terms.tile_size(), kMostUnrolled);
  }
  return schedule;
}

/// The running results of one thread: a tuple for each output of its tile.
class ReduceAccumulators {
 public:
  ReduceAccumulators(codegen::Writer& writer, const ir::Reduce& reduce, int outputs)
      : w_(writer), reduce_(reduce) {
    for (int i = 0; i < outputs; ++i) {
      for (const Expr& identity : reduce.identities) variables_.push_back(w_.variable(identity));
    }
  }

  /// All the tuples, end to end.
  Tuple get() const {
    Tuple values;
    for (const codegen::Variable variable : variables_) values.push_back(w_.get(variable));
    return values;
  }

  /// `more` holds one or more sets of tuples, each laid out like the result of `get`.
  void combine(const Tuple& more) const {
    const Tuple values = combined_with(get(), more);
    for (size_t i = 0; i < values.size(); ++i) w_.set(variables_[i], values[i]);
  }

  /// The same for a power of two of sets, in a tree. That shortens the chain of dependent operations, and
  /// settles the counts of a variance's combiner when compiling.
  void combine_pairwise(Tuple more) const {
    while (more.size() > variables_.size()) {
      const auto middle = more.begin() + std::ssize(more) / 2;
      more = combined_with({more.begin(), middle}, {middle, more.end()});
    }
    combine(more);
  }

 private:
  Tuple combined_with(Tuple values, const Tuple& more) const {
    const auto width = std::ssize(reduce_.combine);
    Tuple first;
    for (auto next = more.begin(); next != more.end(); next += width) {
      const auto mine = values.begin() + (next - more.begin()) % std::ssize(values);
      Tuple both(mine, mine + width);
      both.insert(both.end(), next, next + width);
      // All outputs have the same count, so take the first one's, and what follows from it is computed once.
      const ptrdiff_t output = mine - values.begin();
      if (output == 0) first = both;
      for (ptrdiff_t i = 0; i < width; ++i) {
        if (!is_count(i)) continue;
        both[i] = first[i];
        both[width + i] = first[width + i];
      }
      std::ranges::copy(substitute(reduce_.combine, ir::Variable::local, both), mine);
    }
    return values;
  }

  bool is_count(ptrdiff_t member) const {
    const auto local = [&](ptrdiff_t i) {
      return ir::local(static_cast<int>(i), reduce_.elements[member].type());
    };
    return reduce_.elements[member].op() == ir::Op::constant &&
           reduce_.combine[member] == local(member) + local(member + std::ssize(reduce_.combine));
  }

  codegen::Writer& w_;
  const ir::Reduce& reduce_;
  std::vector<codegen::Variable> variables_;
};

/// Reduces across the slices, into the thread of slice 0. Consecutive slices are `distance` threads apart.
void combine_slices(codegen::Writer& w, const Target& target, const ReduceAccumulators& accumulators,
                    const Expr& slice, int slices, int distance) {
  int joined = 1;
  for (; joined < slices && joined * distance < target.subgroup_size; joined *= 2) {
    Tuple others = accumulators.get();
    for (Expr& value : others) value = w.shuffle_xor(value, joined * distance);
    accumulators.combine(others);
  }
  if (joined == slices) return;

  const Tuple values = accumulators.get();
  std::vector<std::vector<codegen::Memory>> arrays(values.size());
  const auto slot_of = [&](const Expr& thread) {
    return thread / (joined * distance) * distance + thread % distance;
  };
  for (size_t i = 0; i < values.size(); ++i) {
    arrays[i].resize((byte_size(values[i].type()) + 3) / 4);
    for (codegen::Memory& array : arrays[i]) array = w.shared(w.threads() / joined * 4);
  }
  w.when(eq(slice % joined, 0), [&] {
    for (size_t i = 0; i < values.size(); ++i) {
      const Tuple words = w.pack(values[i].type(), {&values[i], 1});
      for (size_t j = 0; j < words.size(); ++j)
        w.store_words({arrays[i][j], slot_of(w.thread())}, {words[j]});
    }
  });
  w.barrier();
  w.when(eq(slice, 0), [&] {
    w.loop(slices / joined - 1, [&](const Expr& other) {
      Tuple others;
      for (size_t i = 0; i < values.size(); ++i) {
        Tuple words;
        for (const codegen::Memory array : arrays[i]) {
          words.push_back(w.load_words({array, slot_of(w.thread()) + (other + 1) * distance})[0]);
        }
        others.push_back(w.unpack(values[i].type(), words, 1)[0]);
      }
      accumulators.combine(others);
    });
  });
}

/// In `stores`, the axis after all others is the index of the split.
void add_reduce_step(StepBuilder& step, const ir::Reduce& reduce, const std::vector<ir::Store>& stores,
                     const ReduceSchedule& schedule) {
  const int threads = usual_threads(step.target());
  const int slots = threads / schedule.slices;
  const Expr outputs = schedule.outputs.tile_count();
  const Expr terms = schedule.terms.tile_count();
  codegen::Writer w = step.begin("reduce", ceil_div(outputs, slots) * schedule.splits, threads);

  const Expr slice = schedule.slices_are_adjacent ? w.thread() % schedule.slices : w.thread() / slots;
  const Expr slot = schedule.slices_are_adjacent ? w.thread() / schedule.slices : w.thread() % slots;
  const Expr split = w.group() % schedule.splits;
  const Expr output = w.group() / schedule.splits * slots + slot;
  // Spare threads repeat the last output, since all must reach the barrier.
  const auto points = schedule.outputs.points(w, w.let_below(min(output, outputs - 1), outputs));

  const ReduceAccumulators accumulators(w, reduce, schedule.outputs.tile_size());
  const Expr first = split * schedule.slices + slice;
  const int stride = schedule.slices * schedule.splits;
  const auto accumulate = [&](const Expr& iteration, int count) {
    Tuple elements;
    for (int i = 0; i < count; ++i) {
      for (ir::Index& at : schedule.terms.points(w, w.let_below((iteration + i) * stride + first, terms))) {
        for (const ir::Index& point : points) {
          for (const int axis : schedule.outputs.order) at[axis] = point[axis];
          for (const Expr& element : reduce.elements)
            elements.push_back(substitute(element, ir::Variable::axis, at));
        }
      }
    }
    elements = load_together(w, std::move(elements));
    const bool is_tree = count > 1 && std::has_single_bit(static_cast<unsigned>(schedule.terms.tile_size()));
    is_tree ? accumulators.combine_pairwise(elements) : accumulators.combine(elements);
  };
  const Expr iterations = ceil_div(terms - first, stride);
  const int unrolled = schedule.unrolled;
  w.loop(iterations / unrolled, [&](const Expr& i) { accumulate(i * unrolled, unrolled); });
  w.loop(iterations % unrolled, [&](const Expr& i) { accumulate(iterations / unrolled * unrolled + i, 1); });
  combine_slices(w, step.target(), accumulators, slice, schedule.slices,
                 schedule.slices_are_adjacent ? 1 : slots);

  w.when(eq(slice, 0) & lt(output, outputs), [&] {
    const Tuple results = accumulators.get();
    const auto width = std::ssize(reduce.elements);
    auto next = results.begin();
    std::vector<ir::Store> all;
    for (ir::Index point : points) {
      point.push_back(split);
      append_stores_at(all, stores, point, Tuple(next, next + width));
      next += width;
    }
    store_together(w, all);
  });
  step.finish(std::move(w));
}

/// Adds one step that writes `splits` partial results for each output, and returns 0. If `splits` is 0 the
/// schedule decides: when it wants several, or `must_split`, nothing is added and their number is returned.
int try_reduce_step(plan::Builder& builder, const ir::Node& node, int splits, bool must_split = false) {
  StepBuilder step(builder);
  ir::Reduce reduce = *node.as<ir::Reduce>();
  for (Expr& element : reduce.elements) element = step.flatten(element);
  std::vector<ir::Store> stores = step.flatten(node.stores);
  ir::Shape space = node.domain;
  space.insert(space.end(), reduce.over.begin(), reduce.over.end());
  ReduceSchedule schedule =
      reduce_schedule_for(step, space, static_cast<int>(node.domain.size()), reduce.elements, stores);
  if (splits == 0 && (must_split || schedule.splits > 1)) return schedule.splits;
  schedule.splits = std::max(splits, 1);
  add_reduce_step(step, reduce, stores, schedule);
  return 0;
}

/// For a long reduction over groups of channels, as in a group norm: the same with a result for each channel
/// of a group, along a new last axis of the domain. A thread can then read whole vectors of channels.
std::optional<ir::Node> by_channel(const ir::Node& node) {
  constexpr int64_t kFewestPixels = 1024;
  ir::Reduce reduce = *node.as<ir::Reduce>();
  if (element_count(reduce.over).bounds().max < 2 * kFewestPixels) return std::nullopt;
  const int rank = static_cast<int>(node.domain.size());
  ir::Shape space = node.domain;
  space.insert(space.end(), reduce.over.begin(), reduce.over.end());
  std::vector<Expr*> elements;
  for (Expr& element : reduce.elements) elements.push_back(&element);
  split_reshaped_axes(space, rank, elements, [&] { return reduce.elements; });
  const auto load = largest_load(elements, space);
  for (const Expr& coordinate : load ? index_of(*load) : ir::Index()) {
    const uint32_t terms = coordinate.axes_used() >> rank;
    if (terms << rank == coordinate.axes_used() || !std::has_single_bit(terms)) continue;
    const int channel = rank + std::countr_zero(terms);
    const auto size = space[channel].as_int();
    if (!size || ir::element_count({space.begin() + rank, space.end()}).bounds().max / *size < kFewestPixels)
      continue;
    std::swap(space[rank], space[channel]);
    ir::Index at = axes(space);
    std::swap(at[rank], at[channel]);
    reduce.elements = substitute(reduce.elements, ir::Variable::axis, at);
    reduce.over = {space.begin() + rank + 1, space.end()};
    return ir::Node{reduce, {space.begin(), space.begin() + rank + 1}};
  }
  return std::nullopt;
}

/// Whether a MatMul has one row, and K runs along the rows of its stored matrix. Both are then read in
/// vectors.
bool streams_its_matrix(const plan::Site& site) {
  const ir::Shape& domain = site.node().domain;
  const ir::Expr& matrix = site.node().as<ir::MatMul>()->b.element;
  if (matrix.op() != ir::Op::load || matrix.args().size() < 2) return false;
  const uint32_t k_axis = 1U << (domain.size() - 2);
  return plan::count_of({domain.begin(), domain.end() - 1}) == 1 &&
         matrix.args().back().axes_used() == k_axis;
}

}  // namespace

/// Roughly as the schedule will be, which depends on layouts that are not settled yet.
plan::Work reduce_work(const plan::Site& site, const ir::Node& definition) {
  constexpr double kUsualVectorWidth = 4;
  const double outputs = std::max(plan::count_of(definition.domain), 1.0);
  const double terms = plan::count_of(definition.as<ir::Reduce>()->over);
  const double wanted = static_cast<double>(threads_to_fill(site.target)) * kUsualVectorWidth / outputs;
  const bool splits = std::min(wanted, terms / 64) >= 4 * 32;
  plan::Work work = {.steps = splits ? 2 : 1};
  work.counts["serial"] = std::min(terms / std::clamp(wanted, 1.0, splits ? wanted : 256.0), terms);
  if (const auto* product = site.node().as<ir::MatMul>()) {
    // The planner counts constant weights as packed in the operand's type, but these are read as they are.
    const ir::Operand& b = product->b;
    if (b.element.op() == ir::Op::load && site.graph.is_constant(b.element)) {
      const ir::Value& stored = site.graph.values[b.element.id()];
      work.bytes = plan::count_of({b.shape.end() - 2, b.shape.end()}) *
                   std::max(byte_size(stored.type) - byte_size(b.type), 0);
    }
  }
  if (const double products = plan::multiply_adds_in(site.node()) / site.target.processors; products > 0) {
    const auto* conv = site.node().as<ir::Conv>();
    if (conv != nullptr && conv->groups > 1 && match::gemm_shape_of(site.node()).is_depthwise()) {
      // A depthwise filter reads its input and its weights in vectors, and one thread takes all its taps.
      work.counts["taps"] = products;
      work.counts["serial_taps"] = terms;
    } else {
      work.counts[conv != nullptr            ? "convolved"
                  : streams_its_matrix(site) ? "streamed"
                                             : "multiply_adds"] = products;
    }
  }
  return work;
}

void add_reduce(plan::Builder& builder, const ir::Node& node) {
  if (node.stores.empty() || element_count(node.domain).is(0)) return;
  const std::optional<ir::Node> finer = by_channel(node);
  ir::Node first = finer.value_or(node);
  const int splits = try_reduce_step(builder, first, 0, finer.has_value());
  if (splits == 0) return;

  const ir::Reduce reduce = *first.as<ir::Reduce>();
  ir::Shape shape = first.domain;
  shape.push_back(splits);
  ir::Index written = axes(shape);
  written.back() = ir::axis(static_cast<int>(first.domain.size() + reduce.over.size()), splits);

  first.stores.clear();
  ir::Reduce rest = {
      {shape.begin() + std::ssize(node.domain), shape.end()}, {}, reduce.identities, reduce.combine};
  for (int i = 0; i < std::ssize(reduce.elements); ++i) {
    const DataType type = reduce.elements[i].type();
    const DataType stored = type == DataType::index ? DataType::i64 : type;
    const ir::ValueId partial = builder.workspace(stored, shape);
    first.stores.push_back({partial, written, cast(stored, ir::result(i, type))});
    rest.elements.push_back(cast(type, ir::load(partial, stored, axes(shape))));
  }
  try_reduce_step(builder, first, splits);
  try_reduce_step(builder, {rest, node.domain, node.stores}, 1);
}

plan::Answer offer_reduce(plan::Site& site) {
  ir::Node node = definition_of(site.node());
  if (node.as<ir::Reduce>() == nullptr) return plan::Decline{"takes only Reduce, Conv and MatMul"};
  if (auto decline = lacks_types_for(site)) return *std::move(decline);
  const plan::Work work = reduce_work(site, node);
  return plan::Offer{.build = [node = std::move(node)](plan::Builder& builder) { add_reduce(builder, node); },
                     .work = work};
}

}  // namespace nnpass::portable
