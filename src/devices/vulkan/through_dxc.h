// Direct3D's HLSL as SPIR-V, for NNPASS_VULKAN_HLSL.
#pragma once

#include "base/bytes.h"
#include "plan/launch.h"
#include "target/target.h"

namespace nnpass::devices::vulkan {

/// If that variable is set, the target's kernels are HLSL, and keep to what Direct3D has.
Target in_chosen_language(Target target);

/// Its source, unless that is HLSL.
Bytes spirv_of(const plan::Code& code);

}  // namespace nnpass::devices::vulkan
