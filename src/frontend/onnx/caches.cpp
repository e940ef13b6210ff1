#include "frontend/onnx/caches.h"

#include <map>

namespace nnpass::onnx {
namespace {

/// The third of four dimensions, by the tensor's name.
std::map<std::string, ops::Dimension> cache_lengths(std::span<const ops::Input> ports) {
  std::map<std::string, ops::Dimension> lengths;
  for (const ops::Input& port : ports) {
    if (port.shape && port.shape->size() == 4) lengths[port.name] = (*port.shape)[2];
  }
  return lengths;
}

}  // namespace

void mark_fixed_caches(ops::Model& model, std::span<const ops::Input> declared_outputs) {
  auto pasts = cache_lengths(model.inputs);
  auto presents = cache_lengths(declared_outputs);
  for (ops::Operation& operation : model.operations) {
    if (operation.type != "GroupQueryAttention" || operation.domain != "com.microsoft" ||
        operation.inputs.size() < 4)
      continue;
    const ops::Dimension past = pasts[operation.inputs[3]];
    const ops::Dimension present = presents[operation.outputs.size() > 1 ? operation.outputs[1] : ""];
    const bool is_fixed = past.size ? present.name.empty() && present.size.value_or(*past.size) == past.size
                                    : !past.name.empty() && past.name == present.name;
    if (is_fixed) operation.attributes.emplace("past_present_share_buffer", int64_t{1});
  }
}

}  // namespace nnpass::onnx
