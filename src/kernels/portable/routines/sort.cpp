// shared.sort: a bitonic sort of blocks in shared memory, of which only the wanted first entries are kept.
// While that leaves few, the survivors are sorted in blocks again. Otherwise pairs of runs are merged, with
// each place of a merged run finding its own source.
//
// An entry is the words of its key, most significant first, and then its position, so no two are equal.
#include <algorithm>
#include <bit>
#include <utility>

#include "codegen/coalesce.h"
#include "interpreter/interpreter.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/parts/step_builder.h"
#include "kernels/portable/routines/parts.h"
#include "plan/dense.h"

namespace nnpass::portable {
namespace {

using ir::Expr;
using Entry = std::vector<Expr>;

Expr all_ones() { return ir::constant(DataType::u32, {.integer = UINT32_MAX}); }

/// Words that sort, as unsigned numbers, as `x` does in ir::Sort. They depend on no test for NaN, which a
/// compiler may assume away.
Entry key_words(const Expr& x, bool descending) {
  const int bits = 8 * byte_size(x.type());
  const DataType type = bits == 32 ? DataType::u32 : DataType::u64;
  const auto literal = [&](uint64_t value) {
    return ir::constant(type, {.integer = static_cast<int64_t>(value)});
  };
  const Expr sign = literal(uint64_t{1} << (bits - 1));
  Expr key = bitcast(type, x);
  if (is_float(x.type())) {
    const Expr magnitude = key & ~sign;
    const Expr infinity = literal(bits == 32 ? 0x7f800000 : uint64_t{0x7ff} << 52);
    key = select(lt(infinity, magnitude), ~literal(0),
                 select(lt(key, sign), sign + magnitude, sign - magnitude));
  } else if (is_signed_integer(x.type())) {
    key = key ^ sign;
  }
  if (descending) key = ~key;
  if (bits == 32) return {key};
  return {cast(DataType::u32, make(ir::Op::shift_right, {key, 32})), cast(DataType::u32, key)};
}

Expr goes_before(const Entry& a, const Entry& b) {
  Expr before = lt(a.back(), b.back());
  for (size_t i = a.size() - 1; i-- > 0;) before = lt(a[i], b[i]) | (eq(a[i], b[i]) & before);
  return before;
}

/// Sorted runs of entries. Each word is an expression of the axes of `shape`, which is (row, run, place).
/// Where a run is not full, it ends with entries of all ones.
struct Runs {
  ir::Shape shape;
  Entry words;

  Entry at(const ir::Index& index) const {
    Entry entry = substitute(words, ir::Variable::axis, index);
    for (Expr& word : entry) word = guarded(inside(index, shape), word, all_ones());
    return entry;
  }
};

class Sorter {
 public:
  Sorter(plan::Builder& builder, const ir::Operand& keys, bool descending, ir::ValueId order)
      : builder_(builder), order_(order), order_shape_(builder.graph().values[order].shape) {
    const ir::Shape space = around_axis(keys.shape, keys.shape.size() - 1);
    runs_ = {space, key_words(with_shape(keys, space).element, descending)};
    runs_.words.push_back(cast(DataType::u32, ir::axis(1, space[1])));
    most_threads_ = threads_for_row(builder.target(), 8 * static_cast<int>(runs_.words.size()));
  }

  void add_steps() {
    const int64_t wanted = order_shape_.back().bounds().max;
    const int64_t largest_block = 2 * most_threads_;
    do {
      const int64_t entries = (runs_.shape[1] * runs_.shape[2]).bounds().max;
      const auto block =
          static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(entries, 2))));
      sort_blocks(std::min(block, largest_block), std::min(wanted, largest_block));
    } while (!is_last(runs_.shape) && 4 * wanted <= largest_block);
    while (!is_last(runs_.shape)) merge_pairs(std::min(wanted, 2 * runs_.shape[2].bounds().max));
  }

 private:
  static bool is_last(const ir::Shape& shape) { return shape[1].bounds().max <= 1; }

  /// Makes runs of that shape the current ones, and gives the stores of an entry `result(0...)` at its axes.
  std::vector<ir::Store> begin_runs(const ir::Shape& shape) {
    const ir::Index at = axes(shape);
    const auto words = static_cast<int>(runs_.words.size());
    runs_.shape = shape;
    if (is_last(shape)) {
      ir::Index index = ir::unravel(at[0], {order_shape_.begin(), order_shape_.end() - 1});
      index.push_back(at[2]);
      return {{order_, index, bitcast(DataType::i32, ir::result(words - 1, DataType::u32)),
               lt(at[2], order_shape_.back())}};
    }
    const ir::ValueId value = builder_.workspace(DataType::u32, {words, shape[0], shape[1], shape[2]});
    std::vector<ir::Store> stores;
    for (int i = 0; i < words; ++i) {
      stores.push_back({value, {i, at[0], at[1], at[2]}, ir::result(i, DataType::u32)});
      runs_.words[i] = builder_.graph().load(value, stores.back().index);
    }
    return stores;
  }

  Runs flat_runs(StepBuilder& step) const {
    Runs flat = runs_;
    for (Expr& word : flat.words) word = step.flatten(word);
    return flat;
  }

  static void store_entry(codegen::Writer& w, const std::vector<ir::Store>& stores, const ir::Index& at,
                          const Entry& entry, const Expr& wanted) {
    std::vector<ir::Store> all;
    append_stores_at(all, stores, at, entry, wanted);
    store_together(w, all);
  }

  /// A workgroup takes several blocks if they are short.
  void sort_blocks(int64_t block, int64_t kept) {
    StepBuilder step(builder_);
    const Runs before = flat_runs(step);
    const ir::Shape blocks = {before.shape[0], ceil_div(before.shape[1] * before.shape[2], block)};
    const std::vector<ir::Store> stores =
        step.flatten(begin_runs({blocks[0], blocks[1], std::min(kept, block)}));
    const int threads = static_cast<int>(std::max<int64_t>(block / 2, std::min(most_threads_, 128)));
    const int slots = 2 * threads;

    codegen::Writer w = step.begin("sort_blocks", ceil_div(element_count(blocks) * block, slots), threads);
    const codegen::Memory memory = w.shared(slots * 4 * static_cast<int>(before.words.size()));
    const auto read = [&](const Expr& slot) {
      Entry entry;
      for (size_t i = 0; i < before.words.size(); ++i)
        entry.push_back(w.load_words({memory, slot + slots * i})[0]);
      return entry;
    };
    const auto write = [&](const Expr& slot, const Entry& entry) {
      for (size_t i = 0; i < entry.size(); ++i) w.store_words({memory, slot + slots * i}, {entry[i]});
    };
    const auto for_own_slots = [&](const auto& visitor) {
      for (const Expr& slot : {w.thread(), w.thread() + threads}) {
        const Expr number = w.let(w.group() * (slots / block) + slot / block);
        visitor(slot, ir::Index{number / blocks[1], number % blocks[1], slot % block});
      }
    };
    for_own_slots([&](const Expr& slot, const ir::Index& at) {
      const Expr place = w.let(at[1] * block + at[2]);
      write(slot, before.at({at[0], place / before.shape[2], place % before.shape[2]}));
    });
    w.barrier();

    // Each merge of two halves begins by comparing mirrored slots, so that all comparisons go the same way.
    const codegen::Variable halves = w.variable(ir::number(DataType::u32, 1));
    const codegen::Variable distances = w.variable(ir::number(DataType::u32, 1));
    const int merges = std::countr_zero(static_cast<uint64_t>(block));
    w.loop(merges * (merges + 1) / 2, [&](const Expr&) {
      const Expr half = w.get(halves);
      const Expr distance = w.get(distances);
      const Expr thread = cast(DataType::u32, w.thread());
      const Expr first = w.let(thread + (thread & ~(distance - 1)));
      const Expr low = w.let_below(cast(DataType::index, first), slots);
      const Expr second = first ^ select(eq(distance, half), half + half - 1, distance);
      const Expr high = w.let_below(cast(DataType::index, second), slots);
      const Entry a = read(low);
      const Entry b = read(high);
      w.when(goes_before(b, a), [&] {
        write(low, b);
        write(high, a);
      });
      w.set(halves, select(eq(distance, 1), half + half, half));
      w.set(distances, select(eq(distance, 1), half + half, make(ir::Op::shift_right, {distance, 1})));
      w.barrier();
    });
    for_own_slots([&](const Expr& slot, const ir::Index& at) {
      store_entry(w, stores, at, read(slot), inside(at, runs_.shape));
    });
    step.finish(std::move(w));
  }

  void merge_pairs(int64_t kept) {
    StepBuilder step(builder_);
    const Runs before = flat_runs(step);
    const std::vector<ir::Store> stores =
        step.flatten(begin_runs({before.shape[0], ceil_div(before.shape[1], 2), kept}));
    const Expr count = element_count(runs_.shape);
    const int threads = usual_threads(step.target());
    const int64_t length = before.shape[2].bounds().max;
    const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(length)));

    codegen::Writer w = step.begin("merge_runs", ceil_div(count, threads), threads);
    const Expr number = w.group() * threads + w.thread();
    w.when(lt(number, count), [&] {
      ir::Index at = ir::unravel(w.let_below(number, count), runs_.shape);
      for (size_t i = 0; i < at.size(); ++i) at[i] = w.let_below(at[i], runs_.shape[i]);
      const auto entry = [&](int side, const Expr& place) {
        return before.at({at[0], 2 * at[1] + side, place});
      };
      // A binary search for how many of the earlier places are filled from the left run.
      const codegen::Variable found = w.variable(ir::number(DataType::i32, 0));
      w.loop(bits, [&](const Expr& i) {
        const Expr more =
            w.let(w.get(found) + make(ir::Op::shift_left, {1, cast(DataType::i32, bits - 1 - i)}));
        const Expr taken = w.let_below(cast(DataType::index, more), int64_t{1} << bits);
        w.when(le(taken, min(at[2], length)), [&] {
          w.when(~goes_before(entry(1, at[2] - taken), entry(0, taken - 1)), [&] { w.set(found, more); });
        });
      });
      const Expr from_left = w.let_below(cast(DataType::index, w.get(found)), length + 1);
      Entry first = entry(0, from_left);
      const Entry right = entry(1, at[2] - from_left);
      const Expr is_right_first = w.let(goes_before(right, first));
      for (size_t i = 0; i < first.size(); ++i) first[i] = w.let(select(is_right_first, right[i], first[i]));
      store_entry(w, stores, at, first, ir::boolean(true));
    });
    step.finish(std::move(w));
  }

  plan::Builder& builder_;
  ir::ValueId order_;
  ir::Shape order_shape_;
  Runs runs_;
  int most_threads_;
};

}  // namespace

void add_sort(plan::Builder& builder, const ir::Operand& keys, bool descending, ir::ValueId order) {
  Sorter(builder, keys, descending, order).add_steps();
}

ir::ValueId ascending_order(plan::Builder& builder, const ir::Operand& keys) {
  const ir::ValueId order = builder.workspace(DataType::i32, keys.shape);
  if (!fixed_sizes(keys.shape) || !builder.graph().is_constant(keys.element)) {
    add_sort(builder, keys, false, order);
    return order;
  }
  const ir::Node sort = {
      ir::Routine{ir::Sort(), {keys}}, keys.shape, {{order, axes(keys.shape), ir::result(0, DataType::i32)}}};
  return builder.add_constant(DataType::i32, keys.shape, interpreter::fold(builder.graph(), sort)[0]);
}

plan::Answer offer_sort(plan::Site& site) {
  if (site.node().runs<ir::Sort>() == nullptr) return plan::Decline{"takes only Sort"};
  if (auto decline = lacks_types_for(site)) return *std::move(decline);
  return plan::offer_with_dense_result(
      site.node(), 2, [](plan::Builder& builder, const ir::Node& node, ir::ValueId order) {
        add_sort(builder, node.as<ir::Routine>()->inputs[0], node.runs<ir::Sort>()->descending, order);
      });
}

}  // namespace nnpass::portable
