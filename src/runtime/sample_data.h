// Made-up content for tensors, and the comparison of two results. The tuner and the tests share these.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/bytes.h"
#include "base/data_type.h"

namespace nnpass::runtime {

/// Floats from -scale to scale, integers from 0 to 9, and both bools. The same on every machine.
Bytes random_content(DataType type, int64_t count, uint64_t seed, double scale = 1);

/// What sums of products may differ by, if `narrowest` is the narrowest float on their way.
double usual_tolerance(DataType narrowest);

/// How two row-major tensors differ, or nothing if they agree. A float may be off by `tolerance` times its
/// own size plus the tensor's root mean square; all else must be equal.
std::optional<std::string> difference(DataType type, std::span<const int64_t> sizes, const Bytes& actual,
                                      const Bytes& expected, double tolerance);

}  // namespace nnpass::runtime
