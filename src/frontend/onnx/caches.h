#pragma once

#include <span>

#include "frontend/ops/model.h"

namespace nnpass::onnx {

/// Only the declared shapes tell whether a GroupQueryAttention's cache has a fixed number of places, or grows
/// to the total length. This gives the former the attribute past_present_share_buffer.
void mark_fixed_caches(ops::Model& model, std::span<const ops::Input> declared_outputs);

}  // namespace nnpass::onnx
