#include "kernels/cpu/tape/lanes.h"

#include <algorithm>
#include <limits>

#include "base/integers.h"
#include "match/quantized_values.h"

namespace nnpass::cpu {
namespace {

using ir::Op;

template <class Out, class In, auto kFunction>
void each_lane(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const In x = static_cast<const In*>(a)[i];
    static_cast<Out*>(out)[i] = static_cast<Out>(kFunction(x, static_cast<const In*>(b)[i]));
  }
}

constexpr auto kFirstOperand = [](auto a, auto /*b*/) { return a; };

/// Neighbouring coordinates nearly always have the same quotient, so few lanes divide.
template <Op kOp>
void divide_by_uniform(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  const int64_t divisor = *static_cast<const int64_t*>(b);
  int64_t quotient = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t x = static_cast<const int64_t*>(a)[i];
    auto rest = static_cast<int64_t>(static_cast<uint64_t>(x) - static_cast<uint64_t>(quotient) * divisor);
    if (rest < 0 || rest >= divisor || (x < 0) != (quotient < 0)) {
      quotient = floor_div(x, divisor);
      rest = floor_mod(x, divisor);
    }
    static_cast<int64_t*>(out)[i] = kOp == Op::div ? quotient : rest;
  }
}

template <class Integer>
Integer saturated(float value, float /*b*/) {
  using Limits = std::numeric_limits<Integer>;
  if (value >= static_cast<float>(Limits::max())) return Limits::max();
  if (value > static_cast<float>(Limits::min())) return static_cast<Integer>(value);
  return value < 0 ? Limits::min() : 0;
}

/// The operations that give the same on bytes as on the floats that hold them.
bool only_compares(Op op) {
  return op == Op::min || op == Op::max || op == Op::eq || op == Op::lt || op == Op::le || op == Op::select;
}

LaneFunction cast_function(const FloatOps& floats, DataType to, DataType from) {
  if (match::is_byte(from)) {
    if (to == DataType::f32) return each_lane<float, float, kFirstOperand>;
    const bool is_wide = to == DataType::i32 || to == DataType::i64 || to == DataType::index;
    return is_wide ? each_lane<int64_t, float, kFirstOperand> : nullptr;
  }
  if (to == DataType::f32 && from == DataType::boolean) return each_lane<float, int32_t, kFirstOperand>;
  if (from == DataType::boolean && (to == DataType::i32 || to == DataType::i64 || to == DataType::index))
    return each_lane<int64_t, int32_t, kFirstOperand>;
  if (is_signed_integer(from) || (is_unsigned_integer(from) && from != DataType::u64)) {
    if (to == DataType::f32) return each_lane<float, int64_t, kFirstOperand>;
    if (to == DataType::i32)
      return each_lane<int64_t, int64_t, [](auto a, auto /*b*/) { return int32_t(a); }>;
    if (to == DataType::i64 || to == DataType::index) return each_lane<int64_t, int64_t, kFirstOperand>;
  }
  if (from != DataType::f32) return nullptr;
  switch (to) {
    case DataType::boolean: return each_lane<int32_t, float, [](float a, float /*b*/) { return a != 0; }>;
    case DataType::i8:
    case DataType::u8: return floats.find_cast_to_byte(to == DataType::i8, false);
    case DataType::i32: return each_lane<int64_t, float, saturated<int32_t>>;
    case DataType::i64:
    case DataType::index: return each_lane<int64_t, float, saturated<int64_t>>;
    default: return nullptr;
  }
}

}  // namespace

ir::Scalar read_lane(DataType type, const void* lanes, int64_t i) {
  if (type == DataType::f32) return {.real = static_cast<const float*>(lanes)[i]};
  if (is_held_as_float(type)) return {.integer = static_cast<int64_t>(static_cast<const float*>(lanes)[i])};
  if (type == DataType::boolean) return {.integer = static_cast<const int32_t*>(lanes)[i]};
  return static_cast<const ir::Scalar*>(lanes)[i];
}

void write_lane(DataType type, void* lanes, int64_t i, ir::Scalar value) {
  if (is_held_as_float(type)) {
    static_cast<float*>(lanes)[i] =
        type == DataType::f32 ? static_cast<float>(value.real) : static_cast<float>(value.integer);
  } else if (type == DataType::boolean) {
    static_cast<int32_t*>(lanes)[i] = static_cast<int32_t>(value.integer);
  } else {
    static_cast<ir::Scalar*>(lanes)[i] = value;
  }
}

void repeat_lanes(const FloatOps& floats, DataType type, void* out, const void* values, int64_t rows,
                  int64_t columns) {
  if (lane_bytes(type) == sizeof(float)) {
    floats.repeat(static_cast<float*>(out), static_cast<const float*>(values), rows, columns);
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    std::fill_n(static_cast<int64_t*>(out) + row * columns, columns,
                static_cast<const int64_t*>(values)[row]);
  }
}

LaneFunction find_lane_function(const FloatOps& floats, Op op, DataType type, DataType argument_type,
                                Uniform uniform) {
  if (op == Op::cast) return cast_function(floats, type, argument_type);
  if (argument_type == DataType::f32) return floats.find(op, uniform);
  if (is_held_as_float(argument_type)) return only_compares(op) ? floats.find(op, uniform) : nullptr;
  if (argument_type == DataType::index && uniform == Uniform::second) {
    if (op == Op::div) return divide_by_uniform<Op::div>;
    if (op == Op::mod) return divide_by_uniform<Op::mod>;
  }
  return uniform == Uniform::neither ? floats.find_for_integers(op, argument_type) : nullptr;
}

}  // namespace nnpass::cpu
