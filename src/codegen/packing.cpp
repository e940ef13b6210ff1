// Elements of every type as 32-bit words, and back.
#include "base/error.h"
#include "codegen/writer.h"

namespace nnpass::codegen {
namespace {

using ir::Expr;

Expr shifted_up(const Expr& word, int bits) {
  return bits == 0 ? word : make(ir::Op::shift_left, {word, bits});
}
Expr shifted_down(const Expr& word, int bits) {
  return bits == 0 ? word : make(ir::Op::shift_right, {word, bits});
}

/// The element's bits in the low part of a word, with zeros above them.
Expr bits_of_element(DataType type, const Expr& element) {
  if (type == DataType::bf16) return shifted_down(bitcast(DataType::u32, cast(type, element)), 16);
  if (byte_size(type) == 4) return bitcast(DataType::u32, element);
  const Expr word = cast(DataType::u32, element);
  return is_signed_integer(type) ? word & ((1 << 8 * byte_size(type)) - 1) : word;
}

/// From the low part of a word, whatever is above it.
Expr element_of_bits(DataType type, const Expr& word) {
  if (type == DataType::bf16) return bitcast(DataType::f32, shifted_up(word, 16));
  if (type == DataType::boolean) return ne(word & 0xff, 0);
  return byte_size(type) == 4 ? bitcast(type, word) : cast(type, word);
}

}  // namespace

Writer::Exprs Writer::pack(DataType type, std::span<const Expr> elements) {
  Exprs words;
  const size_t size = byte_size(type);
  for (size_t i = 0; i < elements.size(); ++i) {
    const Expr element = cast(compute_type(type), elements[i]);
    if (size == 8) {
      const Expr bits = is_float(type) ? bitcast(DataType::u64, element) : cast(DataType::u64, element);
      words.push_back(cast(DataType::u32, bits));
      words.push_back(cast(DataType::u32, shifted_down(bits, 32)));
    } else if (type == DataType::f16) {
      const Expr second = ++i < elements.size() ? elements[i] : Expr(0);
      const auto low = words_of_halves_[0].find(element);
      const auto high = words_of_halves_[1].find(second);
      const bool is_unchanged = low != words_of_halves_[0].end() && high != words_of_halves_[1].end() &&
                                low->second == high->second;
      words.push_back(is_unchanged ? low->second
                                   : call(Call::Callee::pack_f16, {element, cast(DataType::f32, second)}));
    } else if (i * size % 4 == 0) {
      words.push_back(bits_of_element(type, element));
    } else {
      words.back() =
          words.back() | shifted_up(bits_of_element(type, element), static_cast<int>(i * size % 4 * 8));
    }
  }
  return words;
}

Writer::Exprs Writer::unpack(DataType type, std::span<const Expr> words, int count) {
  Exprs elements;
  const int size = byte_size(type);
  for (int i = 0; i < count; ++i) {
    const Expr& word = words[i * size / 4];
    if (size == 8) {
      const Expr bits = cast(DataType::u64, word) | shifted_up(cast(DataType::u64, words[2 * i + 1]), 32);
      elements.push_back(is_float(type) ? bitcast(type, bits) : cast(type, bits));
    } else if (type == DataType::f16) {
      elements.push_back(call(i % 2 == 0 ? Call::Callee::low_f16 : Call::Callee::high_f16, {word}));
      words_of_halves_.at(i % 2).emplace(elements.back(), word);
    } else {
      elements.push_back(element_of_bits(type, shifted_down(word, i * size % 4 * 8)));
    }
  }
  return elements;
}

}  // namespace nnpass::codegen
