#pragma once

#include <bit>

#include "codegen/cuda_emitter.h"
#include "plan/program.h"

namespace nnpass::devices::cuda {

/// A portable::Emitter. It is inline so that using it does not link the rest of the back end.
inline void emit(const codegen::Function& function, const Target& target, plan::Dispatch& dispatch) {
  dispatch.code.source = emit_cuda(function);
  // As unsigned numbers, they cannot be taken for plan::kBytesToPrefetch.
  for (const auto& [name, value] : function.uniforms)
    dispatch.scalars.emplace_back(std::bit_cast<uint32_t>(value));
  dispatch.dynamic_shared_bytes = codegen::cuda_dynamic_shared_bytes(function);
  dispatch.starts_early = target.compute_capability >= 90;
}

}  // namespace nnpass::devices::cuda
