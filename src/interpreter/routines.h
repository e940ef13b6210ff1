#pragma once

#include <span>
#include <vector>

#include "base/bytes.h"
#include "ir/node.h"

namespace nnpass::interpreter {

/// A row-major tensor.
struct Array {
  DataType type = DataType::f32;
  std::vector<int64_t> sizes;
  Bytes content;
};

/// The plainest form of each algorithm but Recurrence and Loop, which come down to other nodes. It fills
/// `result`.
void run_algorithm(const ir::Algorithm& algorithm, std::span<const Array> inputs, const Array& result);

}  // namespace nnpass::interpreter
