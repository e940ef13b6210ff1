#include "apps/directml/operators/float64.h"

#include <algorithm>
#include <array>

#include "frontend/ops/functions.h"

namespace nnpass::directml {
namespace {

/// A binary format of IEEE 754.
struct FloatFormat {
  int fraction_bits;
  int exponent_bits;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  int64_t infinity() const { return ((int64_t{1} << exponent_bits) - 1) << fraction_bits; }
};

constexpr FloatFormat kBinary16 = {10, 5};
constexpr FloatFormat kBinary32 = {23, 8};
constexpr FloatFormat kBinary64 = {52, 11};

/// A number of any type as `digits` * 2^`exponent`, which are a uint64 and an int32.
struct Unpacked {
  Expr is_negative;
  Expr digits;
  Expr exponent;
  Expr is_infinite = ir::boolean(false);
  Expr is_nan = ir::boolean(false);
};

Expr as_uint64(const Expr& x) { return ir::cast(DataType::u64, x); }
Expr moved_up(const Expr& x, const Expr& by) {
  return ir::make(ir::Op::shift_left, {as_uint64(x), as_uint64(by)});
}
Expr moved_down(const Expr& x, const Expr& by) { return ir::make(ir::Op::shift_right, {x, as_uint64(by)}); }

Unpacked unpacked(const Expr& bits, const FloatFormat& format) {
  const int width = format.fraction_bits + format.exponent_bits;
  const Expr magnitude = bits & (format.infinity() | (format.infinity() - 1));
  const Expr biased = ir::max(ir::cast(DataType::i32, moved_down(magnitude, format.fraction_bits)), 1);
  return {ir::ne(moved_down(bits, width), 0), magnitude - moved_up(biased - 1, format.fraction_bits),
          biased - (format.bias() + format.fraction_bits), ir::eq(magnitude, format.infinity()),
          ir::gt(magnitude, format.infinity())};
}

/// With the top bit of the digits set, unless they are 0.
Unpacked normalized(Unpacked x) {
  for (int step = 32; step > 0; step /= 2) {
    const Expr has_room = ir::eq(moved_down(x.digits, 64 - step), 0);
    x.digits = ir::select(has_room, moved_up(x.digits, step), x.digits);
    x.exponent = ir::select(has_room, x.exponent - step, x.exponent);
  }
  return x;
}

Expr packed(const Unpacked& given, const FloatFormat& format) {
  const Unpacked x = normalized(given);
  const Expr biased = ir::min(x.exponent + (63 + format.bias()), 1 << format.exponent_bits);
  // One more digit is kept than fits, to round by.
  const Expr dropped = ir::max(1 - biased, 0) + (62 - format.fraction_bits);
  const Expr kept = moved_down(x.digits, dropped);
  const Expr rounds_up = ir::ne(moved_up(kept, dropped), x.digits) | ir::ne(kept & 2, 0);
  // The leading digit, and a carry from rounding, add to the exponent.
  Expr bits =
      moved_down(kept + as_uint64(rounds_up), 1) + moved_up(ir::max(biased - 1, 0), format.fraction_bits);
  bits = ir::select(ir::eq(x.digits, 0), 0, ir::min(bits, format.infinity()));
  bits = ir::select(x.is_infinite, format.infinity(), bits);
  bits = ir::select(x.is_nan, format.infinity() | int64_t{1} << (format.fraction_bits - 1), bits);
  return bits | moved_up(x.is_negative, format.fraction_bits + format.exponent_bits);
}

Expr truncated(const Unpacked& given, DataType type) {
  const Unpacked x = normalized(given);
  const Expr limit = ir::select(x.is_negative, -as_uint64(ops::lowest(type)), as_uint64(ops::highest(type)));
  const Expr size =
      ir::select(ir::lt(0, x.exponent), limit, ir::min(moved_down(x.digits, -x.exponent), limit));
  return ir::cast(type, ir::select(x.is_nan, 0, ir::select(x.is_negative, -size, size)));
}

}  // namespace

bool takes_float64(const Description& description) {
  // Each stands for its later versions too.
  constexpr std::array kNames = {"CAST",
                                 "DEPTH_TO_SPACE",
                                 "DIAGONAL_MATRIX",
                                 "ELEMENT_WISE_BIT_AND",
                                 "ELEMENT_WISE_BIT_NOT",
                                 "ELEMENT_WISE_BIT_OR",
                                 "ELEMENT_WISE_BIT_XOR",
                                 "ELEMENT_WISE_IDENTITY",
                                 "ELEMENT_WISE_IF",
                                 "FILL_VALUE_CONSTANT",
                                 "GATHER",
                                 "JOIN",
                                 "ONE_HOT",
                                 "PADDING",
                                 "REVERSE_SUBSEQUENCES",
                                 "SCATTER",
                                 "SLICE",
                                 "SPACE_TO_DEPTH",
                                 "SPLIT",
                                 "TILE"};
  return std::ranges::any_of(kNames, [&](const char* name) { return description.name.starts_with(name); });
}

Expr to_float64(const Expr& element) {
  if (is_float(element.type()))
    return packed(unpacked(as_uint64(bits_of(element, DataType::f32)), kBinary32), kBinary64);
  const Expr is_negative = is_signed_integer(element.type()) ? ir::lt(element, 0) : ir::boolean(false);
  const Expr bits = as_uint64(element);
  return packed({is_negative, ir::select(is_negative, -bits, bits), ir::number(DataType::i32, 0)}, kBinary64);
}

Expr from_float64(const Expr& bits, DataType type) {
  const Unpacked x = unpacked(bits, kBinary64);
  if (!is_float(type)) return truncated(x, type);
  return from_bits(ir::cast(DataType::u32, packed(x, type == DataType::f16 ? kBinary16 : kBinary32)), type);
}

}  // namespace nnpass::directml
