// shared.recurrence: a workgroup takes one sequence through all its steps. Several threads share each unit's
// products by slices of K, and the first of them holds the unit's variables.
#include <algorithm>
#include <utility>

#include "base/integers.h"
#include "codegen/coalesce.h"
#include "ir/recurrence.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/parts/step_builder.h"
#include "kernels/portable/routines/parts.h"
#include "plan/dense.h"

namespace nnpass::portable {
namespace {

using ir::Expr;

class SequenceWriter {
 public:
  static constexpr int kVector = 4;
  /// A vector of the source, and a sum for each product.
  static constexpr int kSharedBytesOfThread = 4 * (1 + ir::Recurrence::kMostProducts);

  SequenceWriter(const ir::Node& node, const Target& target)
      : node_(node),
        routine_(*node.as<ir::Routine>()),
        recurrence_(*node.runs<ir::Recurrence>()),
        units_(*node.domain[4].as_int()) {
    constexpr int64_t kMostSlices = 8;
    const int64_t vectors = ceil_div(units_, kVector);
    const int64_t fitting = threads_for_row(target, kSharedBytesOfThread + 4) / units_;
    vectors_ = ceil_div(vectors, std::clamp<int64_t>(fitting, 1, kMostSlices));
    slices_ = fitting == 0 ? 0 : ceil_div(vectors, vectors_);
  }

  /// A thread's products are unrolled.
  bool fits() const { return slices_ > 0 && vectors_ <= 16; }

  void add_step(plan::Builder& builder, ir::ValueId result) {
    StepBuilder step(builder);
    for (size_t i = 0; i < routine_.inputs.size(); ++i) {
      ir::Operand& input = routine_.inputs[i];
      if (recurrence_.variables <= static_cast<int>(i) && static_cast<int>(i) < recurrence_.first_term())
        input = builder.graph().operand(pack(builder, input));
      input.element = step.flatten(input.element);
    }
    const int out = step.write(result);
    codegen::Writer w =
        step.begin("recurrence", node_.domain[2] * node_.domain[3], static_cast<int>(units_ * slices_));
    const ir::Index unit = {w.group() / node_.domain[3], w.group() % node_.domain[3], w.thread() % units_};
    const Expr is_holder = lt(w.thread(), units_);
    const int64_t padded = slices_ * vectors_ * kVector;
    const codegen::Memory source = w.shared(static_cast<int>(padded) * 4);
    const codegen::Memory partials = w.shared(w.threads() * 4 * ir::Recurrence::kMostProducts);
    for (int64_t first = units_; first < padded; first += w.threads()) {
      const Expr place = first + w.thread();
      w.when(lt(place, padded), [&] { w.store_words({source, place}, {ir::number(DataType::u32, 0)}); });
    }
    std::vector<codegen::Variable> variables;
    for (int i = 0; i < recurrence_.variables; ++i)
      variables.push_back(w.variable(routine_.inputs[i].at(unit)));

    w.loop(node_.domain[0], [&](const Expr& time) {
      // The terms are fetched before the products, which hides their latency.
      ir::Routine fetched = routine_;
      const ir::Index at = {time, unit[0], unit[1], unit[2]};
      for (ir::Operand& term : std::span(fetched.inputs).subspan(recurrence_.first_term()))
        term.element = w.let(guarded(is_holder, term.at(at)));
      for (size_t stage = 0; stage < recurrence_.stages.size(); ++stage) {
        std::vector<Expr> values;
        for (const codegen::Variable variable : variables) values.push_back(w.get(variable));
        w.when(is_holder, [&] {
          w.store(source, DataType::f32, unit[2], {&values[recurrence_.stages[stage].source], 1});
        });
        w.barrier();
        const int64_t products =
            multiply(w, routine_.inputs[recurrence_.variables + stage], unit[0], source, partials);
        w.barrier();
        w.when(is_holder, [&] {
          values = updates_at(fetched, stage, at, values, sums_of(w, partials, products));
          for (Expr& value : values) value = w.let(value);
          for (size_t i = 0; i < values.size(); ++i) w.set(variables[i], values[i]);
          for (int i = 0; stage + 1 == recurrence_.stages.size() && i < node_.domain[1].bounds().max; ++i)
            w.store({out}, DataType::f32, ravel({time, i, unit[0], unit[1], unit[2]}, node_.domain),
                    {&values[i], 1});
        });
      }
    });
    step.finish(std::move(w));
  }

 private:
  /// As (group, product, a thread's vector, thread, element).
  ir::ValueId pack(plan::Builder& builder, const ir::Operand& weights) const {
    const ir::Shape shape = {weights.shape[0], weights.shape[1], vectors_, slices_ * units_, kVector};
    const ir::Index at = axes(shape);
    const Expr k = (at[3] / units_ * vectors_ + at[2]) * kVector + at[4];
    return builder.materialize(
        {DataType::f32, shape, guarded(lt(k, units_), weights.at({at[0], at[1], at[3] % units_, k}))},
        plan::MemoryFormat::row_major(shape.size()));
  }

  /// Leaves each thread's part of each product in `partials`, and gives the number of products.
  int64_t multiply(codegen::Writer& w, const ir::Operand& packed, const Expr& group, codegen::Memory source,
                   codegen::Memory partials) const {
    std::vector<Expr> sums(packed.shape[1].bounds().max, ir::number(DataType::f32, 0));
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      const auto x =
          w.load(source, DataType::f32, (w.thread() / units_ * vectors_ + vector) * kVector, kVector);
      for (size_t product = 0; product < sums.size(); ++product) {
        std::vector<Expr> weights;
        for (int i = 0; i < kVector; ++i)
          weights.push_back(packed.at({group, product, vector, w.thread(), i}));
        weights = load_together(w, weights);
        for (int i = 0; i < kVector; ++i) sums[product] = sums[product] + x[i] * weights[i];
        sums[product] = w.let(sums[product]);
      }
    }
    for (size_t i = 0; i < sums.size(); ++i)
      w.store(partials, DataType::f32, w.thread() + w.threads() * i, {&sums[i], 1});
    return std::ssize(sums);
  }

  std::vector<Expr> sums_of(codegen::Writer& w, codegen::Memory partials, int64_t products) const {
    std::vector<Expr> sums(products, ir::number(DataType::f32, 0));
    for (int64_t i = 0; i < products * slices_; ++i)
      sums[i / slices_] =
          sums[i / slices_] + w.load(partials, DataType::f32, w.thread() % units_ + i * units_, 1)[0];
    return sums;
  }

  const ir::Node& node_;
  ir::Routine routine_;
  const ir::Recurrence& recurrence_;
  int64_t units_;
  int64_t vectors_;  ///< Of K, for each thread.
  int64_t slices_;
};

}  // namespace

plan::Answer offer_recurrence(plan::Site& site) {
  // A processor reads about this much from the cache in the time that a step's own launches would take.
  constexpr int64_t kMostBytesInStep = 512 << 10;
  const ir::Node& node = site.node();
  if (node.runs<ir::Recurrence>() == nullptr) return plan::Decline{"takes only Recurrence"};
  if (ir::result_type(node, 0) != DataType::f32) return plan::Decline{"it is not in float32"};
  if (auto decline = lacks_types_for(site)) return *std::move(decline);
  const int64_t waves = ceil_div((node.domain[2] * node.domain[3]).bounds().max, site.target.processors);
  if (!SequenceWriter(node, site.target).fits() ||
      saturating_mul(waves, weights_in_group(node)) > kMostBytesInStep / 4)
    return plan::Decline{"a step is too large for one workgroup"};
  return plan::offer_with_dense_result(node, 2,
                                       [](plan::Builder& builder, const ir::Node& own, ir::ValueId result) {
                                         SequenceWriter(own, builder.target()).add_step(builder, result);
                                       });
}

}  // namespace nnpass::portable
