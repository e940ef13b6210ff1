#include "compile/staged_run.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "compile/traces.h"
#include "frontend/ops/stages.h"
#include "ir/rewrite.h"

namespace nnpass::compile {
namespace {

/// A loop may read a size in each step, and every stage is passed them all.
constexpr size_t kMostSizesFromData = 16;

template <class T>
std::string as_answer(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <class T>
T from_answer(const std::string& answer) {
  T value;
  std::memcpy(&value, answer.data(), sizeof(value));
  return value;
}

/// A size that was read: the same as an earlier one, or else on a rung.
struct SizeAnswer {
  int64_t earlier = -1;
  ir::Interval range = {0, 0};
};

/// The tensors and sizes of a run, and what each event does to them.
class RunOfEvents {
 public:
  RunOfEvents(DeferredProgram& program, const Rungs& rungs, bool reads_ranges, std::vector<HeldTensor> inputs,
              VariantBindings& bindings, const StageObserver& observer)
      : program_(program),
        bindings_(bindings),
        observer_(observer),
        tensors_(std::move(inputs)),
        named_(rungs.values()),
        most_named_(reads_ranges ? named_.size() + kMostSizesFromData : 0) {
    for (const Rungs::Size& size : rungs.sizes()) {
      if (!size.extent.as_int()) varying_.push_back(size.value);
    }
  }

  /// Gives its answer, or none if its stage is no longer kept.
  std::optional<std::string> perform(const Event& event) {
    for (const size_t slot : event.released) tensors_.at(slot) = {};
    return std::visit([&](const auto& action) { return answer_to(action); }, event.action);
  }

  bool has_given_up() const { return has_given_up_; }
  std::optional<std::vector<HeldTensor>> outputs;
  std::vector<std::shared_ptr<const Variant>> variants;

 private:
  using Answer = std::optional<std::string>;

  Answer answer_to(const Event::Stage& stage) {
    const std::shared_ptr<const Variant> variant = stage.variant.lock();
    if (variant == nullptr) return std::nullopt;
    const plan::Program& plan = variant->program->program();
    // An equal stage of another run may have had more sizes, or fewer. It uses none of those.
    std::vector<int64_t> sizes = named_;
    sizes.resize(plan.sizes.size());
    const auto bound = bindings_.of(variant, sizes);
    for (size_t i = 0; i < stage.inputs.size(); ++i) bound->set_input(i, tensors_.at(stage.inputs[i]).tensor);
    for (size_t i = 0; i < plan.outputs.size(); ++i) {
      tensors_.push_back(allocate_tensor(*program_.device(), bound->describe_output(i)));
      bound->set_output(i, tensors_.back().tensor);
    }
    if (observer_) observer_(*bound);
    bound->run()->wait();
    if (variants.size() < DeferredProgram::kMostStages && std::ranges::count(variants, variant) == 0)
      variants.push_back(variant);
    return "";
  }

  Answer answer_to(const Event::Read& read) const {
    const runtime::Tensor& tensor = tensors_.at(read.slot).tensor;
    std::string content(tensor.description.bytes(), '\0');
    if (!content.empty()) {
      program_.device()->download({tensor.memory.handle, tensor.memory.offset, std::ssize(content)},
                                  std::as_writable_bytes(std::span(content)));
    }
    return content;
  }

  Answer answer_to(const Event::ReadSize& read) {
    const Bytes content = Bytes::of<char>(answer_to(Event::Read{read.slot}).value());
    const int64_t value =
        ir::read_element(tensors_[read.slot].tensor.description.type, content.data(), read.position).integer;
    SizeAnswer answer;
    // Sizes that are equal are mostly so for a reason, and one variable lets kernels rely on it.
    if (const auto same = std::ranges::find(varying_, value); same != varying_.end()) {
      answer.earlier = same - varying_.begin();
    } else {
      answer.range = named_.size() < most_named_ ? rung_of(value, program_.device()->target())
                                                 : ir::Interval{value, value};
    }
    if (answer.range.min != answer.range.max) {
      named_.push_back(value);
      varying_.push_back(value);
    }
    return as_answer<SizeAnswer>({&answer, 1});
  }

  Answer answer_to(const Event::Evaluate& question) const {
    const int64_t value = evaluate(question.expr, named_);
    return as_answer<int64_t>({&value, 1});
  }

  Answer answer_to(const Event::Finish& finish) {
    std::vector<HeldTensor>& results = outputs.emplace();
    for (const size_t slot : finish.outputs) results.push_back(tensors_.at(slot));
    return "";
  }

  Answer answer_to(const Event::GiveUp&) {
    has_given_up_ = true;
    return "";
  }

  DeferredProgram& program_;
  VariantBindings& bindings_;
  const StageObserver& observer_;
  std::vector<HeldTensor> tensors_;
  std::vector<int64_t> named_;
  const size_t most_named_;
  /// The values of the inputs' sizes that vary, and then of those that were read.
  std::vector<int64_t> varying_;
  bool has_given_up_ = false;
};

/// Walks the traces as far as they go. Past that it lowers the model, which gets the answers so far without
/// anything being run again, and adds the further events.
class Tracer final : public ops::Executor {
 public:
  Tracer(DeferredProgram& program, const Rungs& rungs, bool has_ranges, RunOfEvents& run)
      : program_(program), rungs_(rungs), has_ranges_(has_ranges), run_(run), traces_(program.traces()) {
    branch_.second = as_answer<uint64_t>(rungs.key()) + (has_ranges ? "r" : "");
    for (const Rungs::Size& size : rungs.sizes()) {
      if (!size.extent.as_int()) varying_.push_back(size.extent);
    }
  }

  void go() {
    while (!run_.outputs && !run_.has_given_up()) {
      const auto event = traces_->find(branch_);
      if (event == nullptr || !follow(*event)) return lower_the_rest();
    }
  }

  ops::Residents run(const ir::Graph& stage, const ops::Residents& inputs) override {
    // Held until it has run, whatever other threads compile meanwhile.
    std::shared_ptr<const Variant> variant;
    if (asked_ == answers_.size()) variant = program_.for_stage(stage);
    ask(Event::Stage{variant, slots_of(inputs)});
    return new_slots(stage.outputs.size());
  }

  Bytes read(const ops::Resident& tensor) override {
    return Bytes::of<char>(ask(Event::Read{slot_of(tensor)}));
  }

  ir::Expr read_size(const ops::Resident& tensor, int64_t position, ir::Graph& graph) override {
    const auto [earlier, range] = from_answer<SizeAnswer>(ask(Event::ReadSize{slot_of(tensor), position}));
    if (earlier >= 0) return varying_.at(earlier);
    if (range.min == range.max) return range.min;
    return varying_.emplace_back(graph.add_size(fmt::format("data{}", graph.sizes.size()), range));
  }

  int64_t value_of(const ir::Expr& expr) override {
    if (const auto value = expr.as_int()) return *value;
    return from_answer<int64_t>(ask(Event::Evaluate{expr}));
  }

 private:
  struct Slot final : ops::Resident {
    explicit Slot(size_t slot) : number(slot) {}
    size_t number;
  };

  static size_t slot_of(const ops::Resident& tensor) { return dynamic_cast<const Slot&>(tensor).number; }

  static Slots slots_of(const ops::Residents& tensors) {
    Slots slots;
    for (const auto& tensor : tensors) slots.push_back(slot_of(*tensor));
    return slots;
  }

  ops::Residents new_slots(size_t count) {
    ops::Residents tensors;
    for (size_t i = 0; i < count; ++i) {
      tensors.push_back(std::make_shared<Slot>(slot_count_));
      alive_.emplace_back(slot_count_++, tensors.back());
    }
    return tensors;
  }

  bool follow(const Event& event) {
    std::optional<std::string> answer = run_.perform(event);
    if (!answer) return false;
    branch_ = {event.number, *answer};
    answers_.push_back(std::move(*answer));
    return true;
  }

  const std::string& ask(Event::Action action) {
    Event event = {std::move(action)};
    std::erase_if(alive_, [&](const auto& slot) {
      if (!slot.second.expired()) return false;
      event.released.push_back(slot.first);
      return true;
    });
    if (asked_ == answers_.size()) {
      is_performing_ = true;
      follow(*traces_->add(branch_, std::move(event)));
      is_performing_ = false;
    }
    return answers_.at(asked_++);
  }

  void lower_the_rest() {
    try {
      const ops::Residents outputs = ops::run_in_stages(program_.model(), rungs_.given(),
                                                        new_slots(program_.model().inputs.size()), *this);
      ask(Event::Finish{slots_of(outputs)});
    } catch (const Error& error) {
      // What a stage finds wrong with this run's data says nothing of other runs.
      if (!has_ranges_ || is_performing_ || error.fault() == Fault::out_of_memory) throw;
      follow(*traces_->add(branch_, {Event::GiveUp()}));
    }
  }

  DeferredProgram& program_;
  const Rungs& rungs_;
  const bool has_ranges_;
  RunOfEvents& run_;
  const std::shared_ptr<Traces> traces_;
  Traces::Branch branch_;
  std::vector<std::string> answers_;

  // While the model is being lowered.
  size_t asked_ = 0;
  bool is_performing_ = false;
  size_t slot_count_ = 0;
  std::vector<std::pair<size_t, std::weak_ptr<const ops::Resident>>> alive_;
  /// As in RunOfEvents.
  std::vector<ir::Expr> varying_;
};

}  // namespace

std::vector<HeldTensor> run_stages(DeferredProgram& program, Rungs rungs,
                                   const std::vector<HeldTensor>& inputs, VariantBindings& bindings,
                                   const StageObserver& observer) {
  for (bool has_ranges = !program.needs_exact_sizes();; has_ranges = false) {
    if (!has_ranges) rungs.make_all_exact();
    RunOfEvents run(program, rungs, has_ranges, inputs, bindings, observer);
    Tracer(program, rungs, has_ranges, run).go();
    if (!run.outputs) continue;
    program.set_latest(std::move(run.variants));
    return std::move(*run.outputs);
  }
}

}  // namespace nnpass::compile
