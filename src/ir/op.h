// The operations of an expression, and the one definition of what each computes.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/data_type.h"

namespace nnpass::ir {

/// Every operation is total: no argument makes it trap.
enum class Op : uint8_t {
  constant,
  variable,
  load,  ///< (condition, index...). Zero, with no memory touched, where the condition is false.
  fold,  ///< (counter, accumulator, initial, step): `step` for each value of `counter`, in order.

  select,      ///< (condition, if true, if false). Both sides are evaluated.
  cast,        ///< Float to integer truncates and saturates, and NaN gives 0. Integers wrap.
  bitcast,     ///< Between types of one size.
  round_f16,   ///< The nearest float16, as a float32.
  round_bf16,  ///< The nearest bfloat16, as a float32.

  add,
  sub,
  mul,
  div,  ///< `index` floors, other integers truncate. An integer divisor of 0 gives 0.
  mod,  ///< What `div` leaves; fmod for floats. An integer divisor of 0 gives 0.
  min,  ///< NaN if either is.
  max,  ///< NaN if either is.
  pow,  ///< Floats only, as in C.

  eq,
  lt,
  le,

  bit_and,  ///< The bit operations are the logical ones on bool.
  bit_or,
  bit_xor,
  bit_not,
  shift_left,   ///< By the type's width or more (the count read as unsigned): 0.
  shift_right,  ///< Arithmetic on signed types. By the type's width or more: 0 or -1.

  neg,
  abs,
  // Floats only.
  floor,
  ceil,
  round_even,
  sqrt,
  exp,
  log,
  tanh,
  erf,
  sin,
  cos,
  atan,

  // float32 only. Kernels put these in where the error cannot show; see codegen/approximations.h.
  quick_div,   ///< Within a few units in the last place.
  quick_exp2,  ///< Likewise, and a subnormal result may be 0.
};

std::string_view to_string(Op op);

/// One value of a type that is known from elsewhere. Floats are in `real`. Integers and bool are in
/// `integer`, extended by their own sign; a uint64 keeps its bits.
union Scalar {
  int64_t integer;
  double real;
};

/// The result of type `type`, from arguments of type `argument_type` (`select` aside).
Scalar apply(Op op, DataType type, DataType argument_type, std::span<const Scalar> arguments);

/// Element `position` of an array of `type`, as its compute type.
Scalar read_element(DataType type, const void* data, int64_t position);
void write_element(DataType type, void* data, int64_t position, Scalar value);

}  // namespace nnpass::ir
