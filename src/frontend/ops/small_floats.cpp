#include "frontend/ops/small_floats.h"

#include <cmath>

#include "frontend/ops/functions.h"

namespace nnpass::ops {
namespace {

struct FloatFormat {
  int sign;  ///< As a bit.
  int mantissa_bits;
  int bias;
  /// The codes of the largest finite value and of NaN. If NaN's is the sign, there is no negative zero.
  int largest;
  int nan;
  bool has_infinity = false;
};

FloatFormat format_of(SmallFloat format) {
  switch (format) {
    case SmallFloat::e4m3fn: return {0x80, 3, 7, 0x7e, 0x7f};
    case SmallFloat::e4m3fnuz: return {0x80, 3, 8, 0x7f, 0x80};
    case SmallFloat::e5m2: return {0x80, 2, 15, 0x7b, 0x7e, true};
    case SmallFloat::e5m2fnuz: return {0x80, 2, 16, 0x7f, 0x80};
    // It has no NaN, which becomes its largest value.
    default: return {0x8, 1, 1, 0x7, 0x7};
  }
}

constexpr int kFloatMantissaBits = 23;
constexpr int kFloatBias = 127;

}  // namespace

Operand decoded(const Operand& x, SmallFloat format) {
  if (format == SmallFloat::none) return x;
  const FloatFormat f = format_of(format);
  const Expr bits = ir::cast(DataType::i32, x.element);
  const Expr code = bits & (f.sign - 1);
  const Expr normal = ir::bitcast(DataType::f32, (code + ((kFloatBias - f.bias) << f.mantissa_bits)) *
                                                     (1 << (kFloatMantissaBits - f.mantissa_bits)));
  const Expr subnormal =
      ir::cast(DataType::f32, code) * like(normal, std::ldexp(1, 1 - f.bias - f.mantissa_bits));
  Expr size = ir::select(ir::lt(code, 1 << f.mantissa_bits), subnormal, normal);
  if (f.nan == f.sign) size = ir::select(ir::eq(bits, f.nan), like(size, NAN), size);
  if (f.largest < f.sign - 1) size = ir::select(ir::lt(f.largest, code), like(size, NAN), size);
  if (f.has_infinity) size = ir::select(ir::eq(code, f.largest + 1), like(size, INFINITY), size);
  return {DataType::f32, x.shape, ir::select(ir::eq(bits & f.sign, 0), size, -size)};
}

Expr encoded(const Expr& x, SmallFloat format, bool saturates) {
  constexpr int kInfinity = 0x7f800000;
  const FloatFormat f = format_of(format);
  const int dropped = kFloatMantissaBits - f.mantissa_bits;
  const auto shortened = [&](const Expr& bits) { return ir::make(Op::shift_right, {bits, dropped}); };
  const Expr bits = ir::bitcast(DataType::i32, x);
  const Expr size = ir::min(bits & INT32_MAX, kInfinity);
  // A carry out of the mantissa goes into the exponent, as it should.
  const Expr normal = shortened(size + ((1 << (dropped - 1)) - 1) + (shortened(size) & 1)) -
                      ((kFloatBias - f.bias) << f.mantissa_bits);
  const Expr subnormal =
      ir::cast(DataType::i32, round_even(abs(x) * like(x, std::ldexp(1, f.bias - 1 + f.mantissa_bits))));
  Expr code = ir::select(ir::lt(size, (kFloatBias + 1 - f.bias) << kFloatMantissaBits), subnormal, normal);
  code = ir::select(ir::le(code, f.largest), code,
                    saturates        ? f.largest
                    : f.has_infinity ? f.largest + 1
                                     : f.nan);
  code = ir::select(ir::lt(kInfinity, bits & INT32_MAX), f.nan, code);
  const Expr has_sign = ir::lt(bits, 0) & (ir::boolean(f.nan != f.sign) | ir::ne(code, 0));
  return ir::cast(DataType::u8, ir::select(has_sign, code | f.sign, code));
}

}  // namespace nnpass::ops
