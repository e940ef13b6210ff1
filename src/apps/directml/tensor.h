// A DML_BUFFER_TENSOR_DESC: one way of seeing a buffer. Whoever reads it may see it otherwise than its
// writer.
#pragma once

#include <optional>

#include "apps/directml/interface.h"
#include "frontend/ops/element_types.h"
#include "frontend/ops/views.h"

namespace nnpass::directml {

using ops::Expr;
using ops::Index;
using ops::Integers;
using ops::Operand;
using ops::Shape;

struct Tensor {
  DataType type = DataType::f32;
  bool four_bit = false;  ///< Two to a byte. They are computed with as int8 or uint8.
  Integers sizes;
  Integers strides;  ///< Never empty, and 0 where the size is 1.
  bool is_owned = false;
  int64_t total_bytes = 0;  ///< As it was declared.
  bool is_float64 = false;  ///< Then `type` is uint64: see operators/float64.h.

  /// Dense, with the axes in that order from the outermost, or else in their own.
  static Tensor dense(DataType type, const Integers& sizes, Integers order = {});

  Shape shape() const { return ir::to_shape(sizes); }
  int bits() const { return four_bit ? 4 : 8 * byte_size(type); }
  /// From the first element to the end of the last.
  int64_t span() const;
  int64_t bytes() const;
  bool is_row_major() const { return strides == dense(type, sizes).strides; }
  bool is_same_view(const Tensor& other) const;
};

/// Empty for a number that names no type. FLOAT64 gives uint64.
std::optional<ops::ElementType> element_type(uint32_t dml_type);
/// Throws an Error that names the field, if it is not valid.
Tensor read_tensor(const DML_TENSOR_DESC& desc);

/// What a reader sees, if a writer put `x` in the buffer. Gaps read as zeros.
Operand seen_as(const Operand& x, const Tensor& writer, const Tensor& reader);
/// The tensor's buffer as bytes.
Tensor bytes_of(const Tensor& tensor);

/// Between an element and the unsigned integer of its width.
Expr bits_of(const Expr& element, DataType type);
Expr from_bits(const Expr& bits, DataType type);

}  // namespace nnpass::directml
