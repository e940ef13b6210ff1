// Operations on lanes of integers and bool. They are plain loops, which the compiler vectorises for each
// instruction set: Highway 1.0 lacks several of them for int64.
#if defined(NNPASS_SIMD_INTEGER_OPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NNPASS_SIMD_INTEGER_OPS_INL
#undef NNPASS_SIMD_INTEGER_OPS_INL
#else
#define NNPASS_SIMD_INTEGER_OPS_INL
#endif

#include <hwy/highway.h>

#include "kernels/cpu/simd/float_ops.h"

HWY_BEFORE_NAMESPACE();
namespace nnpass::cpu::HWY_NAMESPACE {

/// Arithmetic wraps to `Integer`.
template <ir::Op kOp, class Integer, class Lane>
HWY_INLINE Lane on_integers(Lane a, Lane b) {
  using ir::Op;
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  if constexpr (kOp == Op::add) return static_cast<Integer>(x + y);
  if constexpr (kOp == Op::sub) return static_cast<Integer>(x - y);
  if constexpr (kOp == Op::mul) return static_cast<Integer>(x * y);
  if constexpr (kOp == Op::neg) return static_cast<Integer>(0 - x);
  if constexpr (kOp == Op::min) return a < b ? a : b;
  if constexpr (kOp == Op::max) return a < b ? b : a;
  if constexpr (kOp == Op::eq) return a == b ? 1 : 0;
  if constexpr (kOp == Op::lt) return a < b ? 1 : 0;
  if constexpr (kOp == Op::le) return a <= b ? 1 : 0;
  if constexpr (kOp == Op::bit_and) return a & b;
  if constexpr (kOp == Op::bit_or) return a | b;
  if constexpr (kOp == Op::bit_xor) return a ^ b;
  if constexpr (kOp == Op::bit_not) return a ^ 1;  // Of bool alone.
}

template <ir::Op kOp, class Out = int64_t, class In = int64_t, class Integer = In>
void integer_lanes(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<Out*>(out)[i] = static_cast<Out>(
        on_integers<kOp, Integer>(static_cast<const In*>(a)[i], static_cast<const In*>(b)[i]));
  }
}

template <class Lane>
void select_lanes(void* out, const void* condition, const void* a, const void* b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const Lane mask = -static_cast<Lane>(static_cast<const int32_t*>(condition)[i] != 0);
    static_cast<Lane*>(out)[i] =
        (static_cast<const Lane*>(a)[i] & mask) | (static_cast<const Lane*>(b)[i] & ~mask);
  }
}

template <ir::Op kOp>
LaneFunction wrapping_lanes(DataType type) {
  if (type == DataType::i32) return integer_lanes<kOp, int64_t, int64_t, int32_t>;
  if (type == DataType::u32) return integer_lanes<kOp, int64_t, int64_t, uint32_t>;
  return byte_size(type) == 8 ? integer_lanes<kOp> : nullptr;
}

inline LaneFunction find_for_bool(ir::Op op) {
  using ir::Op;
  switch (op) {
    case Op::select: return select_lanes<int32_t>;
    case Op::bit_and: return integer_lanes<Op::bit_and, int32_t, int32_t>;
    case Op::bit_or: return integer_lanes<Op::bit_or, int32_t, int32_t>;
    case Op::bit_xor: return integer_lanes<Op::bit_xor, int32_t, int32_t>;
    case Op::bit_not: return integer_lanes<Op::bit_not, int32_t, int32_t>;
    default: return nullptr;
  }
}

inline LaneFunction find_for_integers(ir::Op op, DataType type) {
  using ir::Op;
  if (type == DataType::boolean) return find_for_bool(op);
  if (op == Op::select) return select_lanes<int64_t>;
  if (type == DataType::f64 || type == DataType::u64) return nullptr;
  switch (op) {
    case Op::add: return wrapping_lanes<Op::add>(type);
    case Op::sub: return wrapping_lanes<Op::sub>(type);
    case Op::mul: return wrapping_lanes<Op::mul>(type);
    case Op::neg: return wrapping_lanes<Op::neg>(type);
    case Op::min: return integer_lanes<Op::min>;
    case Op::max: return integer_lanes<Op::max>;
    case Op::bit_and: return integer_lanes<Op::bit_and>;
    case Op::bit_or: return integer_lanes<Op::bit_or>;
    case Op::bit_xor: return integer_lanes<Op::bit_xor>;
    case Op::eq: return integer_lanes<Op::eq, int32_t>;
    case Op::lt: return integer_lanes<Op::lt, int32_t>;
    case Op::le: return integer_lanes<Op::le, int32_t>;
    default: return nullptr;
  }
}

}  // namespace nnpass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
