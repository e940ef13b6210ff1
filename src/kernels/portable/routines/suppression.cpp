// shared.suppression: sorts the boxes, and then a workgroup goes through those of one class, 32 at a time,
// until it has reached the limit. Its threads test these against the boxes kept so far and against each
// other, and that leaves a word of bits for each box, from which the choice follows in order.
//
// Kept boxes wait in shared memory. If there may be more than it holds, each step takes only that many boxes,
// and reads what the earlier steps kept from the result.
#include <algorithm>
#include <utility>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/parts/step_builder.h"
#include "kernels/portable/routines/parts.h"
#include "plan/dense.h"
#include "target/apis.h"

namespace nnpass::portable {
namespace {

using ir::Expr;

class Suppressor {
 public:
  Suppressor(plan::Builder& builder, const ir::Node& node, ir::ValueId result)
      : builder_(builder),
        inputs_(node.as<ir::Routine>()->inputs),
        shape_(inputs_[1].shape),
        places_(node.domain[2]),
        result_(result),
        threads_(threads_for_row(builder.target(), 16)),
        helpers_(threads_ / kChunk),
        capacity_(std::min<int64_t>(round_up(places_.bounds().max, kChunk),
                                    std::min(kMostKept, builder.target().max_shared_bytes / 32))) {}

  void add_steps() {
    // lavapipe ends a kernel's loops after 65535 turns in all.
    constexpr int64_t kMostChunks = 60000 / kChunk;
    const int64_t most_kept = places_.bounds().max;
    const int64_t span =
        most_kept > capacity_ ? capacity_ : kMostChunks / (1 + most_kept / threads_) * kChunk / 2;
    const int64_t steps = std::max<int64_t>(ceil_div(shape_[2].bounds().max, span), 1);

    order_ = builder_.workspace(DataType::i32, shape_);
    add_sort(builder_, {DataType::f32, shape_, -inputs_[1].element}, false, order_);
    // For each class, how many boxes have been seen and how many kept. As the steps read their place from
    // there, they share their code.
    ir::ValueId before = -1;
    for (int64_t i = 0; i < steps; ++i) {
      const ir::ValueId after = builder_.workspace(DataType::i32, {shape_[0], shape_[1], 2});
      add_step(std::exchange(before, after), after, span, i + 1 == steps);
    }
  }

 private:
  static constexpr int kChunk = 32;
  static constexpr int kMostKept = 1024;
  using Box = std::vector<Expr>;

  static Expr int32(const Expr& x) { return cast(DataType::i32, x); }
  static Expr bit(const Expr& i) {
    return make(ir::Op::shift_left, {ir::number(DataType::u32, 1), cast(DataType::u32, i)});
  }

  static Expr overlap_too_much(const Box& a, const Box& b, const Expr& threshold) {
    const auto area = [](const Box& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
    const auto side = [&](int i) { return max(min(a[i + 2], b[i + 2]) - max(a[i], b[i]), 0); };
    const Expr shared = side(0) * side(1);
    return lt(0, shared) & lt(threshold, shared / (area(a) + area(b) - shared));
  }

  /// What one step's threads work with.
  struct Work {
    codegen::Writer& w;
    std::vector<ir::Operand> inputs;  ///< Flattened, with the order last.
    int result;
    ir::Index row;
    Expr threshold;
    Expr limit;
    Expr kept_before;  ///< By earlier steps.
    codegen::Variable count;
    codegen::Memory kept_boxes;
    codegen::Memory chunk_boxes;
    codegen::Memory partial_words;
    codegen::Memory words;
  };

  Expr result_offset(const Work& work, const Expr& place) const {
    return (work.row[0] * shape_[1] + work.row[1]) * places_ + place;
  }

  Box load_box(const Work& work, const Expr& position, const Expr& exists) const {
    Box box;
    for (int i = 0; i < 4; ++i) {
      const Expr end = work.inputs[0].at({work.row[0], position_below(position, shape_[2]), i});
      box.push_back(work.w.let(guarded(exists, end)));
    }
    return box;
  }

  /// The bits of the earlier boxes of the chunk that would suppress this thread's, as far as it tests them.
  /// The box's own bit says that one which is kept already does.
  Expr test_box(const Work& work, const Box& box, const Expr& count) const {
    codegen::Writer& w = work.w;
    const Expr own = w.thread() % kChunk;
    const Expr helper = w.thread() / kChunk;
    const codegen::Variable word = w.variable(ir::number(DataType::u32, 0));
    const auto test_each = [&](const Expr& end, const auto& load, const auto& bit_of) {
      w.loop(w.let((end + (helpers_ - 1) - int32(helper)) / helpers_), [&](const Expr& turn) {
        const Expr other = w.let_below(cast(DataType::index, turn) * helpers_ + helper, max(places_, kChunk));
        const Expr suppresses = overlap_too_much(box, load(other), work.threshold);
        w.set(word, w.get(word) | select(suppresses, bit(bit_of(other)), 0));
      });
    };
    const auto from = [&w](codegen::Memory memory) {
      return [&w, memory](const Expr& i) { return w.load(memory, DataType::f32, i * 4, 4); };
    };
    const auto from_result = [&](const Expr& place) {
      return load_box(work, w.load({work.result}, DataType::i32, result_offset(work, place), 1)[0],
                      ir::boolean(true));
    };
    const auto own_bit = [&](const Expr&) { return own; };
    if (!work.kept_before.is(0)) test_each(work.kept_before, from_result, own_bit);
    test_each(count - work.kept_before, from(work.kept_boxes), own_bit);
    test_each(int32(own), from(work.chunk_boxes), [](const Expr& other) { return other; });
    return w.get(word);
  }

  /// Takes the boxes from place `first` of the order on. All threads come to the same count.
  void take_chunk(const Work& work, const Expr& first) const {
    codegen::Writer& w = work.w;
    const Expr own = w.thread() % kChunk;
    const Expr is_leader = lt(w.thread(), kChunk);
    const Expr count = w.get(work.count);
    const Expr place = w.let(first + own);
    const Expr exists = w.let(lt(place, shape_[2]) & lt(count, work.limit));
    const Expr position = w.let(guarded(exists, work.inputs.back().at({work.row[0], work.row[1], place})));
    const Expr is_candidate = w.let(exists & is_number(guarded(exists, score_of(work, position))));
    const Box box = load_box(work, position, is_candidate);
    w.when(is_leader, [&] { w.store(work.chunk_boxes, DataType::f32, own * 4, box); });
    w.barrier();
    const codegen::Chunk partial = {work.partial_words, w.thread()};
    w.when(
        is_candidate, [&] { w.store_words(partial, {test_box(work, box, count)}); },
        [&] { w.store_words(partial, {bit(own)}); });
    w.barrier();
    w.when(is_leader, [&] {
      Expr word = ir::number(DataType::u32, 0);
      for (int i = 0; i < helpers_; ++i)
        word = w.let(word | w.load_words({work.partial_words, own + i * kChunk})[0]);
      w.store_words({work.words, own}, {word});
    });
    w.barrier();
    w.when(is_leader, [&] {
      Expr kept = ir::number(DataType::u32, 0);
      Expr total = count;
      Expr own_place = count;
      for (int i = 0; i < kChunk; ++i) {
        const Expr is_kept =
            w.let(eq(w.load_words({work.words, i})[0] & (kept | bit(i)), 0) & lt(total, work.limit));
        kept = w.let(kept | select(is_kept, bit(i), 0));
        total = w.let(total + int32(is_kept));
        own_place = w.let(select(lt(i, own), total, own_place));
      }
      w.when(ne(kept & bit(own), 0), [&] {
        w.store({work.result}, DataType::i32, result_offset(work, position_below(own_place, places_)),
                {&position, 1});
        w.store(work.kept_boxes, DataType::f32, position_below(own_place - work.kept_before, capacity_) * 4,
                box);
      });
      w.when(eq(own, 0), [&] { w.store(work.words, DataType::i32, kChunk, {&total, 1}); });
    });
    w.barrier();
    w.set(work.count, w.load(work.words, DataType::i32, kChunk, 1)[0]);
  }

  Expr score_of(const Work& work, const Expr& position) const {
    return work.inputs[1].at({work.row[0], work.row[1], position_below(position, shape_[2])});
  }

  static Expr is_number(const Expr& x) { return le(bitcast(DataType::u32, x) & INT32_MAX, 0x7f800000); }

  void add_step(ir::ValueId before, ir::ValueId after, int64_t span, bool is_last) const {
    StepBuilder step(builder_);
    std::vector<ir::Operand> inputs = inputs_;
    inputs.push_back(builder_.graph().operand(order_));
    for (ir::Operand& input : inputs) input.element = step.flatten(input.element);
    const int result = step.write(result_);
    const int progress_in = before < 0 ? -1 : step.read(before);
    const int progress_out = step.write(after);
    codegen::Writer w = step.begin("suppress", shape_[0] * shape_[1], threads_);
    const Expr zero = ir::number(DataType::i32, 0);
    const std::vector<Expr> progress =
        before < 0 ? std::vector{zero, zero} : w.load({progress_in}, DataType::i32, w.group() * 2, 2);
    const Work work = {w,
                       inputs,
                       result,
                       {w.group() / shape_[1], w.group() % shape_[1]},
                       w.let(inputs[2].element),
                       w.let(min(inputs[3].element, int32(places_))),
                       progress[1],
                       w.variable(progress[1]),
                       w.shared(static_cast<int>(capacity_) * 16),
                       w.shared(kChunk * 16),
                       w.shared(threads_ * 4),
                       w.shared((kChunk + 1) * 4)};
    const Expr seen = position_below(progress[0], shape_[2] + 1);
    const bool may_skip = traits_of(step.target().api).has_barriers_in_any_loop;
    const codegen::Variable goes_on = w.variable(ir::boolean(true));
    w.loop(ceil_div(min(shape_[2], span), kChunk), [&](const Expr& chunk) {
      w.when(may_skip ? w.get(goes_on) : ir::boolean(true), [&] {
        const Expr first = w.let(seen + chunk * kChunk);
        take_chunk(work, first);
        const Expr next = first + kChunk;
        const Expr has_next = lt(next, shape_[2]);
        const Expr score = score_of(work, work.inputs.back().at({work.row[0], work.row[1], next}));
        if (may_skip)
          w.set(goes_on, lt(w.get(work.count), work.limit) & has_next & is_number(guarded(has_next, score)));
      });
    });

    const Expr count = w.get(work.count);
    w.when(eq(w.thread(), 0), [&] {
      w.store({progress_out}, DataType::i32, w.group() * 2, std::vector{int32(seen + span), count});
    });
    w.loop(is_last ? ceil_div(places_, threads_) : Expr(0), [&](const Expr& i) {
      const Expr place = i * threads_ + w.thread();
      const Expr none = ir::number(DataType::i32, -1);
      w.when(lt(place, places_) & le(count, int32(place)), [&] {
        w.store({result}, DataType::i32, result_offset(work, place), {&none, 1});
      });
    });
    step.finish(std::move(w));
  }

  plan::Builder& builder_;
  const std::vector<ir::Operand>& inputs_;
  const ir::Shape& shape_;  ///< (batch, class, box)
  Expr places_;
  ir::ValueId result_;
  int threads_;
  int helpers_;  ///< The threads that test one box.
  int64_t capacity_;
  ir::ValueId order_ = -1;
};

}  // namespace

plan::Answer offer_suppression(plan::Site& site) {
  if (site.node().runs<ir::Suppression>() == nullptr) return plan::Decline{"takes only Suppression"};
  if (auto decline = lacks_types_for(site)) return *std::move(decline);
  return plan::offer_with_dense_result(site.node(), 3,
                                       [](plan::Builder& builder, const ir::Node& node, ir::ValueId result) {
                                         Suppressor(builder, node, result).add_steps();
                                       });
}

}  // namespace nnpass::portable
