#pragma once

#include "codegen/hlsl_emitter.h"
#include "codegen/legalize/legalize.h"
#include "plan/program.h"

namespace nnpass::devices {

/// A portable::Emitter, for a target that has a shader model.
inline void emit_as_hlsl(const codegen::Function& function, const Target& target, plan::Dispatch& dispatch) {
  const codegen::Function legalized = legalize(function, target);
  codegen::Hlsl hlsl = emit_hlsl(legalized, target);
  dispatch.code.source = std::move(hlsl.source);
  dispatch.strides = std::move(hlsl.strides);
  dispatch.scalars = legalized.sizes;
  dispatch.bindings = codegen::bindings_of(function, target);
  dispatch.is_divisible = true;
  dispatch.uses_subgroups = function.uses_subgroups;
}

}  // namespace nnpass::devices
