// Small integers packed into words, lowest bits first.
#include <bit>

#include "base/integers.h"
#include "frontend/ops/algebra.h"
#include "frontend/ops/functions.h"
#include "frontend/ops/operator.h"

namespace nnpass::ops {
namespace {

Expr shifted_down(const Expr& x, const Expr& count) {
  return ir::make(Op::shift_right, {x, ir::cast(x.type(), count)});
}

/// `width` bits from `first` of the words along an axis, in `type`. Bits past the end are zero.
Expr bits_from(const Operand& words, const Index& at, int axis, int word_bits, const Expr& first, int width,
               DataType type) {
  return ir::fold(width, ir::number(type, 0), [&](const Expr& i, const Expr& so_far) {
    const Expr bit = first + width - 1 - i;
    const Expr word = ir::guarded(ir::lt(bit / word_bits, words.shape[axis]),
                                  words.at(replaced(at, axis, bit / word_bits)));
    return so_far * 2 + ir::cast(type, shifted_down(word, bit % word_bits) & 1);
  });
}

/// Each group of digits is one number of `width` bits.
struct Code {
  explicit Code(const Call& call) {
    require(call.has("bits") != call.has("radix"), "it needs either bits or radix");
    if (call.has("bits")) require(call.positive("bits") <= 8, "bits must be from 1 to 8");
    radix = call.has("bits") ? int64_t{1} << call.positive("bits") : call.positive("radix");
    digits = call.has("bits") ? 1 : call.positive("group_size");
    require(2 <= radix && radix <= 256 && digits < 64,
            "radix must be from 2 to 256, and group_size below 64");
    int64_t limit = 1;
    for (int64_t i = 0; i < digits; ++i) limit = saturating_mul(limit, radix);
    require(limit < INT64_MAX, "a group does not fit in 63 bits");
    width = static_cast<int>(std::bit_width(static_cast<uint64_t>(limit - 1)));
    type = width <= 32 ? DataType::u32 : DataType::u64;
  }

  Expr words_for(const Expr& count, int word_bits) const {
    return ir::ceil_div(ir::ceil_div(count, digits) * width, word_bits);
  }

  int64_t radix = 2;
  int64_t digits = 1;
  int width = 1;
  DataType type = DataType::u32;
};

int bits_of_word(DataType type) {
  require(type == DataType::u8 || type == DataType::u32, "words are uint8 or uint32, not {}",
          to_string(type));
  return 8 * byte_size(type);
}

void pack(Call& call) {
  const Operand& x = call.input(0);
  const Code code(call);
  const int axis = call.axis(rank_of(x), -1);
  const Expr count = x.shape[axis];
  const Operand groups = call.graph.store(
      tabulate(code.type, replaced(x.shape, axis, ir::ceil_div(count, code.digits)), [&](const Index& at) {
        Expr number = ir::number(code.type, 0);
        for (int64_t i = code.digits - 1; i >= 0; --i) {
          const Expr place = at[axis] * code.digits + i;
          number = number * code.radix +
                   ir::cast(code.type, ir::guarded(ir::lt(place, count), x.at(replaced(at, axis, place))));
        }
        return number;
      }));
  const DataType type = call.type("output_type", DataType::u8).type;
  const int word_bits = bits_of_word(type);
  call.output(tabulate(type, replaced(x.shape, axis, code.words_for(count, word_bits)), [&](const Index& at) {
    return bits_from(groups, at, axis, code.width, at[axis] * word_bits, word_bits, type);
  }));
}

void unpack(Call& call) {
  const Operand& words = call.input(0);
  const Code code(call);
  const int axis = call.axis(rank_of(words), -1);
  const Expr count = call.size(1);
  const int word_bits = bits_of_word(words.type);
  call.graph.same(words.shape[axis], code.words_for(count, word_bits), "the words given and needed");
  const Operand groups = call.graph.store(tabulate(
      code.type, replaced(words.shape, axis, ir::ceil_div(count, code.digits)), [&](const Index& at) {
        return bits_from(words, at, axis, word_bits, at[axis] * code.width, code.width, code.type);
      }));
  call.output(tabulate(DataType::u8, replaced(words.shape, axis, count), [&](const Index& at) {
    Expr number = groups.at(replaced(at, axis, at[axis] / code.digits));
    for (int64_t i = 1; i < code.digits; ++i)
      number = ir::select(ir::le(i, at[axis] % code.digits), number / code.radix, number);
    return ir::cast(DataType::u8, number % code.radix);
  }));
}

int64_t bits_of_quantized_value(const Call& call) {
  const int64_t bits = call.integer("bits", 4);
  require(bits == 2 || bits == 4 || bits == 8, "bits must be 2, 4 or 8, not {}", bits);
  return bits;
}

/// Bytes as int32 values, of which the last axis has `count`.
Operand quantized_values_in(const Operand& bytes, int64_t bits, const Expr& count) {
  require(bytes.type == DataType::u8, "packed values must be uint8, not {}", to_string(bytes.type));
  const int last = rank_of(bytes) - 1;
  return tabulate(DataType::i32, replaced(bytes.shape, last, count), [&](const Index& at) {
    const Expr byte = ir::cast(DataType::i32, bytes.at(replaced(at, last, at[last] / (8 / bits))));
    return shifted_down(byte, at[last] % (8 / bits) * bits) & ((1 << bits) - 1);
  });
}

/// Under whatever shape the model gave it.
Operand as_matrix(const Call& call, int input, const Shape& shape, std::string_view what) {
  call.graph.same(ir::element_count(call.input(input).shape), ir::element_count(shape),
                  fmt::format("the elements given and needed for {}", what));
  return reshaped(call.input(input), shape);
}

void matmul_n_bits(Call& call) {
  if (call.has_input(4) || call.flag("weight_prepacked"))
    fail(Fault::unsupported, "g_idx and prepacked weights are not supported");
  const Operand& a = call.input(0);
  const int64_t depth = call.positive("K");
  const int64_t columns = call.positive("N");
  const int64_t block = call.positive("block_size");
  const int64_t bits = bits_of_quantized_value(call);
  const int64_t blocks = ceil_div(depth, block);
  const Operand quantized_values = quantized_values_in(
      as_matrix(call, 1, {columns, ceil_div(blocks * block * bits, 8)}, "the weights"), bits, depth);
  call.input_like(2);
  const Operand scales = as_matrix(call, 2, {columns, blocks}, "the scales");
  Operand zeros = with_element(scales, ir::number(a.type, 1 << (bits - 1)));
  if (call.has_input(3)) {
    zeros =
        is_float(call.input(3).type)
            ? as_matrix(call, 3, scales.shape, "the zero points")
            : quantized_values_in(
                  as_matrix(call, 3, {columns, ceil_div(blocks * bits, 8)}, "the zero points"), bits, blocks);
  }
  const DataType real = compute_type(a.type);
  const Operand b = tabulate(a.type, {depth, columns}, [&](const Index& at) {
    const Index group = {at[1], at[0] / block};
    return (ir::cast(real, quantized_values.at({at[1], at[0]})) - ir::cast(real, zeros.at(group))) *
           scales.at(group);
  });
  call.output(matmul(call.graph, a, b, a.type, [&](const Expr& sum, const Index& at) {
    return call.has_input(5)
               ? sum + call.graph.shaped(call.input_like(5), {columns}, "the bias").at({at.back()})
               : sum;
  }));
}

void gather_block_quantized(Call& call) {
  const int rank = rank_of(call.input_of_rank_from(0, 1));
  const int axis = checked_axis(call.integer("gather_axis", 0), rank);
  const int blocked = checked_axis(call.integer("quantize_axis", 1), rank);
  const int64_t block = call.positive("block_size", 128);
  const int64_t bits = bits_of_quantized_value(call);
  const bool is_packed = !call.binding(0).four_bit;
  const Operand quantized_values =
      is_packed ? quantized_values_in(call.input(0), bits, call.input(0).shape.back() * (8 / bits))
                : converted(call.input(0), DataType::i32);
  const Shape blocks =
      replaced(quantized_values.shape, blocked, ir::ceil_div(quantized_values.shape[blocked], block));
  const Operand scales = call.graph.shaped(call.input(2), blocks, "the scales");
  require(is_float(scales.type), "the scales must be floats");
  Operand zeros = {DataType::i32, blocks, ir::number(DataType::i32, is_packed ? 1 << (bits - 1) : 0)};
  if (call.has_input(3)) {
    const Shape stored =
        is_packed ? replaced(blocks, rank - 1, ir::ceil_div(blocks.back() * bits, 8)) : blocks;
    const Operand given = call.graph.shaped(call.input_like(3), stored, "the zero points");
    zeros = is_packed ? quantized_values_in(given, bits, blocks.back()) : converted(given, DataType::i32);
  }
  const Operand table = tabulate(scales.type, quantized_values.shape, [&](const Index& at) {
    const Index group = replaced(at, blocked, at[blocked] / block);
    return ir::cast(compute_type(scales.type), quantized_values.at(at) - zeros.at(group)) * scales.at(group);
  });
  call.output(gathered(call.graph, table, axis, call.indices(1)));
}

}  // namespace

Operators packing_operators() {
  using enum Types;
  return {
      {"Pack", 1, 1, integers, "axis bits group_size output_type radix", pack},
      {"Unpack", 2, 2, integers, "axis bits group_size radix", unpack},
      {"com.microsoft.MatMulNBits", 3, 6, floats, "K N accuracy_level bits block_size weight_prepacked",
       matmul_n_bits, "[4 bits stay packed](../guides/transformers.md). No g_idx."},
      {"com.microsoft.GatherBlockQuantized", 3, 4, integers, "bits block_size gather_axis quantize_axis",
       gather_block_quantized},
  };
}

}  // namespace nnpass::ops
