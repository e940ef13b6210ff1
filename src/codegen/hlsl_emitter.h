#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "codegen/function.h"
#include "target/target.h"

namespace nnpass::codegen {

struct Hlsl {
  std::string source;
  /// From model 6 on, the bytes in an element of each buffer, or 0 for a raw one.
  std::vector<int> strides;
};

/// A compute shader of the target's model, for a function that `legalize` gave. Buffer i is at register u<i>.
/// Register b0 has the sizes, and then a number that is added to the first coordinate of each workgroup.
Hlsl emit_hlsl(const Function& function, const Target& target);

/// The model that `emit_hlsl` wrote a source for. Anyone else's is taken to be for 5.1.
int shader_model_of(std::string_view source);

}  // namespace nnpass::codegen
