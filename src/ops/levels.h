// Exact products of quantised tensors.
#pragma once

#include "ops/call.h"

namespace nnpass::ops {

/// A quantised tensor less its zero point.
struct Levels {
  Levels(const Operand& x, const Expr& zero_point);

  Operand values;  ///< In int32.
  bool is_byte;    ///< They lie between -255 and 255.
};

/// NumPy's matmul, in int32.
Operand multiply_levels(Builder& graph, const Levels& a, const Levels& b);

/// ONNX's Conv with the call's attributes and no bias, in int32.
Operand convolve_levels(const Call& call, const Levels& x, const Levels& weights);

}  // namespace nnpass::ops
