#include "apps/directml/tensor.h"

#include <algorithm>
#include <bit>

#include "base/integers.h"
#include "frontend/ops/functions.h"

namespace nnpass::directml {
namespace {

using ir::Op;

DataType unsigned_type(int bits) {
  return bits <= 8 ? DataType::u8 : bits == 16 ? DataType::u16 : bits == 32 ? DataType::u32 : DataType::u64;
}

Expr shifted(Op op, const Expr& x, const Expr& by) { return ir::make(op, {x, ir::cast(x.type(), by)}); }

// Expressions hold a float16 as a float32, so its bits take arithmetic.
constexpr int kExponentDifference = (127 - 15) << 10;

Expr bits_of_half(const Expr& x) {
  const Expr bits = ir::bitcast(DataType::u32, ir::cast(DataType::f16, x));
  const Expr magnitude = shifted(Op::shift_right, bits & 0x7fffffff, 13);
  const Expr tiny = ir::cast(DataType::u32, ops::abs(x) * ops::like(x, 0x1p24));
  const Expr rest = ir::select(
      ir::le(255 << 10, magnitude), magnitude & 0x7fff,
      ir::select(ir::lt(magnitude, kExponentDifference + 1024), tiny, magnitude - kExponentDifference));
  return ir::cast(DataType::u16, (shifted(Op::shift_right, bits, 16) & 0x8000) | rest);
}

Expr half_from_bits(const Expr& half) {
  const Expr bits = ir::cast(DataType::u32, half);
  const Expr magnitude = bits & 0x7fff;
  const Expr tiny = ir::cast(DataType::f32, magnitude) * ir::number(DataType::f32, 0x1p-24);
  const Expr raised = magnitude + kExponentDifference;
  const Expr large = shifted(Op::shift_left,
                             ir::select(ir::lt(magnitude, 0x7c00), raised, raised + kExponentDifference), 13);
  return ir::bitcast(DataType::f32,
                     shifted(Op::shift_left, bits & 0x8000, 16) |
                         ir::select(ir::lt(magnitude, 1024), ir::bitcast(DataType::u32, tiny), large));
}

/// The buffer as a vector of the writer's elements.
Operand in_memory(const Operand& x, const Tensor& writer) {
  Integers outer_first = ops::integers_between(0, ops::rank_of(x));
  std::ranges::stable_sort(outer_first, std::greater(), [&](int64_t axis) { return writer.strides[axis]; });
  return ops::tabulate(x.type, {writer.span()}, [&](const Index& at) {
    Index index(x.shape.size(), 0);
    Expr rest = at[0];
    for (const int64_t axis : outer_first) {
      if (writer.strides[axis] == 0) continue;
      index[axis] = rest / writer.strides[axis];
      rest = rest % writer.strides[axis];
    }
    return ir::guarded(ir::inside(index, x.shape) & ir::eq(rest, 0), x.at(index));
  });
}

Expr element_or_zero(const Operand& memory, const Expr& position) {
  return ir::guarded(ir::inside(position, memory.shape[0]), memory.at({position}));
}

/// The reader's element at a position, from a vector of the writer's.
Expr retyped(const Operand& memory, const Tensor& writer, const Tensor& reader, const Expr& position) {
  if (writer.type == reader.type && writer.four_bit == reader.four_bit)
    return element_or_zero(memory, position);
  const auto written = [&](const Expr& i) {
    const Expr bits = bits_of(element_or_zero(memory, i), writer.type);
    return writer.four_bit ? bits & 15 : bits;
  };
  const DataType type = unsigned_type(reader.bits());
  Expr bits = ir::number(type, 0);
  if (reader.bits() < writer.bits()) {
    const int parts = writer.bits() / reader.bits();
    bits =
        ir::cast(type, shifted(Op::shift_right, written(position / parts), position % parts * reader.bits()));
  }
  for (int i = 0, parts = reader.bits() / writer.bits(); i < parts; ++i)
    bits = bits | shifted(Op::shift_left, ir::cast(type, written(position * parts + i)), i * writer.bits());
  if (!reader.four_bit) return from_bits(bits, reader.type);
  return reader.type == DataType::u8 ? bits & 15 : ir::cast(DataType::i8, (bits & 15) ^ 8) - 8;
}

}  // namespace

Tensor Tensor::dense(DataType type, const Integers& sizes, Integers order) {
  if (order.empty()) order = ops::integers_between(0, std::ssize(sizes));
  Tensor tensor = {type, false, sizes, Integers(sizes.size())};
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (sizes[*axis] > 1) tensor.strides[*axis] = stride;
    stride = saturating_mul(stride, sizes[*axis]);
  }
  tensor.total_bytes = tensor.bytes();
  return tensor;
}

int64_t Tensor::span() const {
  int64_t span = 1;
  for (size_t i = 0; i < sizes.size(); ++i)
    span = saturating_add(span, saturating_mul(sizes[i] - 1, strides[i]));
  return span;
}

int64_t Tensor::bytes() const {
  return four_bit ? (span() - 1) / 2 + 1 : saturating_mul(span(), byte_size(type));
}

bool Tensor::is_same_view(const Tensor& other) const {
  return type == other.type && four_bit == other.four_bit && sizes == other.sizes && strides == other.strides;
}

std::optional<ops::ElementType> element_type(uint32_t dml_type) {
  using enum DataType;
  constexpr std::array kInOrder = {f32, f16, u32, u16, u8, i32, i16, i8, u64, u64, i64, u8, i8};
  if (dml_type < DML_TENSOR_DATA_TYPE_FLOAT32 || dml_type > DML_TENSOR_DATA_TYPE_INT4) return std::nullopt;
  return ops::ElementType{kInOrder.at(dml_type - 1), dml_type >= DML_TENSOR_DATA_TYPE_UINT4};
}

Tensor read_tensor(const DML_TENSOR_DESC& desc) {
  require(number_in(desc.Type) == DML_TENSOR_TYPE_BUFFER, "Type must be DML_TENSOR_TYPE_BUFFER");
  const auto& buffer = content_of<DML_BUFFER_TENSOR_DESC>(desc);
  const auto type = element_type(number_in(buffer.DataType));
  if (!type) fail(Fault::invalid, "DataType {} is not a type", number_in(buffer.DataType));
  require(number_in(buffer.Flags) <= DML_TENSOR_FLAG_OWNED_BY_DML, "Flags has unknown bits");
  require(1 <= buffer.DimensionCount && buffer.DimensionCount <= DML_TENSOR_DIMENSION_COUNT_MAX1,
          "DimensionCount must be from 1 to 8, not {}", buffer.DimensionCount);
  const std::span sizes = list_at(buffer.Sizes, buffer.DimensionCount, "Sizes");
  require(std::ranges::count(sizes, 0U) == 0, "Sizes cannot hold a 0");

  Tensor tensor = Tensor::dense(type->type, {sizes.begin(), sizes.end()});
  require(tensor.span() <= UINT32_MAX, "Sizes make more than {} elements", UINT32_MAX);
  for (size_t i = 0; buffer.Strides != nullptr && i < sizes.size(); ++i)
    tensor.strides[i] = sizes[i] > 1 ? buffer.Strides[i] : 0;
  require(tensor.span() <= UINT32_MAX, "Strides reach over more than {} elements", UINT32_MAX);
  tensor.four_bit = type->four_bit;
  tensor.is_float64 = buffer.DataType == DML_TENSOR_DATA_TYPE_FLOAT64;
  tensor.is_owned = buffer.Flags == DML_TENSOR_FLAG_OWNED_BY_DML;
  tensor.total_bytes = static_cast<int64_t>(std::min<uint64_t>(buffer.TotalTensorSizeInBytes, INT64_MAX));
  require(tensor.total_bytes >= round_up(tensor.bytes(), 4),
          "TotalTensorSizeInBytes is {}, but the sizes and strides take {}", tensor.total_bytes,
          round_up(tensor.bytes(), 4));
  require(std::popcount(buffer.GuaranteedBaseOffsetAlignment) <= 1,
          "GuaranteedBaseOffsetAlignment must be 0 or a power of two, not {}",
          buffer.GuaranteedBaseOffsetAlignment);
  return tensor;
}

Operand seen_as(const Operand& x, const Tensor& writer, const Tensor& reader) {
  if (writer.is_same_view(reader)) return x;
  const bool only_reshapes = writer.type == reader.type && writer.four_bit == reader.four_bit &&
                             writer.span() == reader.span() && writer.is_row_major() && reader.is_row_major();
  if (only_reshapes) return ops::reshaped(x, reader.shape());
  const Operand memory = in_memory(x, writer);
  return ops::tabulate(reader.type, reader.shape(), [&](const Index& at) {
    Expr position = 0;
    for (size_t i = 0; i < at.size(); ++i) position = position + at[i] * reader.strides[i];
    return retyped(memory, writer, reader, position);
  });
}

Tensor bytes_of(const Tensor& tensor) { return Tensor::dense(DataType::u8, {tensor.bytes()}); }

Expr bits_of(const Expr& element, DataType type) {
  if (type == DataType::f16) return bits_of_half(element);
  return type == DataType::f32 ? ir::bitcast(DataType::u32, element)
                               : ir::cast(unsigned_type(8 * byte_size(type)), element);
}

Expr from_bits(const Expr& bits, DataType type) {
  if (type == DataType::f16) return half_from_bits(bits);
  return type == DataType::f32 ? ir::bitcast(type, bits) : ir::cast(type, bits);
}

}  // namespace nnpass::directml
