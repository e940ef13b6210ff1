// What the CPU's kernels for routines share. They all work on row-major tensors.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <limits>
#include <type_traits>

#include "base/error.h"
#include "plan/kernel.h"

namespace nnpass::cpu {

/// Work on independent rows, of which each piece gets a range.
struct RowWork {
  struct Range {
    int64_t piece;
    int64_t begin;
    int64_t end;
  };

  ir::Expr rows;
  /// From `pieces_for`.
  int64_t most_pieces = 1;
  std::function<void(const plan::HostTask::Call&, const Range&)> run;
  int64_t thread_bytes = 0;
};

/// How many threads it pays to wake for that many rows, and that many elements in all.
int64_t pieces_for(const Target& target, const ir::Expr& rows, const ir::Expr& elements);
void add_row_work(plan::Builder& builder, const plan::Signature& signature, RowWork work);

/// The product of the extents from `first` to `end` - 1.
ir::Expr extents_between(const ir::Shape& shape, size_t first, size_t end = SIZE_MAX);

template <class T>
T* buffer_of(const plan::HostTask::Call& call, int buffer) {
  return reinterpret_cast<T*>(call.buffers[buffer]);
}

/// Calls `visitor` with a zero of a type of 32 or 64 bits.
template <class Visitor>
auto with_wide_type(DataType type, const Visitor& visitor) {
  switch (type) {
    case DataType::f32: return visitor(float{});
    case DataType::f64: return visitor(double{});
    case DataType::i32: return visitor(int32_t{});
    case DataType::i64: return visitor(int64_t{});
    case DataType::u32: return visitor(uint32_t{});
    default: NNPASS_ASSERT(type == DataType::u64); return visitor(uint64_t{});
  }
}

/// ir::Op's add, mul, min or max.
template <ir::Op kOp, class T>
T combine_two(T a, T b) {
  if constexpr (kOp == ir::Op::min || kOp == ir::Op::max) {
    // NOLINTNEXTLINE(misc-redundant-expression): it tests for NaN.
    return a != a || (kOp == ir::Op::min ? a < b : a > b) ? a : b;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
    return static_cast<T>(combine_two<kOp, std::make_unsigned_t<T>>(a, b));
  } else {
    return kOp == ir::Op::add ? a + b : a * b;
  }
}

/// `out[i] = element(i)`, in blocks that the compiler vectorises without having to rule out aliasing.
template <class T, class Element>
void fill_in_vectors(T* out, int64_t count, const Element& element) {
  constexpr int64_t kVector = 4;
  int64_t i = 0;
  for (; i + kVector <= count; i += kVector) {
    std::array<T, kVector> block = {};
    for (int64_t j = 0; j < kVector; ++j) block[j] = element(i + j);
    std::memcpy(out + i, block.data(), sizeof(block));
  }
  for (; i < count; ++i) out[i] = element(i);
}

/// An unsigned number that sorts as `x` does in ir::Sort.
template <class T>
auto sort_key(T x) {
  using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Key kSign = Key{1} << (8 * sizeof(T) - 1);
  const Key bits = std::bit_cast<Key>(x);
  if constexpr (std::is_floating_point_v<T>) {
    const Key magnitude = bits & ~kSign;
    const Key negative = Key{0} - (bits >> (8 * sizeof(T) - 1));
    const Key nan =
        Key{0} - static_cast<Key>(magnitude > std::bit_cast<Key>(std::numeric_limits<T>::infinity()));
    return static_cast<Key>((kSign + ((magnitude ^ negative) - negative)) | nan);
  } else {
    return static_cast<Key>(std::is_signed_v<T> ? bits ^ kSign : bits);
  }
}

}  // namespace nnpass::cpu
