#include "compile/deferred_bindings.h"

#include <algorithm>
#include <utility>

#include "frontend/ops/stages.h"
#include "ir/shape.h"

namespace nnpass::compile {
namespace {

/// Between two tensors of one type and shape, whatever their strides.
void copy_on_device(DeferredProgram& program, VariantBindings& kept, const runtime::Tensor& from,
                    const runtime::Tensor& to) {
  using Kind = plan::PortLayout::Kind;
  const DataType type = from.description.type;
  const ir::Shape shape = ir::to_shape(from.description.sizes);
  ir::Graph graph;
  const ir::ValueId source = graph.add_input("from", type, shape);
  graph.outputs.push_back(
      {"to", graph.add_map(type, shape, [&](const ir::Index& at) { return graph.load(source, at); })});
  const auto bindings =
      kept.of(program.for_stage(graph, {{"from", {Kind::strides, from.description.full_strides()}},
                                        {"to", {Kind::strides, to.description.full_strides()}}}));
  bindings->set_input(0, from);
  bindings->set_output(0, to);
  bindings->run()->wait();
}

HeldTensor row_major(DeferredProgram& program, VariantBindings& kept, const runtime::Tensor& tensor) {
  const runtime::TensorDescription packed = {tensor.description.type, tensor.description.sizes};
  bool is_packed = true;
  for (size_t axis = 0; axis < packed.sizes.size(); ++axis)
    is_packed =
        is_packed && (packed.sizes[axis] == 1 || packed.stride(axis) == tensor.description.stride(axis));
  if (is_packed || packed.bytes() == 0) return {{packed, tensor.memory}, nullptr};
  HeldTensor copy = allocate_tensor(*program.device(), packed);
  copy_on_device(program, kept, tensor, copy.tensor);
  return copy;
}

std::string type_and_shape(const runtime::TensorDescription& description) {
  return fmt::format("{} {}", to_string(description.type), to_string(ir::to_shape(description.sizes)));
}

}  // namespace

void DeferredBindings::set(const std::string& name, const HeldTensor& held) {
  const ops::Model& model = program_->model();
  const DataType type = held.tensor.description.type;
  if (const auto port = std::ranges::find(model.inputs, name, &ops::Input::name);
      port != model.inputs.end()) {
    require(type == port->type, "input {}: it is {}, but the program takes {}", quote(name), to_string(type),
            to_string(port->type));
    inputs_[name] = held;
    return;
  }
  require(std::ranges::count(model.outputs, name) != 0, "the program has no input or output {}", quote(name));
  outputs_[name] = bound_outputs_[name] = held;
}

const runtime::Tensor& DeferredBindings::input(const std::string& name) const {
  require(inputs_.contains(name), "input {}: no tensor is bound to it", quote(name));
  return inputs_.at(name).tensor;
}

const DeferredProgram::Choice& DeferredBindings::choose() {
  Shapes shapes;
  for (const ops::Input& port : program_->model().inputs)
    shapes.push_back(input(port.name).description.sizes);
  if (choice_ && shapes == shapes_) return *choice_;
  choice_.reset();
  DeferredProgram::Choice choice = program_->for_shapes(shapes);
  if (bindings_ != nullptr &&
      (choice.variant == nullptr || &bindings_->program() != choice.variant->program.get())) {
    try {
      std::exchange(bindings_, nullptr)->finish_checks();
    } catch (const Error&) {
      if (!untold_) untold_ = std::current_exception();
    }
  }
  if (choice.variant != nullptr) bindings_ = of_variants_.of(choice.variant, choice.rungs.values());
  shapes_ = std::move(shapes);
  return choice_.emplace(std::move(choice));
}

const std::shared_ptr<runtime::Bindings>& DeferredBindings::with_inputs() {
  if (const auto& choice = choose(); choice.variant == nullptr)
    throw ops::NeedsInputs({Fault::unsupported, choice.reason_for_stages});
  const std::vector<ops::Input>& ports = program_->model().inputs;
  for (size_t i = 0; i < ports.size(); ++i) bindings_->set_input(i, input(ports[i].name));
  return bindings_;
}

std::shared_ptr<runtime::Bindings> DeferredBindings::ready() {
  if (choose().variant == nullptr) return nullptr;
  with_inputs();
  const std::vector<plan::Port>& ports = bindings_->program().program().outputs;
  for (size_t i = 0; i < ports.size(); ++i) {
    const auto own = outputs_.find(ports[i].name);
    // The application may have bound the last run's result as an input of this one.
    const auto holds_own = [&](const auto& input) {
      return input.second.allocation == own->second.allocation;
    };
    if (!bound_outputs_.contains(ports[i].name) &&
        (own == outputs_.end() || std::ranges::any_of(inputs_, holds_own) ||
         own->second.tensor.description != bindings_->describe_output(i))) {
      outputs_[ports[i].name] = allocate_tensor(*program_->device(), bindings_->describe_output(i));
    }
    bindings_->set_output(i, outputs_[ports[i].name].tensor);
  }
  return bindings_;
}

void DeferredBindings::run_in_stages(const StageObserver& observer) {
  DeferredProgram& program = *program_;
  const ops::Model& model = program.model();
  const DeferredProgram::Choice& choice = choose();
  // A stream that is being captured refuses this, before anything is added to it.
  with_context(choice.reason_for_stages, [&] {
    std::byte first = {};
    program.device()->download(program.device()->allocate(1)->region(), {&first, 1});
  });

  // The inputs have been read by the time that any output is written.
  runtime::Footprints footprints;
  for (const auto& [name, bound] : bound_outputs_)
    footprints.add(*program.device(), {runtime::Footprint::Kind::output, name}, bound.tensor);
  footprints.require_apart();

  std::vector<HeldTensor> inputs;
  for (const ops::Input& port : model.inputs)
    inputs.push_back(row_major(program, of_stages_, input(port.name)));
  const std::vector<HeldTensor> results = run_stages(program, choice.rungs, inputs, of_stages_, observer);

  std::map<std::string, HeldTensor> outputs;
  for (size_t i = 0; i < results.size(); ++i) outputs[model.outputs[i]] = results[i];
  for (const auto& [name, bound] : bound_outputs_) {
    const std::string given = type_and_shape(bound.tensor.description);
    const std::string result = type_and_shape(outputs[name].tensor.description);
    require(given == result,
            "output {}: it is {}, but this run makes it {}; leave it unbound, and get it after the run",
            quote(name), given, result);
  }
  for (const auto& [name, bound] : bound_outputs_) {
    copy_on_device(program, of_stages_, outputs[name].tensor, bound.tensor);
    outputs[name] = bound;
  }
  outputs_ = std::move(outputs);
}

void DeferredBindings::check_indices() {
  if (untold_) std::rethrow_exception(std::exchange(untold_, nullptr));
  if (bindings_ != nullptr) bindings_->check_indices();
}

const HeldTensor* DeferredBindings::output(const std::string& name) const {
  const auto found = outputs_.find(name);
  return found == outputs_.end() ? nullptr : &found->second;
}

}  // namespace nnpass::compile
