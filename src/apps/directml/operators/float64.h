// DirectML only moves and casts FLOAT64. Its bits are held in a uint64, so no GPU needs doubles for that.
#pragma once

#include "apps/directml/description.h"

namespace nnpass::directml {

/// Whether the operator's data may be FLOAT64.
bool takes_float64(const Description& description);

/// Rounds to the nearest, and halves to even.
Expr to_float64(const Expr& element);
/// Likewise to a float. To an integer it truncates and saturates, and a NaN gives 0.
Expr from_float64(const Expr& bits, DataType type);

}  // namespace nnpass::directml
