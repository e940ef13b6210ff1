#include <algorithm>
#include <array>

#include "api/common/boundary.h"
#include "api/common/handles.h"
#include "nnpass/nnpass_frames.h"
#include "plan/parts.h"

struct nnpass_history {
  /// Of one input that is fed back.
  struct Loop {
    const nnpass::plan::Port* input;
    /// Frames write to these in turn, unless they update one in place. The second may be missing then.
    std::array<nnpass_tensor, 2> written;
    /// The one that was written last, with a dimension in front that counts the frames in it.
    nnpass_tensor read;
    size_t last_written = 0;
    bool is_updated = false;
  };

  std::shared_ptr<nnpass::runtime::LoadedProgram> program;
  std::vector<Loop> loops;
  bool is_reset = true;
};

namespace nnpass::api {
namespace {

nnpass_history::Loop loop_for(const nnpass_program& program, const plan::Port& input) {
  const std::shared_ptr<runtime::Device> device(program.loaded, &program.loaded->device());
  nnpass_history::Loop loop = {&input};
  const plan::Program& whole = program.loaded->program();
  loop.is_updated = std::ranges::all_of(plan::plans_of(whole), [&](const plan::Program& part) {
    return part.outputs[input.fed_by].updated_input == &input - whole.inputs.data();
  });
  const auto is_fixed = [](const plan::Layout::Axis& axis) { return axis.stride.as_int().has_value(); };
  const bool needs_one =
      loop.is_updated && std::ranges::all_of(std::span(input.layout.axes).subspan(1), is_fixed);
  for (nnpass_tensor& tensor : std::span(loop.written).first(needs_one ? 1 : 2)) {
    const runtime::TensorDescription& largest = program.largest_outputs.at(input.fed_by);
    const std::shared_ptr<runtime::Allocation> memory = device->allocate(largest.bytes());
    tensor = {device, memory, {largest, memory->region()}};
  }
  loop.read.device = device;
  return loop;
}

void bind_last_frame(const nnpass_history& history, nnpass_history::Loop& loop, nnpass_bindings& bindings) {
  const nnpass_tensor& last = loop.written.at(loop.last_written);
  loop.read.allocation = last.allocation;
  loop.read.tensor.memory = last.tensor.memory;
  runtime::TensorDescription& description = loop.read.tensor.description;
  description.type = loop.input->type;
  description.sizes.assign(1, history.is_reset ? 0 : 1);
  description.strides.assign(1, 0);
  for (size_t axis = 1; axis < loop.input->shape.size(); ++axis) {
    // A state that grows starts at the bottom of its range.
    description.sizes.push_back(history.is_reset ? loop.input->shape[axis].bounds().min
                                                 : last.tensor.description.sizes[axis - 1]);
    description.strides.push_back(last.tensor.description.stride(axis - 1));
  }
  bind_tensor(bindings, loop.input->name, loop.read);
}

void bind_next_frame(nnpass_history::Loop& loop, nnpass_bindings& bindings) {
  const auto output = static_cast<size_t>(loop.input->fed_by);
  runtime::TensorDescription& next = loop.written[1 - loop.last_written].tensor.description;
  bindings.bindings->describe_output(output, next);
  const bool stays = loop.written[1].allocation == nullptr ||
                     (loop.is_updated && runtime::lies_at_start_of(loop.read.tensor.description, next));
  if (stays) {
    loop.written[loop.last_written].tensor.description = next;
  } else {
    loop.last_written = 1 - loop.last_written;
  }
  bind_tensor(bindings, bindings.bindings->program().program().outputs[output].name,
              loop.written[loop.last_written]);
}

}  // namespace
}  // namespace nnpass::api

using namespace nnpass::api;

nnpass_status nnpass_bindings_set_value(nnpass_bindings* bindings, const char* name, const void* data,
                                        size_t bytes) {
  return guard([&] {
    recordable(given(bindings, "bindings")).set_value(given_text(name, "name"), given_bytes(data, bytes));
  });
}

nnpass_status nnpass_history_create(const nnpass_program* program, nnpass_history** history) {
  return create(history, [&] {
    nnpass_history result = {loaded_program(program)};
    for (const nnpass::plan::Port& input : result.program->program().inputs) {
      if (input.fed_by >= 0) result.loops.push_back(loop_for(*program, input));
    }
    nnpass::require(!result.loops.empty(), "the program has no history: compile it with the option feedback");
    return result;
  });
}

nnpass_status nnpass_history_advance(nnpass_history* history, nnpass_bindings* bindings) {
  return guard([&] {
    const auto& inner = recordable(given(bindings, "bindings"));
    nnpass::require(&inner.program() == given(history, "history").program.get(),
                    "the history and the bindings are of different programs");
    for (nnpass_history::Loop& loop : history->loops) bind_last_frame(*history, loop, *bindings);
    for (nnpass_history::Loop& loop : history->loops) bind_next_frame(loop, *bindings);
    history->is_reset = false;
  });
}

nnpass_status nnpass_history_reset(nnpass_history* history) {
  return guard([&] { given(history, "history").is_reset = true; });
}

void nnpass_history_release(nnpass_history* history) { delete history; }

nnpass_status nnpass_bindings_set_slice(nnpass_bindings* bindings, int32_t index, int32_t count) {
  return guard([&] { recordable(given(bindings, "bindings")).set_slice(index, count); });
}

nnpass_status nnpass_bindings_measure_slices(nnpass_bindings* bindings, double seconds, int32_t* count) {
  return guard([&] {
    int32_t& result = given(count, "count");
    result = recordable(given(bindings, "bindings")).measure_slices(seconds);
  });
}
