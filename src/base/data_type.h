#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace nnpass {

enum class DataType : uint8_t {
  f32,
  f16,
  bf16,
  f64,
  boolean,  ///< One byte, 0 or 1.
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  /// An exact integer for sizes and positions. It never wraps, and no tensor holds it.
  index,
};

int byte_size(DataType type);
bool is_float(DataType type);
bool is_signed_integer(DataType type);  ///< `index` included.
bool is_unsigned_integer(DataType type);

/// The type that arithmetic on stored elements uses: float32 for the 16-bit floats, else the type itself.
DataType compute_type(DataType type);

/// The name that users see: "float32", "uint8", "bool".
std::string_view to_string(DataType type);
std::optional<DataType> parse_data_type(std::string_view name);

/// The number that ONNX's TensorProto, and the public API, give a type.
int onnx_number(DataType type);
std::optional<DataType> from_onnx_number(int64_t number);

}  // namespace nnpass
