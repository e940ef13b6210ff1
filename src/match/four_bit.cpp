#include "match/four_bit.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::match {
namespace {

using ir::Expr;
using ir::Op;

constexpr int kHighestLevel = 15;
/// What makes signed values count from zero.
constexpr int kSignedOffset = 8;

/// Quantised values and zeros are int32.
struct Dequantized {
  Expr quantized_value;
  Expr zero;
  Expr scale;
};

/// Whether each byte, with `offset` added, is a quantised value.
bool holds_nibbles(const Bytes& content, int offset) {
  constexpr uint64_t kEachByte = 0x0101010101010101;
  for (size_t done = 0; done < content.size(); done += sizeof(uint64_t)) {
    uint64_t bytes = 0;
    std::memcpy(&bytes, content.data() + done, std::min(sizeof(bytes), content.size() - done));
    const uint64_t sign_copies = offset == 0 ? 0 : (bytes >> 3 & kEachByte) * 0xf0;
    if ((bytes & kEachByte * 0xf0) != sign_copies) return false;
  }
  return true;
}

bool is_quantized_value(const ir::Graph& graph, const Expr& integer, int offset) {
  if (const auto value = integer.as_int()) return 0 <= *value + offset && *value + offset <= kHighestLevel;
  if (integer.op() == Op::cast)
    return integer.type() == DataType::i32 && is_quantized_value(graph, integer.arg(0), offset);
  if (integer.op() == Op::bit_and)
    return offset == 0 && integer.arg(1).as_int() && is_quantized_value(graph, integer.arg(1), 0);
  if (integer.op() != Op::load || integer.type() != (offset == 0 ? DataType::u8 : DataType::i8)) return false;
  return holds_nibbles(*graph.values[integer.id()].constant, offset);
}

/// The integer that a float was made from.
std::optional<Expr> whole_number(const Expr& real) {
  if (const auto value = real.as_real(); value && std::floor(*value) == *value)
    return cast(DataType::i32, real);
  if (real.op() != Op::cast || is_float(real.arg(0).type()) || byte_size(real.arg(0).type()) > 4)
    return std::nullopt;
  return cast(DataType::i32, real.arg(0));
}

std::optional<Dequantized> as_dequantized(const ir::Graph& graph, const Expr& weight) {
  if (weight.op() == Op::round_f16 || weight.op() == Op::round_bf16)
    return as_dequantized(graph, weight.arg(0));
  const Expr none = ir::number(DataType::i32, 0);
  // Several matrices side by side.
  if (weight.op() == Op::select) {
    const auto first = as_dequantized(graph, weight.arg(1));
    const auto second = weight.arg(2).as_real() == 0 ? first : as_dequantized(graph, weight.arg(2));
    if (!first || !second) return std::nullopt;
    const Expr& which = weight.arg(0);
    return Dequantized{select(which, first->quantized_value, second->quantized_value),
                       select(which, first->zero, second->zero),
                       select(which, first->scale, weight.arg(2).as_real() ? weight.arg(2) : second->scale)};
  }
  if (weight.op() != Op::mul || weight.type() != DataType::f32) return std::nullopt;
  const Expr& centred = weight.arg(0);
  auto quantized_value = whole_number(centred.op() == Op::sub ? centred.arg(0) : centred);
  auto zero = centred.op() == Op::sub ? whole_number(centred.arg(1)) : none;
  if (!quantized_value || !zero) return std::nullopt;
  if (quantized_value->op() == Op::sub && zero->is(0)) {
    zero = quantized_value->arg(1);
    quantized_value = Expr(quantized_value->arg(0));
  }
  for (const int offset : {0, kSignedOffset}) {
    if (is_quantized_value(graph, *zero, offset) && is_quantized_value(graph, *quantized_value, offset))
      return Dequantized{*quantized_value + offset, *zero + offset, weight.arg(1)};
  }
  return std::nullopt;
}

Expr packed_block(const FourBitWeights& weights, ir::ValueId value, const Expr& column, const Expr& depth) {
  const int64_t width = weights.tile.columns;
  return ir::load(value, DataType::f32,
                  {column / width, depth / weights.block, weights.slot_of(column % width)});
}

}  // namespace

std::optional<QuantizedMatrix> as_quantized_matrix(const ir::Graph& graph, const ir::Node& node) {
  const auto* product = node.as<ir::MatMul>();
  if (product == nullptr) return std::nullopt;
  const ir::Operand& b = product->b;
  const ir::Shape shape = {b.shape.back(), b.shape.end()[-2]};
  const uint32_t batch_axes = (1U << (b.shape.size() - 2)) - 1;
  if (!fixed_sizes(shape) || element_count(shape).is(0) || (b.element.axes_used() & batch_axes) != 0 ||
      b.element.op() == Op::load || !graph.is_constant(b.element))
    return std::nullopt;
  ir::Index index(b.shape.size() - 2, 0);
  index.insert(index.end(), {ir::axis(1, shape[1]), ir::axis(0, shape[0])});
  const auto parts = as_dequantized(graph, b.at(index));
  if (!parts) return std::nullopt;
  const int64_t depth = *shape[1].as_int();
  for (int64_t block = 256; block >= 16; block /= 2) {
    const ir::Index in_block = {
        Expr(), ir::axis(1, ceil_div(depth, block)) * block + ir::axis(2, std::min(block, depth))};
    const auto is_shared = [&](const Expr& expr) {
      return substitute(expr, ir::Variable::axis, in_block).axes_used() >> 2 == 0;
    };
    if (!is_shared(parts->zero) || !is_shared(parts->scale)) continue;
    return QuantizedMatrix{block,
                           {DataType::i32, shape, parts->quantized_value},
                           {DataType::i32, shape, parts->zero},
                           {DataType::f32, shape, parts->scale}};
  }
  return std::nullopt;
}

Expr FourBitWeights::slot_of(const Expr& column_in_panel) const {
  const int64_t half = tile.columns / 2;
  return tile == kGpuFourBitTile ? column_in_panel % half * 2 + column_in_panel / half : column_in_panel;
}

Expr FourBitWeights::column_of(const Expr& slot) const {
  return tile == kGpuFourBitTile ? slot % 2 * (tile.columns / 2) + slot / 2 : slot;
}

Expr FourBitWeights::word(const Expr& column, const Expr& depth) const {
  return ir::load(words, DataType::u32,
                  {column / tile.columns, depth / tile.depth, column % tile.columns,
                   depth % tile.depth / kWeightsInWord});
}

Expr FourBitWeights::zero(const Expr& column, const Expr& depth) const {
  return zeros < 0 ? ir::number(DataType::f32, common_zero) : packed_block(*this, zeros, column, depth);
}

Expr FourBitWeights::scale(const Expr& column, const Expr& depth) const {
  return packed_block(*this, scales, column, depth);
}

Expr FourBitWeights::weight(const Expr& column, const Expr& depth) const {
  return centred_weight(word(column, depth), depth % kWeightsInWord, zero(column, depth)) *
         scale(column, depth);
}

// The four bits are masked into the mantissa of a power of two, chosen so that their lowest bit is worth 1,
// and that power is subtracted again. This is several times quicker than an integer-to-float conversion.
Expr centred_weight(const Expr& word, const Expr& i, const Expr& zero) {
  constexpr int kMantissaBits = 23;
  constexpr int kExponentBias = 127;
  const auto as_word = [](const Expr& number) { return cast(DataType::u32, number); };
  const Expr shift = shift_in_word(i) % 16;
  const Expr half = make(Op::shift_right, {word, as_word(shift_in_word(i) - shift)});
  const Expr mask = make(Op::shift_left, {as_word(kHighestLevel), as_word(shift)});
  const Expr base = as_word((kExponentBias + kMantissaBits - shift) * (1 << kMantissaBits));
  return bitcast(DataType::f32, (half & mask) | base) - (bitcast(DataType::f32, base) + zero);
}

std::optional<FourBitWeights> as_four_bit(const ir::Graph& graph, const ir::Node& node) {
  const auto* product = node.as<ir::MatMul>();
  if (product == nullptr || product->b.element.op() != Op::mul) return std::nullopt;
  const Expr& scale = product->b.element.arg(1);
  if (scale.op() != Op::load || !graph.values[scale.id()].stays_packed) return std::nullopt;
  const std::vector<Expr> loads = loads_in(product->b.element.arg(0));
  const auto words = std::ranges::find(loads, DataType::u32, &Expr::type);
  const auto zeros = std::ranges::find(loads, DataType::f32, &Expr::type);
  if (words == loads.end() || !graph.values[words->id()].stays_packed) return std::nullopt;
  const std::vector<int64_t> sizes = largest_sizes(graph.values[words->id()].shape);
  FourBitWeights weights = {
      {sizes[2], sizes[3] * kWeightsInWord}, 0, sizes[0], sizes[1], words->id(), scale.id()};
  weights.block = weights.k_tiles * weights.tile.depth / *graph.values[weights.scales].shape[1].as_int();
  if (zeros != loads.end()) weights.zeros = zeros->id();
  const ir::Index at = axes(product->b.shape);
  const Expr first = substitute(product->b.element, ir::Variable::axis, ir::Index(at.size(), 0));
  if (first.op() == Op::mul && first.arg(0).op() == Op::sub && first.arg(0).arg(1).as_real())
    weights.common_zero = *first.arg(0).arg(1).as_real() - 0x1p23;
  return weights.weight(at.back(), at.end()[-2]) == product->b.element ? std::optional(weights)
                                                                       : std::nullopt;
}

}  // namespace nnpass::match
