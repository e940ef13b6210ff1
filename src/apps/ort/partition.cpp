#include "apps/ort/partition.h"

#include <algorithm>
#include <array>

#include "apps/ort/threads.h"

namespace nnpass::ort {
namespace {

const Settings kAsTable = {{"format", "table"}};

/// The size of `all` for one that is not among them.
std::vector<size_t> places_among(const std::vector<Edge>& all, const std::vector<Edge>& wanted) {
  std::vector<size_t> places;
  for (const Edge& edge : wanted)
    places.push_back(static_cast<size_t>(std::ranges::find(all, edge.name, &Edge::name) - all.begin()));
  return places;
}

}  // namespace

Partition::Partition(std::shared_ptr<Engine> engine, const Program& program, const Node& ports,
                     const Node& fused, Hooks hooks)
    : OrtNodeComputeInfo{},
      engine_(std::move(engine)),
      lanes_(program),
      input_places_(places_among(fused.inputs, ports.inputs)),
      output_places_(places_among(fused.outputs, ports.outputs)),
      output_count_(fused.outputs.size()),
      hooks_(std::move(hooks)) {
  if (input_places_.size() != lanes_.inputs.size() || output_places_.size() != lanes_.outputs.size() ||
      std::ranges::count(input_places_, fused.inputs.size()) > 0) {
    refuse("node " + quoted(ports.name) + " and its program differ in their inputs or outputs");
  }
  ort_version_supported = kApiVersion;
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return guard([&] {
      static_cast<Partition*>(self)->compute(*context);
      static_cast<Partition*>(self)->give_notes_once();
    });
  };
  if (!lanes_.is_deferred()) give_notes_once();
  if (!hooks_.explain) return;
  hooks_.explain(program.explain(kAsTable));
  owes_explanation_ = lanes_.is_deferred();
}

/// ONNX Runtime's own MemcpyFromHost leaves what another provider made in host memory.
bool Partition::needs_copy(const OrtValue& value) const {
  return engine_->addresses != Addresses::host && is_host(ep_api().Value_GetMemoryDevice(&value));
}

void Partition::follow_producers(const OrtKernelContext& context,
                                 std::span<const OrtValue* const> values) const {
  if (engine_->addresses != Addresses::cuda) return;
  engine_->follow_producers(values, get<void*>(api().KernelContext_GetGPUComputeStream, &context));
}

/// A deferred program has compiled nothing before its first run.
void Partition::give_notes_once() {
  if (owes_notes_ && owes_notes_.exchange(false)) hooks_.compiled(lanes_.program);
}

void Partition::compute(OrtKernelContext& context) {
  const client::Lanes::Loan lane(lanes_);
  const PoolLoan pool(context);
  std::vector<const OrtValue*> values;
  for (size_t i = 0; i < input_places_.size(); ++i) {
    const OrtValue& value = *get<const OrtValue*>(api().KernelContext_GetInput, &context, input_places_[i]);
    values.push_back(&value);
    const TensorDesc desc = describe(value);
    const bool is_copied = needs_copy(value);
    const Tensor tensor =
        is_copied ? lane->staging(i, engine_->device, desc) : engine_->tensor_at(data_of(value), desc);
    if (is_copied) tensor.upload(data_of(value), desc.bytes());
    lane->set_input(i, tensor, desc.sizes);
  }
  const std::vector<TensorDesc>& outputs = lane->describe_outputs();
  if (outputs.empty()) {
    follow_producers(context, values);
    compute_in_stages(*lane, context);
    if (owes_explanation_ && owes_explanation_.exchange(false))
      hooks_.explain(lanes_.program.explain(kAsTable));
    return;
  }

  std::vector<std::pair<Tensor, void*>> downloads;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const OrtValue* value = output_value(context, i, outputs[i].sizes);
    values.push_back(value);
    if (value != nullptr && !needs_copy(*value)) {
      lane->set_output(i, engine_->tensor_at(data_of(*value), outputs[i]));
      continue;
    }
    const Tensor tensor = lane->staging(input_places_.size() + i, engine_->device, outputs[i]);
    lane->set_output(i, tensor);
    if (value != nullptr) downloads.emplace_back(tensor, data_of(*value));
  }
  follow_producers(context, values);
  if (owes_explanation_ && owes_explanation_.exchange(false))
    hooks_.explain(lane->bindings().profile(kAsTable));
  Completion completion = lane->run();
  for (const auto& [tensor, address] : downloads) tensor.download(address, tensor.desc().bytes());
  if (engine_->addresses == Addresses::host) return completion.wait();
  hooks_.started(std::move(completion));
}

void Partition::compute_in_stages(client::Lane& lane, OrtKernelContext& context) const {
  const std::vector<Tensor> results = lane.run_and_take_outputs();
  for (size_t i = 0; i < results.size(); ++i) {
    const TensorDesc desc = results[i].desc();
    const OrtValue* value = output_value(context, i, desc.sizes);
    if (value == nullptr) continue;
    if (is_host(ep_api().Value_GetMemoryDevice(value))) {
      results[i].download(data_of(*value), desc.bytes());
    } else {
      follow_producers(context, std::array{value});
      engine_->copy(results[i], engine_->tensor_at(data_of(*value), desc));
    }
  }
}

OrtValue* Partition::output_value(OrtKernelContext& context, size_t port, const Sizes& sizes) const {
  if (output_places_[port] == output_count_) return nullptr;
  return get<OrtValue*>(api().KernelContext_GetOutput, &context, output_places_[port], sizes.data(),
                        sizes.size());
}

}  // namespace nnpass::ort
