#include "runtime/debug_layer.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "runtime/excerpt.h"

namespace nnpass::runtime {
namespace {

std::string quoted_nodes(const plan::Step& step) {
  std::vector<std::string> names;
  for (const std::string& name : step.nodes) names.push_back(quote(name));
  return fmt::format("node{} {}", names.size() == 1 ? "" : "s", fmt::join(names, ", "));
}

bool holds_nan(Device& device, const plan::Program& program, const Arguments& arguments,
               const plan::BufferUse& use) {
  const plan::StoredTensor& tensor = program.tensors.at(use.value);
  if (!is_float(tensor.type) || tensor.is_private) return false;
  const Bytes elements = read_elements(device, program, arguments, use);
  for (int64_t i = 0; i < static_cast<int64_t>(elements.size()) / byte_size(tensor.type); ++i) {
    if (std::isnan(ir::read_element(tensor.type, elements.data(), i).real)) return true;
  }
  return false;
}

std::optional<std::string> first_nan(Device& device, const plan::Program& program,
                                     const Arguments& arguments) {
  std::set<ir::ValueId> inputs_seen;
  for (const plan::Step& step : program.steps) {
    for (const plan::BufferUse& use : step.buffers) {
      const bool is_port = use.memory == plan::Memory::input && inputs_seen.insert(use.value).second;
      if (is_port && holds_nan(device, program, arguments, use)) {
        return fmt::format("input {} holds a NaN", quote(program.inputs[use.port].name));
      }
    }
  }
  std::optional<std::string> found;
  run_step_by_step(device, program, arguments, [&](const plan::Step& step, const plan::BufferUse& use) {
    if (!holds_nan(device, program, arguments, use)) return true;
    found = fmt::format("the first NaN comes from {} (kernel {}){}", quoted_nodes(step), step.kernel,
                        step.nodes.size() > 1 ? "; compile with without=fusion,chains to tell which" : "");
    return false;
  });
  return found;
}

}  // namespace

void DebugLayer::log_choices(const plan::Program& program) const {
  for (const plan::Step& step : program.steps) {
    std::string message = fmt::format("{}: kernel {}", quoted_nodes(step), step.kernel);
    for (const plan::Knob& knob : step.knobs) message += fmt::format(" {}={}", knob.name, knob.value);
    std::string passed_over;
    for (const plan::Candidate& candidate : step.candidates) {
      if (candidate.outcome != plan::Candidate::Outcome::chosen) {
        passed_over += fmt::format("; not {}: {}", candidate.kernel, candidate.reason);
      } else if (candidate.problem.empty()) {
        message += fmt::format(", by {}{}", candidate.reason, passed_over);
      }
    }
    log(message);
  }
  for (const plan::Program& part : program.parts) log_choices(part);
  for (const std::string& note : program.notes) log(note);
}

void DebugLayer::check_bindings(Bindings& bindings) const {
  try {
    bindings.runner();
  } catch (const Error& error) {
    log(error.what());
    throw;
  }
}

void DebugLayer::before_run(Bindings& bindings) const {
  check_bindings(bindings);
  // The search runs all the steps, which would spoil what earlier slices have left in scratch memory.
  if (!finds_nans || !bindings.runner().slice().is_first) return;
  const LoadedProgram& loaded = bindings.program();
  Device& device = loaded.device();
  // The search must neither overwrite an input that the run works on in place, nor use up its random numbers.
  Arguments arguments = bindings.checked_arguments();
  std::vector<std::unique_ptr<Allocation>> stand_ins;
  for (Region& output : arguments.outputs) {
    if (output.bytes > 0 && !device.location_of(output).image)
      output = stand_ins.emplace_back(device.allocate(output.bytes))->region();
  }
  if (arguments.state.bytes > 0) {
    const Bytes state = Bytes::allocate(arguments.state.bytes);
    device.download(arguments.state, state.span());
    arguments.state = stand_ins.emplace_back(device.allocate(arguments.state.bytes))->region();
    device.upload(arguments.state, state.span());
  }
  if (const auto found = first_nan(device, bindings.plan(), arguments)) log(*found);
}

}  // namespace nnpass::runtime
