#include "devices/vulkan/through_dxc.h"

#include <spirv/unified1/spirv.h>

#include <algorithm>

#include "base/system.h"
#include "devices/common/dxc.h"
#include "target/shader_model.h"

namespace nnpass::devices::vulkan {
namespace {

/// HLSL cannot name a matrix of int8, so matrix_tiles.hlsli writes int16, which nothing else uses.
void narrow_int16_to_int8(std::span<uint32_t> words) {
  constexpr size_t kHeaderWords = 5;
  for (size_t at = kHeaderWords; at + 2 < words.size(); at += std::max(words[at] >> 16, 1U)) {
    const uint32_t op = words[at] & 0xffff;
    if (op == SpvOpCapability && words[at + 1] == SpvCapabilityInt16) words[at + 1] = SpvCapabilityInt8;
    if (op == SpvOpTypeInt && words[at + 2] == 16) words[at + 2] = 8;
  }
}

}  // namespace

Target in_chosen_language(Target target) {
  if (!environment_variable("NNPASS_VULKAN_HLSL")) return target;
  target.shader_model = kModelWithWaveSizes;
  target.has_float64 = target.has_8bit_storage = target.can_keep_nans = false;
  target.has_mma_layout = target.has_bfloat16_matrices = false;
  target.has_16bit_storage = target.has_16bit_storage && target.has_float16;
  return target;
}

Bytes spirv_of(const plan::Code& code) {
  if (!needs_dxc(code)) return Bytes::of<char>(code.source);
  Bytes module = compile_with_dxc(code, DxcOutput::spirv);
  narrow_int16_to_int8(module.as<uint32_t>());
  return module;
}

}  // namespace nnpass::devices::vulkan
