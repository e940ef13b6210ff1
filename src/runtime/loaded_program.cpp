#include "runtime/loaded_program.h"

#include <utility>

#include "runtime/tensor.h"

namespace nnpass::runtime {

LoadedProgram::LoadedProgram(std::shared_ptr<Device> device, plan::Program program,
                             std::optional<Region> persistent)
    : device_(std::move(device)) {
  const std::vector<plan::Weights> weights = std::exchange(program.weights, {});
  program_ = std::make_shared<const plan::Program>(std::move(program));
  if (persistent) {
    with_context("persistent memory", [&] {
      check_memory(*persistent, program_->persistent_bytes, DataType::f64, program_->target);
    });
    persistent_ = *persistent;
  }
  executable_ = device_->load(program_);
  if (!persistent && program_->persistent_bytes > 0) {
    own_persistent_ = device_->allocate(program_->persistent_bytes);
    persistent_ = own_persistent_->region();
  }
  for (const plan::Weights& part : weights) {
    const auto bytes = static_cast<int64_t>(part.content.size());
    if (bytes > 0)
      device_->upload({persistent_.handle, persistent_.offset + part.offset, bytes}, part.content.span());
  }
}

}  // namespace nnpass::runtime
