#include "codegen/legalize/values.h"

#include <bit>
#include <cmath>

#include "base/error.h"
#include "codegen/legalize/math.h"
#include "ir/rewrite.h"
#include "match/quantized_values.h"

namespace nnpass::codegen {
namespace {

using ir::Expr;
using ir::Op;

bool is_integer(DataType type) { return !is_float(type) && type != DataType::boolean; }

/// The value in as many words as `like` has, sign- or zero-extended from that type's width.
Words fitted(const Words& value, const Expr& like, bool was_signed) {
  if (!is_integer(like.type())) return value;
  if (needs_two_words(like)) return widened(value, was_signed);
  const int spare = 32 - 8 * byte_size(like.type());
  if (spare <= 0) return {value.low};
  if (is_signed_integer(like.type()))
    return {shift_word_right(shift_word_left(value.low, spare), spare, true)};
  return {value.low & word(UINT32_MAX >> spare)};
}

Words legalized_constant(const Expr& expr) {
  if (!is_integer(expr.type())) return {expr};
  const auto bits = static_cast<uint64_t>(expr.scalar().integer);
  return {word(static_cast<uint32_t>(bits)), word(static_cast<uint32_t>(bits >> 32))};
}

Expr wide_to_float(DataType type, const Expr& value) {
  const Expr is_negative = is_signed_integer(value.type()) ? lt(value, 0) : ir::boolean(false);
  const Expr bits = cast(DataType::u64, value);
  const Expr size = select(is_negative, -bits, bits);
  const Expr high = cast(DataType::u32, make(Op::shift_right, {size, 32}));
  Expr result;
  if (type == DataType::f64) {
    result = cast(type, high) * ir::number(type, 0x1p32) + cast(type, cast(DataType::u32, size));
  } else {
    // Keeps at least 27 bits, and one for whether any were dropped, so that it is rounded only once.
    Expr dropped = word(0);
    for (int bit = 0; bit < 32; bit += 6)
      dropped = select(le(word(1U << bit), high), std::min(bit + 6, 32), dropped);
    const Expr kept = make(Op::shift_right, {size, cast(DataType::u64, dropped)});
    const Expr is_inexact = ne(make(Op::shift_left, {kept, cast(DataType::u64, dropped)}), size);
    result = cast(type, cast(DataType::u32, kept) | cast(DataType::u32, is_inexact)) *
             bitcast(type, shift_word_left(dropped + 127, 23));
  }
  return select(is_negative, -result, result);
}

/// `converted` is right wherever `x` is in the type's range.
Words saturated(DataType type, const Expr& x, const Words& converted) {
  const Expr largest = ir::number(type, INFINITY);
  const Expr smallest = ir::number(type, -INFINITY);
  const double limit = std::ldexp(1.0, 8 * byte_size(type) - (is_signed_integer(type) ? 1 : 0));
  const auto like_converted = [&](const Expr& value) {
    return converted.is_wide() ? legalized_constant(value) : Words{legalized_constant(value).low};
  };
  const Expr is_low = le(x, ir::number(x.type(), is_signed_integer(type) ? -limit : 0));
  const Words bounded = select(is_low, like_converted(smallest), converted);
  return select(eq(x, x), select(le(ir::number(x.type(), limit), x), like_converted(largest), bounded),
                like_converted(0));
}

Words float_to_integer(DataType type, const Expr& x) {
  if (byte_size(type) < 8) {
    return saturated(type, x,
                     {bitcast(DataType::u32, cast(type == DataType::u32 ? type : DataType::i32, x))});
  }
  const Expr size = make(Op::abs, {x});
  const Expr high = make(Op::floor, {size * ir::number(x.type(), 0x1p-32)});
  const Words bits = {cast(DataType::u32, size - high * ir::number(x.type(), 0x1p32)),
                      cast(DataType::u32, high)};
  return saturated(type, x, select(lt(x, 0), subtract({word(0), word(0)}, bits), bits));
}

/// The nearest byte to `x`, in the low bits. GPUs round and convert at a fraction of the rate at which they
/// add.
Expr nearest_byte(DataType type, const Expr& x, bool can_keep_nans) {
  const ir::Interval range = match::range_of_byte(type);
  const Expr low = ir::number(DataType::f32, static_cast<double>(range.min));
  const Expr high = ir::number(DataType::f32, static_cast<double>(range.max));
  Expr bounded = select(lt(low, x), select(lt(x, high), x, high), low);
  if (is_signed_integer(type) || !can_keep_nans) bounded = select(eq(x, x), bounded, 0);
  return bitcast(DataType::u32, bounded + ir::number(DataType::f32, 0x1.8p23));
}

Words zero_like(const Words& a) { return {word(0), a.is_wide() ? word(0) : Expr()}; }

Words negated_if(const Expr& condition, const Words& a) {
  return select(condition, subtract(zero_like(a), a), a);
}

Words bitwise(Op op, const Words& a, const Words& b) {
  return {make(op, {a.low, b.low}), a.is_wide() ? make(op, {a.high, b.high}) : Expr()};
}

Expr is_negative(const Expr& expr, const Words& value) {
  const bool cannot_be = !is_signed_integer(expr.type()) || expr.bounds().min >= 0;
  return cannot_be ? ir::boolean(false) : lt(as_signed(value.is_wide() ? value.high : value.low), 0);
}

Words division(Writer& writer, const Expr& expr, const Words& a, const Words& b) {
  const bool is_quotient = expr.op() == Op::div;
  const bool floors = expr.type() == DataType::index;
  const Words zero = zero_like(a);
  const Words one = {word(1), zero.high};
  if (const auto n = expr.arg(1).as_int();
      floors && n > 0 && std::has_single_bit(static_cast<uint64_t>(*n))) {
    const Expr bits = word(std::countr_zero(static_cast<uint64_t>(*n)));
    return is_quotient ? shift_right(a, bits, expr.arg(0).bounds().min < 0)
                       : bitwise(Op::bit_and, a, subtract(b, one));
  }
  const Expr a_negative = is_negative(expr.arg(0), a);
  const Expr b_negative = is_negative(expr.arg(1), b);
  const Expr by_zero = expr.arg(1).bounds().min > 0 ? ir::boolean(false) : equal(b, zero);
  const auto of_sizes = [&](Op op) {
    return divide(writer, op, negated_if(a_negative, a), select(by_zero, one, negated_if(b_negative, b)));
  };
  const Expr signs_differ = a_negative ^ b_negative;
  Words result = negated_if(is_quotient ? signs_differ : a_negative, of_sizes(expr.op()));
  if (floors && !signs_differ.is(0)) {
    const Expr went_up = signs_differ & ~equal(of_sizes(Op::mod), zero);
    result = select(went_up, is_quotient ? subtract(result, one) : add(result, b), result);
  }
  return select(by_zero, zero, result);
}

Words shifted(const Expr& expr, const Words& a, const Words& count) {
  const uint32_t width = 8 * byte_size(expr.type());
  const Expr stays_in = less(count, {word(width), zero_like(a).high}, false);
  const Expr bits = select(stays_in, count.low, word(width - 1));
  if (expr.op() == Op::shift_right && is_signed_integer(expr.type())) return shift_right(a, bits, true);
  return select(stays_in, expr.op() == Op::shift_left ? shift_left(a, bits) : shift_right(a, bits, false),
                zero_like(a));
}

/// The steps of a fold, less the last ones if those change nothing. See ir::fold.
Expr steps_needed(const Expr& fold) {
  const Expr& counter = fold.arg(0);
  const Expr& step = fold.arg(3);
  if (step.op() != Op::select || step.arg(2) != fold.arg(1)) return counter.arg(0);
  const Expr& condition = step.arg(0);
  if (condition.op() != Op::lt || condition.arg(0) != cast(DataType::i32, counter)) return counter.arg(0);
  bool varies = false;
  ir::visit(condition.arg(1),
            [&](const Expr& part) { varies = varies || part == counter || part == fold.arg(1); });
  return varies ? counter.arg(0) : min(condition.arg(1), cast(DataType::i32, counter.arg(0)));
}

}  // namespace

bool needs_two_words(const Expr& expr) {
  if (expr.type() == DataType::index) return !expr.bounds().within(-INT32_MAX, INT32_MAX);
  return expr.type() == DataType::i64 || expr.type() == DataType::u64;
}

Words ValueLegalizer::operator()(const Expr& expr) {
  if (expr.op() == Op::constant) return fitted(legalized_constant(expr), expr, true);
  if (const Words* known = known_.find(expr)) return *known;
  Words value = fitted(compute(expr), expr, is_signed_integer(expr.type()));
  known_.add(expr, value);
  return value;
}

void ValueLegalizer::bind(const Expr& variable, const Words& value) {
  known_.bind(variable, variable.type() == DataType::index ? fitted(value, variable, true) : value);
}

Expr ValueLegalizer::stand_in(DataType type, const Words& value, ir::Interval bounds) {
  if (!is_integer(type) && value.low.op() == Op::constant) return value.low;
  Expr variable = ir::local(stand_ins_++, type, bounds);
  bind(variable, value);
  return variable;
}

void ValueLegalizer::in_block(const Writer::Body& body) {
  known_.enter_block();
  body();
  known_.leave_block();
}

Expr ValueLegalizer::pack_f16(const Expr& first, const Expr& second) {
  if (target_.has_float16) return w_.call(Call::Callee::pack_f16, {first, second});
  return f16_bits(first) | shift_word_left(f16_bits(second), 16);
}

Words ValueLegalizer::compute(const Expr& expr) {
  if (expr.op() == Op::variable) {
    NNPASS_ASSERT(expr.is_variable(ir::Variable::size));
    return {cast(DataType::u32, expr)};
  }
  if (expr.op() == Op::load) return load_(expr);
  if (expr.op() == Op::fold) return fold(expr);
  if (const auto x = match::as_rounded_to_byte(expr))
    return {nearest_byte(expr.type(), (*this)(*x).low, target_.can_keep_nans)};

  const Words a = (*this)(expr.arg(0));
  if (expr.op() == Op::select) {
    const Words chosen = fitted((*this)(expr.arg(1)), expr, true);
    return select(a.low, chosen, fitted((*this)(expr.arg(2)), expr, true));
  }
  if (expr.op() == Op::cast) return convert(expr, a);
  if (expr.op() == Op::bitcast) return reinterpret(expr, a);
  const Words b = (*this)(expr.args().back());
  const DataType type = expr.arg(0).type();
  if (is_float(type)) return on_floats(expr, a, b);
  if (type != DataType::boolean) return on_integers(expr, a, b);

  if (expr.op() == Op::bit_not) return {~a.low};
  if (expr.op() == Op::bit_and || expr.op() == Op::bit_or || expr.op() == Op::bit_xor)
    return bitwise(expr.op(), a, b);
  std::vector<Expr> bytes;
  for (const Expr& arg : expr.args()) bytes.push_back(cast(DataType::u8, arg));
  return (*this)(ne(cast(DataType::u8, make(expr.op(), bytes)) & 1, 0));
}

Words ValueLegalizer::fold(const Expr& expr) {
  const Words initial = fitted((*this)(expr.arg(2)), expr, true);
  const Variable low = w_.variable(initial.low);
  const Variable high = initial.is_wide() ? w_.variable(initial.high) : Variable();
  const auto get = [&] { return Words{w_.get(low), initial.is_wide() ? w_.get(high) : Expr()}; };
  w_.loop(as_signed((*this)(steps_needed(expr)).low), [&](const Expr& counter) {
    in_block([&] {
      bind(expr.arg(0), {cast(DataType::u32, counter)});
      bind(expr.arg(1), get());
      const Words next = fitted((*this)(expr.arg(3)), expr, true);
      w_.set(low, next.low);
      if (next.is_wide()) w_.set(high, next.high);
    });
  });
  return get();
}

Words ValueLegalizer::convert(const Expr& expr, const Words& value) {
  const DataType from = expr.arg(0).type();
  const DataType to = expr.type();
  if (to == DataType::boolean) return {is_float(from) ? ne(value.low, 0) : ~equal(value, zero_like(value))};
  if (from == DataType::boolean) return {select(value.low, is_float(to) ? ir::number(to, 1) : word(1), 0)};
  if (is_float(from)) return is_float(to) ? Words{cast(to, value.low)} : float_to_integer(to, value.low);
  if (is_integer(to)) return widened(value, is_signed_integer(from));
  if (value.is_wide()) return (*this)(wide_to_float(to, expr.arg(0)));
  return {cast(to, is_signed_integer(from) ? as_signed(value.low) : value.low)};
}

Words ValueLegalizer::reinterpret(const Expr& expr, const Words& value) {
  const DataType from = expr.arg(0).type();
  if (expr.type() == DataType::f64) {
    const Words bits = widened(value, true);
    return {w_.call(Call::Callee::pack_f64, {bits.low, bits.high})};
  }
  if (from == DataType::f64)
    return {w_.call(Call::Callee::low_word, {value.low}), w_.call(Call::Callee::high_word, {value.low})};
  if (expr.type() == DataType::f32) return {bitcast(DataType::f32, value.low)};
  return from == DataType::f32 ? Words{bitcast(DataType::u32, value.low)} : convert(expr, value);
}

Words ValueLegalizer::on_floats(const Expr& expr, const Words& a, const Words& b) {
  const Op op = expr.op();
  if (op == Op::round_f16) {
    if (!target_.has_float16) return {w_.call(Call::Callee::low_f16, {f16_bits(a.low)})};
    // NVIDIA's compiler drops a plain conversion there and back. The two halves differ only in their sign.
    const Expr both = pack_f16(a.low, -a.low);
    return {w_.call(Call::Callee::low_f16, {both & (shift_word_right(both, 16) | 0x8000)})};
  }
  if (op == Op::quick_div) return {make(op, {a.low, b.low})};
  if (op == Op::quick_exp2) return {make(op, {a.low})};
  const DataType type = expr.arg(0).type();
  // A CPU's division is exact already.
  if (op == Op::div && type == DataType::f32 && target_.architecture != "software")
    return {corrected_quotient(a.low, b.low)};
  if (op >= Op::mod || op == Op::round_bf16) {
    // Placeholders keep a loop in the expansion from capturing the variables of an enclosing loop.
    const Expr x = stand_in(type, a);
    if (const auto expansion = expanded_math(op, x, stand_in(type, b))) {
      // A driver that need not keep NaNs turns a comparison with a constant into its own minimum or maximum.
      const bool may_lose_nan = !target_.can_keep_nans && (op == Op::min || op == Op::max) && b.low.as_real();
      return (*this)(may_lose_nan ? select(eq(x, x), *expansion, x) : *expansion);
    }
  }
  return {expr.args().size() == 1 ? make(op, {a.low}) : make(op, {a.low, b.low})};
}

Words ValueLegalizer::on_integers(const Expr& expr, Words a, Words b) {
  const bool is_signed = is_signed_integer(expr.arg(0).type());
  if (a.is_wide() || b.is_wide() || needs_two_words(expr)) {
    a = widened(a, is_signed);
    b = widened(b, is_signed);
  }
  switch (expr.op()) {
    case Op::add: return add(a, b);
    case Op::sub: return subtract(a, b);
    case Op::mul: return multiply(a, b);
    case Op::div:
    case Op::mod: return division(w_, expr, a, b);
    case Op::min: return select(less(a, b, is_signed), a, b);
    case Op::max: return select(less(a, b, is_signed), b, a);
    case Op::eq: return {equal(a, b)};
    case Op::lt: return {less(a, b, is_signed)};
    case Op::le: return {~less(b, a, is_signed)};
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor: return bitwise(expr.op(), a, b);
    case Op::bit_not: return {~a.low, a.is_wide() ? ~a.high : Expr()};
    case Op::shift_left:
    case Op::shift_right: return shifted(expr, a, b);
    case Op::neg: return subtract(zero_like(a), a);
    case Op::abs: return negated_if(is_negative(expr.arg(0), a), a);
    default: fail(Fault::internal, "a bug in nnpass: {} is not defined on integers", to_string(expr.op()));
  }
}

}  // namespace nnpass::codegen
