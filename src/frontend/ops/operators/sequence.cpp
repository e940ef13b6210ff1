// Sequences of tensors, inside a model. They are lists that exist only while the graph is built.
#include "frontend/ops/operator.h"
#include "frontend/ops/ordering.h"

namespace nnpass::ops {
namespace {

using Sequence = std::vector<Binding>;

const Sequence& sequence_input(const Call& call, int i) {
  require(call.binding(i).sequence != nullptr, "input {} must be a sequence", i);
  return *call.binding(i).sequence;
}

void give_sequence(Call& call, Sequence sequence, int output = 0) {
  call.pass_on(output, {.sequence = std::make_shared<const Sequence>(std::move(sequence))});
}

/// Counted from the front, and below `end`.
ptrdiff_t place_in(const Call& call, int input, const Sequence& sequence, int64_t end) {
  if (call.has_input(input)) call.scalar(input);
  const int64_t given = call.has_input(input) ? call.integers(input)[0] : end - 1;
  const int64_t place = given < 0 ? given + std::ssize(sequence) : given;
  require(0 <= place && place < end, "a sequence of {} has no position {}", sequence.size(), given);
  return place;
}

void sequence_construct(Call& call) {
  Sequence sequence;
  for (int i = 0; i < call.input_count(); ++i) sequence.push_back(call.graph.bind(call.input_like(i)));
  give_sequence(call, std::move(sequence));
}

void sequence_at(Call& call) {
  const Sequence& sequence = sequence_input(call, 0);
  call.pass_on(0, sequence[place_in(call, 1, sequence, std::ssize(sequence))]);
}

void sequence_insert(Call& call) {
  Sequence sequence = sequence_input(call, 0);
  sequence.insert(sequence.begin() + place_in(call, 2, sequence, std::ssize(sequence) + 1),
                  call.graph.bind(call.input(1)));
  give_sequence(call, std::move(sequence));
}

void sequence_erase(Call& call) {
  Sequence sequence = sequence_input(call, 0);
  sequence.erase(sequence.begin() + place_in(call, 1, sequence, std::ssize(sequence)));
  give_sequence(call, std::move(sequence));
}

void sequence_length(Call& call) {
  call.output(call.graph.list(DataType::i64, {}, {sequence_input(call, 0).size()}));
}

void sequence_map(Call& call) {
  const size_t length = sequence_input(call, 0).size();
  std::vector<Sequence> results(call.output_count());
  for (size_t step = 0; step < length; ++step) {
    Sequence inputs;
    for (int i = 0; i < call.input_count(); ++i) {
      const Binding& given = call.binding(i);
      require(given.sequence == nullptr || given.sequence->size() == length,
              "the sequences differ in length");
      inputs.push_back(given.sequence != nullptr ? (*given.sequence)[step] : given);
    }
    const Sequence outputs = call.lower_body("body", inputs);
    require(outputs.size() == results.size(), "its body gives {} outputs, not {}", outputs.size(),
            results.size());
    for (size_t i = 0; i < outputs.size(); ++i) results[i].push_back(call.graph.bind(outputs[i].as_tensor()));
  }
  for (int i = 0; i < call.output_count(); ++i) give_sequence(call, std::move(results[i]), i);
}

void split_to_sequence(Call& call) {
  const Operand& x = call.input(0);
  const int axis = call.axis(rank_of(x), 0);
  Shape sizes;
  if (call.has_input(1) && rank_of(call.input(1)) > 0) {
    sizes = call.sizes(1);
  } else {
    const Expr size = call.has_input(1) ? call.size(1) : 1;
    call.graph.expect(ir::lt(0, size), [] { return "the size of a part must be positive"; });
    const Expr count = ir::ceil_div(x.shape[axis], size);
    if (!count.as_int()) call.graph.await_sizes("the number of parts", {count});
    for (int64_t i = 0; i < unrolled_steps(call.graph, count); ++i)
      sizes.push_back(ir::min(size, x.shape[axis] - i * size));
  }
  Expr total = 0;
  for (const Expr& size : sizes) total = total + size;
  call.graph.same(total, x.shape[axis], "the parts' total and the axis's size");
  const bool keeps_axis = call.has_input(1) || call.flag("keepdims", true);
  Sequence parts;
  Expr start = 0;
  for (const Expr& size : sizes) {
    parts.push_back(call.graph.bind(keeps_axis ? sliced(x, axis, start, size) : picked(x, axis, start)));
    start = start + size;
  }
  give_sequence(call, std::move(parts));
}

void concat_from_sequence(Call& call) {
  std::vector<Operand> parts;
  for (const Binding& part : sequence_input(call, 0)) parts.push_back(part.tensor);
  require(!parts.empty(), "the sequence is empty");
  if (!call.flag("new_axis"))
    return call.output(call.graph.concat(parts, call.axis(rank_of(parts[0]), std::nullopt)));
  call.output(with_axis_moved(stacked(call.graph, parts), 0, call.axis(rank_of(parts[0]) + 1, std::nullopt)));
}

}  // namespace

Operators sequence_operators() {
  using enum Types;
  return {
      {"SequenceEmpty", 0, 0, any, "dtype", [](Call& call) { give_sequence(call, {}); }},
      {"SequenceConstruct", 1, kMany, any, "", sequence_construct},
      {"SequenceAt", 2, 2, any, "", sequence_at},
      {"SequenceInsert", 2, 3, any, "", sequence_insert},
      {"SequenceErase", 1, 2, any, "", sequence_erase},
      {"SequenceLength", 1, 1, any, "", sequence_length},
      {"SequenceMap", 1, kMany, any, "body", sequence_map},
      {"SplitToSequence", 1, 2, any, "axis keepdims", split_to_sequence},
      {"ConcatFromSequence", 1, 1, any, "axis new_axis", concat_from_sequence},
  };
}

}  // namespace nnpass::ops
