#include "base/data_type.h"

#include <array>

namespace nnpass {
namespace {

enum class Family { floating, signed_integer, unsigned_integer, boolean };

struct TypeFacts {
  std::string_view name;
  int bytes;
  Family family;
};

// In the order of DataType.
constexpr std::array<TypeFacts, 14> kTypes = {{
    {"float32", 4, Family::floating},
    {"float16", 2, Family::floating},
    {"bfloat16", 2, Family::floating},
    {"float64", 8, Family::floating},
    {"bool", 1, Family::boolean},
    {"int8", 1, Family::signed_integer},
    {"int16", 2, Family::signed_integer},
    {"int32", 4, Family::signed_integer},
    {"int64", 8, Family::signed_integer},
    {"uint8", 1, Family::unsigned_integer},
    {"uint16", 2, Family::unsigned_integer},
    {"uint32", 4, Family::unsigned_integer},
    {"uint64", 8, Family::unsigned_integer},
    {"index", 8, Family::signed_integer},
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

}  // namespace nnpass
