#pragma once

#include "codegen/legalize/legalize.h"
#include "codegen/spirv/emitter.h"
#include "devices/common/hlsl.h"
#include "plan/program.h"

namespace nnpass::devices::vulkan {

/// A portable::Emitter. It is inline so that using it does not link the rest of the back end.
inline void emit(const codegen::Function& function, const Target& target, plan::Dispatch& dispatch) {
  if (target.shader_model != 0) return emit_as_hlsl(function, target, dispatch);
  const codegen::Function legalized = legalize(function, target);
  dispatch.code.source = emit_spirv(legalized, target);
  dispatch.scalars = legalized.sizes;
  dispatch.bindings = codegen::bindings_of(function, target);
  dispatch.is_divisible = true;
  dispatch.uses_subgroups = function.uses_subgroups;
}

}  // namespace nnpass::devices::vulkan
