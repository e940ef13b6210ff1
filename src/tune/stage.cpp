#include "tune/stage.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/bindings.h"
#include "runtime/sample_data.h"

namespace nnpass::tune {
namespace {

/// Enough to meet a single wrong row or column of a full frame a hundred times.
constexpr int64_t kMostCompared = 1 << 18;

const plan::BufferUse* write_of(const plan::Step& step, ir::ValueId value) {
  const auto found = std::ranges::find_if(
      step.buffers, [&](const plan::BufferUse& use) { return use.written && use.value == value; });
  return found == step.buffers.end() ? nullptr : &*found;
}

/// Empty if no step writes it.
runtime::StepRange writers_of(const plan::Program& program, ir::ValueId value) {
  runtime::StepRange writers;
  for (size_t i = 0; i < program.steps.size(); ++i) {
    if (write_of(program.steps[i], value) != nullptr) writers = {writers.end == 0 ? i : writers.first, i + 1};
  }
  return writers;
}

/// A value of each program that ought to be equal.
struct Twins {
  ir::ValueId of_holder;
  ir::ValueId of_challenger;
};

/// Those of the first changed step that has any. Later steps would add their own rounding, and could hide a
/// fault.
std::vector<Twins> nearest_twins(const Plan& holder, const Plan& challenger, runtime::StepRange changed) {
  std::vector<Twins> twins;
  const plan::Program& program = challenger.program;
  for (size_t i = changed.first; holder.graph == challenger.graph && i < program.steps.size(); ++i) {
    for (const plan::BufferUse& use : program.steps[i].buffers) {
      const bool is_shared = use.written && !program.tensors.at(use.value).is_private &&
                             writers_of(holder.program, use.value).end != 0;
      if (is_shared) twins.push_back({use.value, use.value});
    }
    if (!twins.empty()) return twins;
  }
  for (size_t i = 0; i < holder.graph->outputs.size(); ++i) {
    const Twins outputs = {holder.graph->outputs[i].value, challenger.graph->outputs[i].value};
    if (writers_of(holder.program, outputs.of_holder).end != 0 &&
        writers_of(program, outputs.of_challenger).end != 0)
      twins.push_back(outputs);
  }
  return twins;
}

double tolerance_of(const plan::Program& program, runtime::StepRange steps, bool allows_tf32) {
  double tolerance = runtime::usual_tolerance(allows_tf32 ? DataType::f16 : DataType::f32);
  for (size_t i = steps.first; i < steps.end; ++i) {
    for (const plan::BufferUse& use : program.steps[i].buffers) {
      tolerance = std::max(tolerance, runtime::usual_tolerance(program.tensors.at(use.value).type));
    }
  }
  // Either side may be off by that much.
  return 2 * tolerance;
}

}  // namespace

Stage::Stage(std::shared_ptr<runtime::Device> device, Plan holder) : device_(std::move(device)) {
  set_holder(std::move(holder));
  bind_ports();
}

void Stage::bind_ports() {
  // Bindings works out the named sizes and checks them. It needs no steps for that.
  const plan::Program& program = holder_.program;
  runtime::Bindings bindings(std::make_shared<runtime::LoadedProgram>(
      device_,
      plan::Program{program.target, program.sizes, program.requirements, program.inputs, program.outputs}));
  const auto allocate = [&](const runtime::TensorDescription& description) {
    return runtime::Tensor{description,
                           ports_.emplace_back(device_->allocate(description.bytes()))->region()};
  };
  std::vector<int64_t> largest;
  for (const ir::NamedSize& size : program.sizes) largest.push_back(size.range.max);
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const runtime::Tensor input = allocate(runtime::describe(program.inputs[i], largest));
    const DataType type = input.description.type;
    const Bytes content = runtime::random_content(type, input.description.bytes() / byte_size(type), i);
    if (program.inputs[i].is_by_value()) {
      bindings.set_value(program.inputs[i].name, content.span());
      continue;
    }
    device_->upload(input.memory, content.span());
    bindings.set_input(i, input);
  }
  for (size_t i = 0; i < program.outputs.size(); ++i)
    bindings.set_output(i, allocate(bindings.describe_output(i)));
  const runtime::Arguments bound = bindings.checked_arguments();
  arguments_ = {bound.sizes, bound.inputs, bound.outputs, arguments_.persistent, arguments_.scratch};
}

void Stage::set_holder(Plan holder) {
  runtime::Excerpt loaded(*device_, holder.program, {0, holder.program.steps.size()});
  holder_runner_.reset();
  loaded_holder_ = std::move(loaded);
  holder_ = {};
  make_room_for(holder.program);
  admit(holder.program);
  holder_ = std::move(holder);
}

void Stage::make_room_for(const plan::Program& challenger) {
  const auto grow = [&](std::unique_ptr<runtime::Allocation>& memory, runtime::Region& region,
                        int64_t bytes) {
    if (memory && region.bytes >= bytes) return false;
    holder_runner_.reset();
    memory.reset();
    memory = device_->allocate(std::max(bytes + bytes / 4, kAlignment));
    region = memory->region();
    return true;
  };
  grow(scratch_, arguments_.scratch, challenger.scratch_bytes);
  if (grow(persistent_, arguments_.persistent, challenger.persistent_bytes)) admit(holder_.program);
}

void Stage::admit(const plan::Program& challenger) {
  for (const plan::Weights& weights : challenger.weights) {
    const auto bytes = static_cast<int64_t>(weights.content.size());
    if (bytes > 0) {
      device_->upload(arguments_.locate({plan::Memory::persistent, 0, weights.offset, bytes}),
                      weights.content.span());
    }
  }
}

runtime::Runner& Stage::holder_runner() {
  if (!holder_runner_) holder_runner_ = loaded_holder_.value().bind(arguments_);
  return *holder_runner_;
}

Bytes Stage::compute(const plan::Program& program, ir::ValueId value) {
  const runtime::StepRange writers = writers_of(program, value);
  const plan::BufferUse& use = *write_of(program.steps[writers.first], value);
  if (writers.first > 0) runtime::Excerpt(*device_, program, {0, writers.first}).run(arguments_);
  // NaNs, or an element that is never written would keep the right value from another run.
  const runtime::Region region = arguments_.locate(use);
  device_->upload(region, std::vector(region.bytes, std::byte{0xff}));
  runtime::Excerpt(*device_, program, writers).run(arguments_);
  return runtime::read_elements(*device_, program, arguments_, use, kMostCompared);
}

std::optional<std::string> Stage::check(const Plan& challenger, runtime::StepRange changed,
                                        bool allows_tf32) {
  for (const Twins& twins : nearest_twins(holder_, challenger, changed)) {
    const Bytes expected = compute(holder_.program, twins.of_holder);
    const Bytes actual = compute(challenger.program, twins.of_challenger);
    const DataType type = holder_.program.tensors.at(twins.of_holder).type;
    const runtime::StepRange between = {changed.first,
                                        writers_of(challenger.program, twins.of_challenger).end};
    const std::array count = {static_cast<int64_t>(expected.size()) / byte_size(type)};
    if (auto fault = runtime::difference(type, count, actual, expected,
                                         tolerance_of(challenger.program, between, allows_tf32))) {
      return fault;
    }
  }
  return std::nullopt;
}

}  // namespace nnpass::tune
