// Microsoft's compiler for shader model 6: dxcompiler.dll on Windows, and the program dxc elsewhere.
#pragma once

#include <string>

#include "base/bytes.h"
#include "plan/program.h"

namespace nnpass::devices {

enum class DxcOutput : uint8_t { dxil, spirv };

/// Whether it is HLSL of shader model 6.
bool needs_dxc(const plan::Code& code);

/// Throws an Error that says how to get it, if it is not there.
void require_dxc();
/// The same, if any step needs it.
void require_dxc_for(const plan::Program& program);
/// Changes if its output could.
std::string dxc_version();
/// DXIL has passed the validator. Throws an Error with the compiler's message.
Bytes compile_with_dxc(const plan::Code& code, DxcOutput output);

/// Throws an Error with the first of an HLSL compiler's messages that is no mere warning.
[[noreturn]] void fail_to_compile_hlsl(std::string_view messages);

}  // namespace nnpass::devices
