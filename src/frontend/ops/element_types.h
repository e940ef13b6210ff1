#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/data_type.h"

namespace nnpass::ops {

/// Floats that are held as their bits in uint8, by the numbers that ONNX gives them.
enum class SmallFloat : uint8_t { none = 0, e4m3fn = 17, e4m3fnuz, e5m2, e5m2fnuz, e2m1 = 23 };

struct ElementType {
  DataType type = DataType::f32;
  bool four_bit = false;
  SmallFloat small_float = SmallFloat::none;
};

/// From the number that ONNX gives a type, in files and in attributes such as Cast's `to`.
std::optional<ElementType> find_element_type(int64_t onnx_number);

/// ONNX's name for one that `find_element_type` does not know.
std::string unsupported_type_name(int64_t onnx_number);

}  // namespace nnpass::ops
