#include "ir/op.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/half.h"
#include "base/integers.h"

namespace nnpass::ir {
namespace {

// In the order of Op.
constexpr auto kNames = std::to_array<std::string_view>({
    "constant",  "variable",   "load",       "fold",       "select",      "cast",       "bitcast",
    "round_f16", "round_bf16", "add",        "sub",        "mul",         "div",        "mod",
    "min",       "max",        "pow",        "eq",         "lt",          "le",         "bit_and",
    "bit_or",    "bit_xor",    "bit_not",    "shift_left", "shift_right", "neg",        "abs",
    "floor",     "ceil",       "round_even", "sqrt",       "exp",         "log",        "tanh",
    "erf",       "sin",        "cos",        "atan",       "quick_div",   "quick_exp2",
});
static_assert(kNames.size() == static_cast<size_t>(Op::quick_exp2) + 1);

[[noreturn]] void fail_on(Op op, DataType type) {
  fail(Fault::internal, "a bug in nnpass: {} is not defined on {}", to_string(op), to_string(type));
}

Scalar wrapped(DataType type, uint64_t bits) {
  if (type == DataType::boolean) return {.integer = static_cast<int64_t>(bits & 1)};
  const int spare = 64 - 8 * byte_size(type);
  if (is_signed_integer(type)) return {.integer = static_cast<int64_t>(bits << spare) >> spare};
  return {.integer = static_cast<int64_t>(bits << spare >> spare)};
}

Scalar rounded(DataType type, double value) {
  return {.real = type == DataType::f32 ? static_cast<float>(value) : value};
}

Scalar float_to_integer(DataType type, double value) {
  if (type == DataType::boolean) return {.integer = value != 0 ? 1 : 0};
  if (std::isnan(value)) return {.integer = 0};
  const bool is_signed = is_signed_integer(type);
  const int digits = 8 * byte_size(type) - (is_signed ? 1 : 0);
  const uint64_t largest = UINT64_MAX >> (64 - digits);
  const double limit = std::ldexp(1.0, digits);
  if (value >= limit) return wrapped(type, largest);
  if (!is_signed) return wrapped(type, value <= 0 ? 0 : static_cast<uint64_t>(value));
  return value <= -limit ? wrapped(type, ~largest) : Scalar{.integer = static_cast<int64_t>(value)};
}

template <class Integer>
Scalar integer_to_float(DataType type, Integer value) {
  return {.real = type == DataType::f32 ? static_cast<float>(value) : static_cast<double>(value)};
}

Scalar cast(DataType to, DataType from, Scalar value) {
  if (is_float(from)) return is_float(to) ? rounded(to, value.real) : float_to_integer(to, value.real);
  const auto bits = static_cast<uint64_t>(value.integer);
  if (to == DataType::boolean) return {.integer = bits != 0 ? 1 : 0};
  if (!is_float(to)) return wrapped(to, bits);
  return from == DataType::u64 ? integer_to_float(to, bits) : integer_to_float(to, value.integer);
}

double float_result(Op op, DataType type, double a, double b) {
  switch (op) {
    case Op::round_f16: return f16_to_float(float_to_f16(static_cast<float>(a)));
    case Op::round_bf16: return bf16_to_float(float_to_bf16(static_cast<float>(a)));
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return a * b;
    case Op::div:
    case Op::quick_div: return a / b;
    case Op::quick_exp2: return std::exp2(a);
    case Op::mod: return std::fmod(a, b);
    case Op::min: return std::isnan(a) || a < b ? a : b;
    case Op::max: return std::isnan(a) || a > b ? a : b;
    case Op::pow: return std::pow(a, b);
    case Op::neg: return -a;
    case Op::abs: return std::abs(a);
    case Op::floor: return std::floor(a);
    case Op::ceil: return std::ceil(a);
    case Op::round_even: return std::nearbyint(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::exp: return std::exp(a);
    case Op::log: return std::log(a);
    case Op::tanh: return std::tanh(a);
    case Op::erf: return std::erf(a);
    case Op::sin: return std::sin(a);
    case Op::cos: return std::cos(a);
    case Op::atan: return std::atan(a);
    default: fail_on(op, type);
  }
}

/// T is int64_t or uint64_t. The caller wraps the result to the type's width.
template <class T>
uint64_t integer_result(Op op, DataType type, T a, T b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const bool by_minus_one = std::is_signed_v<T> && y == UINT64_MAX;
  const bool negative = std::is_signed_v<T> && x >> 63 != 0;
  const bool shifts_out = y >= static_cast<uint64_t>(byte_size(type)) * 8;
  switch (op) {
    case Op::add: return x + y;
    case Op::sub: return x - y;
    case Op::mul: return x * y;
    case Op::div: return b == 0 ? 0 : by_minus_one ? 0 - x : static_cast<uint64_t>(a / b);
    case Op::mod: return b == 0 || by_minus_one ? 0 : a % b;
    case Op::min: return std::min(a, b);
    case Op::max: return std::max(a, b);
    case Op::bit_and: return x & y;
    case Op::bit_or: return x | y;
    case Op::bit_xor: return x ^ y;
    case Op::bit_not: return ~x;
    case Op::shift_left: return shifts_out ? 0 : x << y;
    case Op::shift_right: return !shifts_out ? static_cast<uint64_t>(a >> y) : negative ? UINT64_MAX : 0;
    case Op::neg: return 0 - x;
    case Op::abs: return negative ? 0 - x : x;
    default: fail_on(op, type);
  }
}

template <class T>
Scalar compare(Op op, T a, T b) {
  const bool holds = op == Op::eq ? a == b : op == Op::lt ? a < b : a <= b;
  return {.integer = holds ? 1 : 0};
}

template <class T>
T get(const void* data, int64_t position) {
  T element;
  std::memcpy(&element, static_cast<const std::byte*>(data) + position * sizeof(T), sizeof(T));
  return element;
}

template <class T>
void put(void* data, int64_t position, T element) {
  std::memcpy(static_cast<std::byte*>(data) + position * sizeof(T), &element, sizeof(T));
}

}  // namespace

std::string_view to_string(Op op) { return kNames.at(static_cast<size_t>(op)); }

Scalar apply(Op op, DataType type, DataType argument_type, std::span<const Scalar> arguments) {
  const Scalar a = arguments.front();
  const Scalar b = arguments.back();
  if (op == Op::select) return a.integer != 0 ? arguments[1] : b;
  if (op == Op::cast) return cast(type, argument_type, a);
  if (op == Op::bitcast) {
    uint64_t bits = 0;
    write_element(argument_type, &bits, 0, a);
    return read_element(type, &bits, 0);
  }
  const bool compares = op == Op::eq || op == Op::lt || op == Op::le;
  if (is_float(argument_type)) {
    return compares ? compare(op, a.real, b.real) : rounded(type, float_result(op, type, a.real, b.real));
  }
  if (argument_type == DataType::u64) {
    const auto x = static_cast<uint64_t>(a.integer);
    const auto y = static_cast<uint64_t>(b.integer);
    return compares ? compare(op, x, y) : wrapped(type, integer_result(op, type, x, y));
  }
  if (compares) return compare(op, a.integer, b.integer);
  if (type == DataType::index && op == Op::div) return {.integer = floor_div(a.integer, b.integer)};
  if (type == DataType::index && op == Op::mod) return {.integer = floor_mod(a.integer, b.integer)};
  return wrapped(type, integer_result(op, type, a.integer, b.integer));
}

Scalar read_element(DataType type, const void* data, int64_t position) {
  switch (type) {
    case DataType::f32: return {.real = get<float>(data, position)};
    case DataType::f16: return {.real = f16_to_float(get<uint16_t>(data, position))};
    case DataType::bf16: return {.real = bf16_to_float(get<uint16_t>(data, position))};
    case DataType::f64: return {.real = get<double>(data, position)};
    case DataType::boolean: return {.integer = get<uint8_t>(data, position) != 0 ? 1 : 0};
    default: break;
  }
  switch (byte_size(type)) {
    case 1: return wrapped(type, get<uint8_t>(data, position));
    case 2: return wrapped(type, get<uint16_t>(data, position));
    case 4: return wrapped(type, get<uint32_t>(data, position));
    default: return {.integer = get<int64_t>(data, position)};
  }
}

void write_element(DataType type, void* data, int64_t position, Scalar value) {
  switch (type) {
    case DataType::f32: return put(data, position, static_cast<float>(value.real));
    case DataType::f16: return put(data, position, float_to_f16(static_cast<float>(value.real)));
    case DataType::bf16: return put(data, position, float_to_bf16(static_cast<float>(value.real)));
    case DataType::f64: return put(data, position, value.real);
    default: break;
  }
  switch (byte_size(type)) {
    case 1: return put(data, position, static_cast<uint8_t>(value.integer));
    case 2: return put(data, position, static_cast<uint16_t>(value.integer));
    case 4: return put(data, position, static_cast<uint32_t>(value.integer));
    default: return put(data, position, value.integer);
  }
}

}  // namespace nnpass::ir
