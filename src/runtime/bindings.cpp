#include "runtime/bindings.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "plan/ports.h"

namespace nnpass::runtime {
namespace {

constexpr int64_t kUnread = INT64_MIN;

std::string shape_text(std::span<const int64_t> sizes) { return to_string(ir::to_shape(sizes)); }

/// "1x3x360..1080x640..1920"
std::string ranges_text(const ir::Shape& shape) {
  std::vector<std::string> extents;
  for (const ir::Expr& extent : shape) {
    const auto [min, max] = extent.bounds();
    extents.push_back(min == max ? fmt::to_string(min) : fmt::format("{}..{}", min, max));
  }
  return shape.empty() ? "scalar" : fmt::to_string(fmt::join(extents, "x"));
}

/// Runs `check`, and names the port in its error. No text is made unless it fails.
template <class Check>
void about(const plan::Port& port, bool is_output, const Check& check) {
  try {
    check();
  } catch (const Error& error) {
    fail(error.fault(), "{} {}: {}", is_output ? "output" : "input", quote(port.name), error.what());
  }
}

void check_alone(const plan::Port& port, const Tensor& tensor, bool is_output, const Device& device) {
  device.check_binding(&port, is_output, tensor.memory);
  const auto& [type, sizes, strides] = tensor.description;
  require(type == port.type, "it is {}, but the program takes {}", to_string(type), to_string(port.type));
  bool fits = sizes.size() == port.shape.size();
  for (size_t i = 0; fits && i < sizes.size(); ++i) {
    fits = sizes[i] >= 0 && port.shape[i].bounds().min <= sizes[i] && sizes[i] <= port.shape[i].bounds().max;
  }
  if (!fits)
    fail(Fault::invalid, "it is {}, but the program takes {}", shape_text(sizes), ranges_text(port.shape));
  require(strides.empty() || strides.size() == sizes.size(), "it has {} dimensions but {} strides",
          sizes.size(), strides.size());
  require(std::ranges::all_of(strides, [](int64_t stride) { return stride >= 0; }), "a stride is negative");
  require(!is_output || strides.empty() || plan::keeps_elements_apart(sizes, strides),
          "strides {} make its elements overlap", fmt::join(strides, ","));
  check_memory(tensor.memory, tensor.description.bytes(), type, device.target());
}

void read_pitch(const plan::Port& port, const TensorDescription& tensor, std::vector<int64_t>& named) {
  const std::vector<int64_t> strides = tensor.full_strides();
  const int64_t texel = port.texture->elements;
  const int64_t row = tensor.sizes[0] > 1 ? strides[0] : 0;
  const bool has_dense_rows =
      (tensor.sizes[1] <= 1 || strides[1] == texel) && (texel == 1 || strides[2] == 1);
  require(has_dense_rows && row % texel == 0,
          "its strides are {}, but a texture's are PITCH,{},1, with a pitch of whole texels",
          fmt::join(strides, ","), texel);
  const ir::Expr pitch = port.layout.axes[0].stride / texel;
  require(row / texel <= pitch.bounds().max, "its rows lie {} texels apart, above the limit of {}",
          row / texel, pitch.bounds().max);
  if (pitch.is_variable(ir::Variable::size)) named[pitch.id()] = row / texel;
}

/// Takes each named size that is a dimension or an open stride of the port, unless it is known already.
void read_sizes(const plan::Port& port, const TensorDescription& tensor, std::vector<int64_t>& named) {
  const auto read = [&](const ir::Expr& expr, int64_t value) {
    if (expr.is_variable(ir::Variable::size) && named[expr.id()] == kUnread) named[expr.id()] = value;
  };
  for (size_t i = 0; i < port.shape.size(); ++i) read(port.shape[i], tensor.sizes[i]);
  if (port.texture != nullptr) read_pitch(port, tensor, named);
  if (!port.takes_any_strides) return;
  const std::vector<int64_t> strides = tensor.full_strides();
  for (size_t i = 0; i < strides.size(); ++i) {
    const ir::Expr& open = port.layout.axes[i].stride;
    const int64_t stride = tensor.sizes[i] > 1 ? strides[i] : 0;
    require(stride <= open.bounds().max,
            "stride {} is {}, above the limit of {}; declare the strides instead", i, stride,
            open.bounds().max);
    read(open, stride);
  }
}

void check_against(const plan::Port& port, const TensorDescription& tensor, std::span<const int64_t> named) {
  const TensorDescription wanted = describe(port, named);
  if (tensor.sizes != wanted.sizes) {
    fail(Fault::invalid, "it is {}, but the other tensors make it {}", shape_text(tensor.sizes),
         shape_text(wanted.sizes));
  }
  if (port.takes_any_strides || port.texture != nullptr || wanted.bytes() == 0) return;
  const std::vector<int64_t> strides = tensor.full_strides();
  for (size_t i = 0; i < strides.size(); ++i) {
    require(tensor.sizes[i] == 1 || strides[i] == wanted.strides[i],
            "its strides are {}, but the program was compiled for {}; declare its layout when compiling",
            fmt::join(strides, ","), fmt::join(wanted.strides, ","));
  }
}

using Tensors = std::vector<std::optional<Tensor>>;

/// Calls `check` on each port and its tensor, which must be bound.
template <class Check>
void for_each_bound(const std::vector<plan::Port>& ports, const Tensors& tensors, bool are_outputs,
                    const Check& check) {
  for (size_t i = 0; i < ports.size(); ++i) {
    about(ports[i], are_outputs, [&] {
      const std::optional<Tensor>& tensor = tensors[i];
      if (!tensor) fail(Fault::invalid, "no tensor is bound to it");
      check(ports[i], *tensor);
    });
  }
}

/// All named sizes but the open strides of outputs, which are left as kUnread.
std::vector<int64_t> sizes_from_inputs(const plan::Program& program, const Tensors& inputs) {
  std::vector<int64_t> named(program.sizes.size(), kUnread);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const plan::Port& port = program.inputs[i];
    const std::optional<Tensor>& tensor = inputs[i];
    about(port, false, [&] {
      require(tensor || fixed_sizes(port.shape), "no tensor is bound to it");
      if (tensor) read_sizes(port, tensor->description, named);
    });
  }
  for (const ir::Requirement& requirement : program.requirements) {
    require(evaluate(requirement.condition, named) != 0, "{}", requirement.message);
  }
  return named;
}

}  // namespace

Bindings::Bindings(std::shared_ptr<const LoadedProgram> program, std::optional<Region> scratch)
    : program_(std::move(program)),
      inputs_(program_->program().inputs.size()),
      outputs_(program_->program().outputs.size()) {
  if (scratch) {
    set_scratch(*scratch);
  } else if (program_->program().scratch_bytes > 0) {
    own_scratch_ = program_->allocate_scratch();
  }
  runner_ = program_->executable().make_runner();
}

void Bindings::set_input(size_t port, Tensor tensor) {
  const plan::Program& plan = program_->program();
  require(port < inputs_.size(), "there is no input {}: the program has {}", port, inputs_.size());
  if (inputs_[port] == tensor) return;
  about(plan.inputs[port], false, [&] { check_alone(plan.inputs[port], tensor, false, program_->device()); });
  inputs_[port] = std::move(tensor);
  changed_ = true;
}

void Bindings::set_output(size_t port, Tensor tensor) {
  const plan::Program& plan = program_->program();
  require(port < outputs_.size(), "there is no output {}: the program has {}", port, outputs_.size());
  if (outputs_[port] == tensor) return;
  about(plan.outputs[port], true, [&] { check_alone(plan.outputs[port], tensor, true, program_->device()); });
  outputs_[port] = std::move(tensor);
  changed_ = true;
}

void Bindings::set(std::string_view name, Tensor tensor) {
  const plan::Program& plan = program_->program();
  const size_t input = std::ranges::find(plan.inputs, name, &plan::Port::name) - plan.inputs.begin();
  const size_t output = std::ranges::find(plan.outputs, name, &plan::Port::name) - plan.outputs.begin();
  if (input < inputs_.size()) {
    set_input(input, std::move(tensor));
  } else if (output < outputs_.size()) {
    set_output(output, std::move(tensor));
  } else {
    fail(Fault::invalid, "the program has no input or output {}", quote(name));
  }
}

void Bindings::set_scratch(const Region& scratch) {
  const plan::Program& plan = program_->program();
  with_context("scratch memory", [&] {
    check_memory(scratch, plan.scratch_bytes, DataType::f64, plan.target);
    program_->device().check_binding(nullptr, false, scratch);
  });
  own_scratch_.reset();
  changed_ = changed_ || scratch != scratch_;
  scratch_ = scratch;
}

TensorDescription Bindings::describe_output(size_t port) const {
  const plan::Program& plan = program_->program();
  require(port < outputs_.size(), "there is no output {}: the program has {}", port, outputs_.size());
  return describe(plan.outputs[port], sizes_from_inputs(plan, inputs_));
}

Arguments Bindings::checked_arguments() const {
  const plan::Program& plan = program_->program();
  Arguments arguments = {sizes_from_inputs(plan, inputs_),
                         {},
                         {},
                         program_->persistent(),
                         own_scratch_ ? (*own_scratch_)->region() : scratch_};
  for_each_bound(plan.inputs, inputs_, false, [&](const plan::Port& port, const Tensor& tensor) {
    check_against(port, tensor.description, arguments.sizes);
    arguments.inputs.push_back(tensor.memory);
  });
  for_each_bound(plan.outputs, outputs_, true, [&](const plan::Port& port, const Tensor& tensor) {
    read_sizes(port, tensor.description, arguments.sizes);
    check_against(port, tensor.description, arguments.sizes);
    arguments.outputs.push_back(tensor.memory);
  });
  NNPASS_ASSERT(std::ranges::count(arguments.sizes, kUnread) == 0);
  return arguments;
}

Runner& Bindings::runner() {
  const int residency = program_->require_resident();
  if (changed_ || residency != residency_) runner_->set(checked_arguments());
  residency_ = residency;
  changed_ = false;
  return *runner_;
}

}  // namespace nnpass::runtime
