#include "runtime/bindings.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "plan/by_value.h"
#include "plan/parts.h"
#include "plan/ports.h"

namespace nnpass::runtime {
namespace {

constexpr int64_t kUnread = INT64_MIN;

std::string shape_text(std::span<const int64_t> sizes) { return to_string(ir::to_shape(sizes)); }

/// 8 for 8 times a named size.
int64_t step_of(const ir::Expr& extent) {
  const bool has_step = extent.op() == ir::Op::mul && extent.arg(0).is_variable(ir::Variable::size);
  return has_step ? extent.arg(1).as_int().value_or(1) : 1;
}

/// "1x3x360..1080x640..1920"
std::string ranges_text(const ir::Shape& shape) {
  std::vector<std::string> extents;
  for (const ir::Expr& extent : shape) {
    const auto [min, max] = extent.bounds();
    extents.push_back(min == max ? fmt::to_string(min) : fmt::format("{}..{}", min, max));
    if (step_of(extent) > 1) extents.back() += fmt::format(":{}", step_of(extent));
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
  require(!port.is_by_value(), "it is passed by value; give its elements with set_value");
  device.check_binding(&port, is_output, tensor.memory);
  const auto& [type, sizes, strides] = tensor.description;
  require(type == port.type, "it is {}, but the program takes {}", to_string(type), to_string(port.type));
  bool fits = sizes.size() == port.shape.size();
  for (size_t i = 0; fits && i < sizes.size(); ++i) {
    fits = sizes[i] >= 0 && port.shape[i].bounds().min <= sizes[i] &&
           sizes[i] <= port.shape[i].bounds().max && sizes[i] % step_of(port.shape[i]) == 0;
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
  const int64_t texel = port.texture->elements;
  const int64_t row = tensor.sizes[0] > 1 ? tensor.stride(0) : 0;
  const bool has_dense_rows =
      (tensor.sizes[1] <= 1 || tensor.stride(1) == texel) && (texel == 1 || tensor.stride(2) == 1);
  if (!has_dense_rows || row % texel != 0) {
    fail(Fault::invalid, "its strides are {}, but a texture's are PITCH,{},1, with a pitch of whole texels",
         fmt::join(tensor.full_strides(), ","), texel);
  }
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
  for (size_t i = 0; i < port.shape.size(); ++i) {
    const int64_t step = step_of(port.shape[i]);
    read(step > 1 ? port.shape[i].arg(0) : port.shape[i], tensor.sizes[i] / step);
  }
  if (port.texture != nullptr) read_pitch(port, tensor, named);
  if (!port.takes_any_strides) return;
  for (size_t i = 0; i < port.shape.size(); ++i) {
    const ir::Expr& open = port.layout.axes[i].stride;
    const int64_t stride = tensor.sizes[i] > 1 ? tensor.stride(i) : 0;
    require(stride <= open.bounds().max,
            "stride {} is {}, above the limit of {}; declare the strides instead", i, stride,
            open.bounds().max);
    read(open, stride);
  }
}

void check_against(const plan::Port& port, const TensorDescription& tensor, std::span<const int64_t> named) {
  const auto has_size = [&](const ir::Expr& extent, int64_t size) { return evaluate(extent, named) == size; };
  if (!std::ranges::equal(port.shape, tensor.sizes, has_size)) {
    fail(Fault::invalid, "it is {}, but the other tensors make it {}", shape_text(tensor.sizes),
         shape_text(sizes_for(port.shape, named)));
  }
  if (port.takes_any_strides || port.texture != nullptr || tensor.bytes() == 0) return;
  for (size_t i = 0; i < port.shape.size(); ++i) {
    if (tensor.sizes[i] == 1 || tensor.stride(i) == evaluate(port.layout.axes[i].stride, named)) continue;
    fail(Fault::invalid,
         "its strides are {}, but the program was compiled for {}; declare its layout when compiling",
         fmt::join(tensor.full_strides(), ","), fmt::join(describe(port, named).strides, ","));
  }
}

using Tensors = std::vector<std::optional<Tensor>>;

const char* unbound_text(const plan::Port& port) {
  return port.fed_by >= 0 ? "it is fed back; advance a history to bind it" : "no tensor is bound to it";
}

/// Calls `check` on each port and its tensor, which must be bound, and lists their memory.
template <class Check>
void gather(const std::vector<plan::Port>& ports, const Tensors& tensors, bool are_outputs,
            std::vector<Region>& regions, const Check& check) {
  regions.assign(ports.size(), {});
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].is_by_value()) continue;
    about(ports[i], are_outputs, [&] {
      const std::optional<Tensor>& tensor = tensors[i];
      if (!tensor) fail(Fault::invalid, "{}", unbound_text(ports[i]));
      check(ports[i], tensor->description);
      regions[i] = tensor->memory;
    });
  }
}

size_t part_for(const plan::Program& program, std::span<const int64_t> named) {
  if (program.parts.empty()) return 0;
  const auto holds = [](const ir::NamedSize& size, int64_t value) {
    return value == kUnread || (size.range.min <= value && value <= size.range.max);
  };
  const auto part = std::ranges::find_if(program.parts, [&](const plan::Program& each) {
    return std::ranges::equal(std::span(each.sizes).first(named.size()), named, holds);
  });
  require(part != program.parts.end(),
          "the inputs' sizes lie between the parts that the option size declares");
  return part - program.parts.begin();
}

/// Fills in the named sizes that are kUnread, but for the open strides of outputs. Gives their part's number.
size_t read_inputs(const plan::Program& program, const Tensors& inputs, std::vector<int64_t>& named) {
  const auto is_fixed = [](const ir::Expr& extent) { return extent.as_int().has_value(); };
  for (size_t i = 0; i < inputs.size(); ++i) {
    const plan::Port& port = program.inputs[i];
    const std::optional<Tensor>& tensor = inputs[i];
    about(port, false, [&] {
      require(tensor || std::ranges::all_of(port.shape, is_fixed), "{}", unbound_text(port));
      if (tensor) read_sizes(port, tensor->description, named);
    });
  }
  const size_t part = part_for(program, named);
  for (const ir::Requirement& requirement : plan::plans_of(program)[part].requirements) {
    require(evaluate(requirement.condition, named) != 0, "{}", requirement.message);
  }
  return part;
}

bool is_start_of(const Tensor& part, const Tensor& whole, const Device& device) {
  if (part.description.bytes() == 0 || whole.description.bytes() == 0) return false;
  const Location first = device.location_of(part.memory);
  const Location second = device.location_of(whole.memory);
  return first.object == second.object && first.offset == second.offset &&
         lies_at_start_of(part.description, whole.description);
}

/// The input of that name, or else the output.
struct NamedPort {
  NamedPort(const plan::Program& plan, std::string_view name)
      : number(std::ranges::find(plan.inputs, name, &plan::Port::name) - plan.inputs.begin()),
        is_output(number == plan.inputs.size()) {
    if (!is_output) return;
    number = std::ranges::find(plan.outputs, name, &plan::Port::name) - plan.outputs.begin();
    if (number == plan.outputs.size())
      fail(Fault::invalid, "the program has no input or output {}", quote(name));
  }

  const plan::Port& in(const plan::Program& plan) const {
    return (is_output ? plan.outputs : plan.inputs)[number];
  }

  size_t number;
  bool is_output;
};

}  // namespace

Bindings::Bindings(std::shared_ptr<const LoadedProgram> program, std::optional<Region> scratch,
                   RandomStreams* streams)
    : program_(std::move(program)),
      inputs_(program_->program().inputs.size()),
      outputs_(program_->program().outputs.size()),
      values_(program_->program().sizes.size(), kUnread) {
  if (scratch) {
    set_scratch(*scratch);
  } else if (program_->program().scratch_bytes > 0) {
    own_scratch_ = program_->allocate_scratch();
  }
  footprints_.reserve(inputs_.size() + outputs_.size() + 2);
  for (const plan::Program& plan : plan::plans_of(program_->program())) {
    Part part = {plan, Slicer(plan)};
    if (plan.state_bytes > 0) {
      part.state = std::make_shared<RunState>(program_->device(), plan,
                                              streams != nullptr ? *streams : *program_->random_streams());
    }
    part.runner = program_->executable(parts_.size()).make_runner();
    parts_.push_back(std::move(part));
  }
}

void Bindings::set_input(size_t port, const Tensor& tensor) {
  const plan::Program& plan = program_->program();
  require(port < inputs_.size(), "there is no input {}: the program has {}", port, inputs_.size());
  if (inputs_[port] == tensor) return;
  about(plan.inputs[port], false, [&] { check_alone(plan.inputs[port], tensor, false, program_->device()); });
  inputs_[port] = tensor;
  changed_ = true;
}

void Bindings::set_output(size_t port, const Tensor& tensor) {
  const plan::Program& plan = program_->program();
  require(port < outputs_.size(), "there is no output {}: the program has {}", port, outputs_.size());
  if (outputs_[port] == tensor) return;
  about(plan.outputs[port], true, [&] { check_alone(plan.outputs[port], tensor, true, program_->device()); });
  outputs_[port] = tensor;
  changed_ = true;
}

void Bindings::set(std::string_view name, const Tensor& tensor) {
  const NamedPort port(program_->program(), name);
  if (port.is_output) return set_output(port.number, tensor);
  set_input(port.number, tensor);
}

void Bindings::check(std::string_view name, const Tensor& tensor) const {
  const NamedPort named(program_->program(), name);
  const plan::Port& port = named.in(program_->program());
  about(port, named.is_output, [&] { check_alone(port, tensor, named.is_output, program_->device()); });
}

void Bindings::set_value(std::string_view name, std::span<const std::byte> elements) {
  const NamedPort named(program_->program(), name);
  const plan::Port& port = named.in(program_->program());
  about(port, named.is_output, [&] {
    require(port.is_by_value(), "it takes a tensor; an input takes a value if the option by-value names it");
    changed_ = plan::put_value(port, elements, values_) || changed_;
  });
}

void Bindings::set_sizes(std::span<const int64_t> sizes) {
  NNPASS_ASSERT(sizes.size() <= values_.size());
  changed_ = changed_ || !std::equal(sizes.begin(), sizes.end(), values_.begin());
  std::ranges::copy(sizes, values_.begin());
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

void Bindings::take_settings_of(const Bindings& other) {
  const plan::Program& plan = program_->program();
  for (const plan::Port& theirs : other.program().program().inputs) {
    if (!theirs.is_by_value()) continue;
    std::copy_n(other.values_.begin() + theirs.first_value_size, element_count(theirs.shape).bounds().max,
                values_.begin() + NamedPort(plan, theirs.name).in(plan).first_value_size);
  }
  changed_ = true;
  set_slice(other.slice_index_, other.slice_count_);
}

std::unique_ptr<Completion> Bindings::run() {
  Runner& ready = runner();
  const std::shared_ptr<RunState>& state = parts_[part_].state;
  return state ? state->run(ready) : ready.run();
}

void Bindings::check_indices() const {
  for (const Part& part : parts_) {
    if (part.state) part.state->check_indices();
  }
}

void Bindings::finish_checks() const {
  for (const Part& part : parts_) {
    if (part.state) part.state->wait();
  }
  check_indices();
}

TensorDescription Bindings::describe_output(size_t port) const {
  TensorDescription description;
  describe_output(port, description);
  return description;
}

void Bindings::describe_output(size_t port, TensorDescription& description) const {
  const plan::Program& plan = program_->program();
  require(port < outputs_.size(), "there is no output {}: the program has {}", port, outputs_.size());
  sizes_ = values_;
  const size_t part = read_inputs(plan, inputs_, sizes_);
  describe(parts_[part].plan.outputs[port], sizes_, description);
}

void Bindings::set_slice(int index, int count) {
  require(1 <= count && count <= Slicer::kMostSlices, "a run has 1 to {} slices, not {}", Slicer::kMostSlices,
          count);
  require(0 <= index && index < count, "there is no slice {} of {}; they count from 0", index, count);
  slice_index_ = index;
  slice_count_ = count;
}

int Bindings::measure_slices(double seconds) {
  require(seconds > 0, "a slice must take more than 0 seconds, not {}", seconds);
  Runner& whole = whole_runner();
  parts_[part_].slicer.measure(whole);
  return parts_[part_].slicer.count_for(seconds, arguments_.sizes);
}

size_t Bindings::find_arguments(Arguments& arguments) const {
  const plan::Program& plan = program_->program();
  arguments.sizes = values_;
  arguments.persistent = program_->persistent();
  arguments.scratch = own_scratch_ ? (*own_scratch_)->region() : scratch_;
  for (const plan::Port& port : plan.inputs) {
    if (port.is_by_value() && values_[port.first_value_size] == kUnread)
      fail(Fault::invalid, "input {}: it is passed by value, and none is set", quote(port.name));
  }
  const size_t number = read_inputs(plan, inputs_, arguments.sizes);
  const Part& part = parts_[number];
  arguments.state = part.state ? part.state->region() : Region();
  gather(plan.inputs, inputs_, false, arguments.inputs,
         [&](const plan::Port& port, const TensorDescription& tensor) {
           check_against(port, tensor, arguments.sizes);
         });
  gather(part.plan.outputs, outputs_, true, arguments.outputs,
         [&](const plan::Port& port, const TensorDescription& tensor) {
           read_sizes(port, tensor, arguments.sizes);
           check_against(port, tensor, arguments.sizes);
         });
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const plan::Port& port = part.plan.outputs[i];
    if (port.updated_input < 0) continue;
    arguments.sizes.resize(part.plan.sizes.size());
    const bool is_in_place = is_start_of(*inputs_[port.updated_input], *outputs_[i], program_->device());
    arguments.sizes[port.copy_size] = is_in_place ? 0 : 1;
  }
  NNPASS_ASSERT(std::ranges::count(arguments.sizes, kUnread) == 0);
  require_no_overlap(part.plan, arguments);
  return number;
}

void Bindings::require_no_overlap(const plan::Program& plan, const Arguments& arguments) const {
  using enum Footprint::Kind;
  const Device& device = program_->device();
  footprints_.clear();
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    if (inputs_[i]) footprints_.add(device, {input, plan.inputs[i].name, i}, *inputs_[i]);
  }
  for (int i = 0; i < std::ssize(outputs_); ++i)
    footprints_.add(device, {output, plan.outputs[i].name, i}, *outputs_[i]);
  footprints_.add(device, {scratch}, arguments.scratch, plan.scratch_bytes);
  footprints_.add(device, {persistent}, arguments.persistent, plan.persistent_bytes);
  footprints_.require_apart(&plan);
}

Arguments Bindings::checked_arguments() const {
  Arguments arguments;
  find_arguments(arguments);
  return arguments;
}

Runner& Bindings::whole_runner() {
  const int residency = program_->require_resident();
  if (changed_ || residency != residency_) {
    part_ = find_arguments(arguments_);
    parts_[part_].runner->set(arguments_);
  }
  residency_ = residency;
  changed_ = false;
  parts_[part_].runner->select({});
  return *parts_[part_].runner;
}

Runner& Bindings::runner() {
  Runner& ready = whole_runner();
  if (slice_count_ > 1)
    ready.select(parts_[part_].slicer.slice(slice_index_, slice_count_, arguments_.sizes));
  return ready;
}

}  // namespace nnpass::runtime
