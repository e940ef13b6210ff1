#include "frontend/ops/element_types.h"

#include "base/error.h"

namespace nnpass::ops {

std::optional<ElementType> find_element_type(int64_t onnx_number) {
  if (onnx_number == 21) return ElementType{DataType::u8, true};
  if (onnx_number == 22) return ElementType{DataType::i8, true};
  if ((17 <= onnx_number && onnx_number <= 20) || onnx_number == 23)
    return ElementType{DataType::u8, onnx_number == 23, static_cast<SmallFloat>(onnx_number)};
  if (const auto type = from_onnx_number(onnx_number)) return ElementType{*type};
  return std::nullopt;
}

std::string unsupported_type_name(int64_t onnx_number) {
  switch (onnx_number) {
    case 8: return "string";
    case 14: return "complex64";
    case 15: return "complex128";
    case 24: return "float8e8m0";
    case 25: return "uint2";
    case 26: return "int2";
    default: return fmt::format("number {}", onnx_number);
  }
}

}  // namespace nnpass::ops
