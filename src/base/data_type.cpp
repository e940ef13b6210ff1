#include "base/data_type.h"

#include <array>

namespace nnpass {
namespace {

enum class Family { floating, signed_integer, unsigned_integer, boolean };

struct TypeFacts {
  std::string_view name;
  int bytes;
  Family family;
  int onnx_number;
};

// In the order of DataType.
constexpr std::array<TypeFacts, 14> kTypes = {{
    {"float32", 4, Family::floating, 1},
    {"float16", 2, Family::floating, 10},
    {"bfloat16", 2, Family::floating, 16},
    {"float64", 8, Family::floating, 11},
    {"bool", 1, Family::boolean, 9},
    {"int8", 1, Family::signed_integer, 3},
    {"int16", 2, Family::signed_integer, 5},
    {"int32", 4, Family::signed_integer, 6},
    {"int64", 8, Family::signed_integer, 7},
    {"uint8", 1, Family::unsigned_integer, 2},
    {"uint16", 2, Family::unsigned_integer, 4},
    {"uint32", 4, Family::unsigned_integer, 12},
    {"uint64", 8, Family::unsigned_integer, 13},
    {"index", 8, Family::signed_integer, 7},
}};

const TypeFacts& facts(DataType type) { return kTypes.at(static_cast<size_t>(type)); }

}  // namespace

int byte_size(DataType type) { return facts(type).bytes; }
bool is_float(DataType type) { return facts(type).family == Family::floating; }
bool is_signed_integer(DataType type) { return facts(type).family == Family::signed_integer; }
bool is_unsigned_integer(DataType type) { return facts(type).family == Family::unsigned_integer; }
std::string_view to_string(DataType type) { return facts(type).name; }

DataType compute_type(DataType type) {
  return type == DataType::f16 || type == DataType::bf16 ? DataType::f32 : type;
}

std::optional<DataType> parse_data_type(std::string_view name) {
  for (size_t i = 0; i < static_cast<size_t>(DataType::index); ++i) {
    if (kTypes[i].name == name) return static_cast<DataType>(i);
  }
  return std::nullopt;
}

int onnx_number(DataType type) { return facts(type).onnx_number; }

std::optional<DataType> from_onnx_number(int64_t number) {
  for (size_t i = 0; i < static_cast<size_t>(DataType::index); ++i) {
    if (kTypes[i].onnx_number == number) return static_cast<DataType>(i);
  }
  return std::nullopt;
}

}  // namespace nnpass
