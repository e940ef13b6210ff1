// Floats of 8 and 4 bits, which are held as their bits in uint8. Only a few operators convert them.
#pragma once

#include "frontend/ops/element_types.h"
#include "frontend/ops/views.h"

namespace nnpass::ops {

/// As float32, if the format is not `none`.
Operand decoded(const Operand& x, SmallFloat format);

/// The bits of the nearest one to a float32. Without `saturates`, what is too large becomes infinity or NaN.
Expr encoded(const Expr& x, SmallFloat format, bool saturates);

}  // namespace nnpass::ops
