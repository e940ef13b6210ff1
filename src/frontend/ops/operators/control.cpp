// Branches are chosen while the graph is built. A loop becomes a Loop node if it can, and is unrolled if not.
#include <algorithm>
#include <functional>
#include <optional>

#include "frontend/ops/limits.h"
#include "frontend/ops/operator.h"
#include "frontend/ops/ordering.h"

namespace nnpass::ops {
namespace {

using Bindings = std::vector<Binding>;

Bindings inputs_between(const Call& call, int first, int end) {
  Bindings inputs;
  for (int i = first; i < end; ++i) inputs.push_back(call.binding(i));
  return inputs;
}

bool is_true(Builder& graph, const Operand& condition) {
  require(condition.type == DataType::boolean, "the condition must be bool, not {}",
          to_string(condition.type));
  require(ir::element_count(condition.shape).is(1), "the condition must have one element, but is {}",
          graph.text(condition.shape));
  const Expr value = graph.elements(converted(condition, DataType::i32), "the condition")[0];
  return graph.fixed({graph.as_size(value)}, "the condition")[0] != 0;
}

void branch(Call& call) {
  const Bindings outputs =
      call.lower_body(is_true(call.graph, call.input(0)) ? "then_branch" : "else_branch", {});
  for (int i = 0; i < std::ssize(outputs); ++i) call.pass_on(i, outputs[i]);
}

/// As a tensor of steps, their bits would be taken for numbers.
const Operand& plain_tensor(const Binding& binding) {
  if (binding.small_float != SmallFloat::none)
    fail(Fault::unsupported, "its body cannot give floats of 8 or 4 bits");
  return binding.as_tensor();
}

/// What a body carries from one step to the next, and what it gives at each.
class Steps {
 public:
  Steps(Call& call, Bindings states) : call_(call), states_(std::move(states)) {}

  const Bindings& states() const { return states_; }

  /// `outputs` are the next states, then one entry for each sequence.
  void take(const Bindings& outputs) {
    require(outputs.size() >= states_.size(), "its body gives {} outputs for {} states", outputs.size(),
            states_.size());
    std::copy_n(outputs.begin(), states_.size(), states_.begin());
    sequences_.resize(outputs.size() - states_.size());
    for (size_t i = 0; i < sequences_.size(); ++i) sequences_[i].push_back(outputs[states_.size() + i]);
  }

  /// The states, then the first `count` steps of each sequence along a new first axis.
  Bindings results(const Expr& count) const {
    Bindings all = states_;
    for (const Bindings& sequence : sequences_) {
      std::vector<Operand> steps;
      for (const Binding& step : sequence) steps.push_back(plain_tensor(step));
      all.push_back({sliced(stacked(call_.graph, std::move(steps)), 0, 0, count)});
    }
    return all;
  }

 private:
  Call& call_;
  Bindings states_;
  std::vector<Bindings> sequences_;
};

/// Gives the body's outputs in one turn, as Steps::take takes them.
using Turn = std::function<Bindings(const Expr& turn, const Bindings& states)>;

/// What Steps::results would give, if the loop need not be unrolled.
std::optional<Bindings> as_one_node(Builder& graph, const Expr& turns, const Bindings& initial,
                                    const Turn& turn) {
  const auto tensors_of = [](const Bindings& bindings) {
    std::vector<Operand> tensors;
    for (const Binding& binding : bindings) tensors.push_back(plain_tensor(binding));
    return tensors;
  };
  const auto bindings_of = [](const std::vector<Operand>& tensors) {
    Bindings bindings;
    for (const Operand& tensor : tensors) bindings.push_back({tensor});
    return bindings;
  };
  if (std::ranges::any_of(initial,
                          [](const Binding& state) { return state.sequence != nullptr || state.four_bit; }))
    return std::nullopt;
  const auto results =
      graph.loop(turns, tensors_of(initial), [&](const Expr& number, const std::vector<Operand>& states) {
        return tensors_of(turn(number, bindings_of(states)));
      });
  return results ? std::optional(bindings_of(*results)) : std::nullopt;
}

/// A Loop whose condition, if it has one, is always true.
std::optional<Bindings> counted_loop(Call& call) {
  Builder& graph = call.graph;
  if (!graph.may_loop() || !call.has_input(0) || (call.has_input(1) && !is_true(graph, call.input(1))))
    return std::nullopt;
  const Binding condition = {
      {DataType::boolean, call.has_input(1) ? call.input(1).shape : Shape(), ir::boolean(true)}};
  return as_one_node(graph, ir::max(call.size(0), 0), inputs_between(call, 2, call.input_count()),
                     [&](const Expr& turn, const Bindings& states) {
                       Bindings inputs = {{graph.list(DataType::i64, {}, {turn})}, condition};
                       inputs.insert(inputs.end(), states.begin(), states.end());
                       const Bindings outputs = call.lower_body("body", inputs);
                       require(
                           !outputs.empty() && (!call.has_input(1) || is_true(graph, outputs[0].as_tensor())),
                           "it does not go on");
                       return Bindings(outputs.begin() + 1, outputs.end());
                     });
}

void loop(Call& call) {
  if (const auto results = counted_loop(call)) {
    for (int i = 0; i < std::ssize(*results); ++i) call.pass_on(i, (*results)[i]);
    return;
  }
  int64_t most = INT64_MAX;
  if (call.has_input(0)) {
    call.scalar(0);
    most = call.integers(0)[0];
  }
  Binding condition =
      call.has_input(1) ? call.binding(1) : Binding{{DataType::boolean, {}, ir::boolean(true)}};
  const Bindings initial = inputs_between(call, 2, call.input_count());
  Steps steps(call, initial);
  const auto step = [&](int64_t i) {
    Bindings inputs = {{call.graph.list(DataType::i64, {}, {i})}, condition};
    inputs.insert(inputs.end(), steps.states().begin(), steps.states().end());
    const Bindings outputs = call.lower_body("body", inputs);
    require(!outputs.empty(), "its body gives no condition");
    condition = outputs[0];
    steps.take({outputs.begin() + 1, outputs.end()});
  };
  int64_t count = 0;
  while (count < most && (!call.has_input(1) || is_true(call.graph, condition.as_tensor()))) {
    if (count == kMaxSteps) fail(Fault::unsupported, "it is above the limit of {} steps", kMaxSteps);
    step(count++);
  }
  // Only the body can tell the shapes of sequences, even of empty ones.
  if (count == 0 && call.output_count() > std::ssize(initial)) {
    const Expr reached = call.graph.set_reached(ir::boolean(false));
    step(0);
    call.graph.set_reached(reached);
  }
  const Bindings results = steps.results(count);
  for (int i = 0; i < std::ssize(results); ++i)
    call.pass_on(i, count == 0 && i < std::ssize(initial) ? initial[i] : results[i]);
}

/// `sequences` have their steps along axis 0. If their length is a named size, later steps change nothing.
Bindings scan_steps(Call& call, const Bindings& initial, const std::vector<Operand>& sequences) {
  Expr length = sequences[0].shape[0];
  for (const Operand& sequence : sequences)
    length = call.graph.same(length, sequence.shape[0], "the lengths of the sequences");
  const auto results = as_one_node(call.graph, length, initial, [&](const Expr& turn, Bindings inputs) {
    for (const Operand& sequence : sequences) inputs.push_back({call.graph.store(picked(sequence, 0, turn))});
    return call.lower_body("body", inputs);
  });
  if (results) return *results;

  Steps steps(call, initial);
  for (int64_t t = 0; t < std::max<int64_t>(unrolled_steps(call.graph, length), 1); ++t) {
    const Expr exists = ir::lt(t, length);
    Bindings inputs = steps.states();
    for (const Operand& sequence : sequences) {
      const Operand step = picked(sequence, 0, t);
      inputs.push_back({call.graph.store(with_element(step, ir::guarded(exists, step.element)))});
    }
    const Expr reached = call.graph.set_reached(call.graph.reached() & exists);
    Bindings outputs = call.lower_body("body", inputs);
    call.graph.set_reached(reached);
    for (size_t i = 0; i < std::min(initial.size(), outputs.size()) && !exists.is(1); ++i) {
      const Operand& before = inputs[i].as_tensor();
      const Operand after = call.graph.shaped(outputs[i].as_tensor(), before.shape, "a state");
      require(after.type == before.type, "a state changes its type");
      outputs[i] = {
          call.graph.store(with_element(before, ir::select(exists, after.element, before.element)))};
    }
    steps.take(outputs);
  }
  return steps.results(length);
}

Operand in_direction(const Call& call, const std::string& attribute, size_t i, const Operand& sequence) {
  const Integers directions = call.integers(attribute);
  return i < directions.size() && directions[i] != 0
             ? sliced(sequence, 0, sequence.shape[0] - 1, sequence.shape[0], -1)
             : sequence;
}

int sequence_axis(const Call& call, const std::string& attribute, size_t i, const Operand& sequence) {
  const Integers axes = call.integers(attribute);
  return checked_axis(i < axes.size() ? axes[i] : 0, rank_of(sequence));
}

/// In opset 8 every input has a batch, and the lengths come first.
void scan_with_batch(Call& call, int first_sequence) {
  if (call.has_input(0))
    fail(Fault::unsupported, "sequence_lens is not supported; convert the model to opset 9");
  const Expr batch = call.input_of_rank_from(first_sequence, 2).shape[0];
  if (batch.as_int().value_or(0) == 0) fail(Fault::unsupported, "in opset 8 the batch must be fixed");
  std::vector<std::vector<Operand>> outputs;
  for (int64_t b = 0; b < unrolled_steps(call.graph, batch); ++b) {
    Bindings states;
    std::vector<Operand> sequences;
    for (int i = 1; i < call.input_count(); ++i) {
      call.graph.same(call.input_of_rank_from(i, i < first_sequence ? 1 : 2).shape[0], batch, "the batches");
      const Operand x = picked(call.input(i), 0, b);
      if (i < first_sequence) states.push_back({call.graph.store(x)});
      if (i >= first_sequence) sequences.push_back(in_direction(call, "directions", sequences.size(), x));
    }
    const Bindings results = scan_steps(call, states, sequences);
    outputs.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) outputs[i].push_back(results[i].as_tensor());
  }
  for (int i = 0; i < std::ssize(outputs); ++i) call.output(i, stacked(call.graph, outputs[i]));
}

void scan_operator(Call& call) {
  const int states = call.input_count() - static_cast<int>(call.positive("num_scan_inputs"));
  require(states >= (call.opset < 9 ? 1 : 0), "it has fewer inputs than num_scan_inputs");
  if (call.opset < 9) return scan_with_batch(call, states);
  std::vector<Operand> sequences;
  for (int i = states; i < call.input_count(); ++i) {
    const Operand x =
        with_axis_moved(call.input(i), sequence_axis(call, "scan_input_axes", i - states, call.input(i)), 0);
    sequences.push_back(in_direction(call, "scan_input_directions", i - states, x));
  }
  const Bindings results = scan_steps(call, inputs_between(call, 0, states), sequences);
  for (int i = 0; i < states; ++i) call.pass_on(i, results[i]);
  for (int i = states; i < std::ssize(results); ++i) {
    const Operand y = in_direction(call, "scan_output_directions", i - states, results[i].as_tensor());
    call.output(i, with_axis_moved(y, 0, sequence_axis(call, "scan_output_axes", i - states, y)));
  }
}

}  // namespace

Operators control_operators() {
  using enum Types;
  return {
      {"If", 1, 1, booleans, "else_branch then_branch", branch,
       "Runs in stages if the condition depends on data."},
      {"Loop", 0, kMany, any, "body", loop, "Runs in stages if the number of steps depends on data."},
      {"Scan", 0, kMany, any,
       "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
       "scan_output_directions",
       scan_operator, "Opset 8's sequence_lens is not supported."},
  };
}

}  // namespace nnpass::ops
