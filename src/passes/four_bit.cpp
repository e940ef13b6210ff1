// Packs the 4-bit weights of each MatMul, which then reads them through an expression that dequantises them.
// Any kernel can evaluate that, and the fast ones recognise it.
#include "match/four_bit.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "base/integers.h"
#include "base/parallel.h"
#include "interpreter/interpreter.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "passes/passes.h"

namespace nnpass::passes {
namespace {

using match::FourBitWeights;
using match::kWeightsInWord;

ir::Expr within_or_zero(const ir::Operand& operand, const ir::Index& at) {
  return guarded(inside(at, operand.shape), operand.at(at));
}

/// The byte whose halves the two are, if they were taken from one.
std::optional<ir::Expr> byte_of(const ir::Expr& low, const ir::Expr& high) {
  if (low.op() == ir::Op::select && high.op() == ir::Op::select && low.arg(0) == high.arg(0)) {
    const auto first = byte_of(low.arg(1), high.arg(1));
    const auto second = byte_of(low.arg(2), high.arg(2));
    return first && second ? std::optional(select(low.arg(0), *first, *second)) : std::nullopt;
  }
  for (const ir::Expr& byte : loads_in(low)) {
    const auto half = [&](int shift) {
      return make(ir::Op::shift_right, {cast(DataType::i32, byte), shift}) & 15;
    };
    if (byte.type() == DataType::u8 && low == half(0) && high == half(4)) return byte;
  }
  return std::nullopt;
}

/// The values of each column in whole words, two to a byte and the first one low. That is how MatMulNBits has
/// them already.
Bytes as_nibbles(const ir::Graph& graph, const ir::Operand& values) {
  const ir::Shape shape = {values.shape[0], ceil_div(values.shape[1], kWeightsInWord) * (kWeightsInWord / 2)};
  const ir::Index at = axes(shape);
  const ir::Expr low = within_or_zero(values, {at[0], at[1] * 2});
  const ir::Expr high = within_or_zero(values, {at[0], at[1] * 2 + 1});
  const ir::Expr byte = byte_of(low, high).value_or(cast(DataType::u8, low + high * 16));
  if (byte.op() == ir::Op::load && condition_of(byte).is(1) &&
      ravel(index_of(byte), graph.values[byte.id()].shape) == ravel(at, shape))
    return *graph.values[byte.id()].constant;
  return interpreter::fold(graph, ir::Operand{DataType::u8, shape, byte});
}

/// From eight nibbles in order to the order of match::shift_in_word.
uint32_t with_halves_interleaved(uint32_t nibbles) {
  const auto every_other = [](uint32_t bits) {
    bits &= 0x0f0f0f0f;
    bits = (bits | bits >> 4) & 0x00ff00ff;
    return (bits | bits >> 8) & 0xffff;
  };
  return every_other(nibbles) | every_other(nibbles >> 4) << 16;
}

/// The interpreter would take twenty times as long as these loops.
ir::ValueId pack_words(ir::Graph& graph, const ir::Operand& values, const FourBitWeights& weights) {
  const Bytes nibbles = as_nibbles(graph, values);
  const int64_t columns = *values.shape[0].as_int();
  const int64_t in_column = ceil_div(*values.shape[1].as_int(), kWeightsInWord);
  const int64_t in_tile = weights.tile.depth / kWeightsInWord;
  const int64_t in_line = weights.tile.columns * in_tile;
  const Bytes content = Bytes::allocate(weights.panels * weights.k_tiles * in_line * sizeof(uint32_t));
  constexpr int64_t kPanelsInTask = 64;
  parallel_for(ceil_div(weights.panels, kPanelsInTask), [&](int64_t task) {
    const int64_t end = std::min((task + 1) * kPanelsInTask, weights.panels);
    uint32_t* next = content.as<uint32_t>().data() + task * kPanelsInTask * weights.k_tiles * in_line;
    for (int64_t line = task * kPanelsInTask * weights.k_tiles; line < end * weights.k_tiles; ++line) {
      const int64_t first_column = line / weights.k_tiles * weights.tile.columns;
      const int64_t first_word = line % weights.k_tiles * in_tile;
      for (int64_t column = first_column; column < first_column + weights.tile.columns; ++column) {
        for (int64_t word = first_word; word < first_word + in_tile; ++word) {
          uint32_t bits = 0;
          if (column < columns && word < in_column)
            std::memcpy(&bits, nibbles.data() + (column * in_column + word) * sizeof(bits), sizeof(bits));
          *next++ = with_halves_interleaved(bits);
        }
      }
    }
  });
  return graph.add_constant(DataType::u32, {weights.panels, weights.k_tiles, weights.tile.columns, in_tile},
                            content);
}

FourBitWeights pack_matrix(ir::Graph& graph, const match::QuantizedMatrix& matrix, match::FourBitTile tile,
                           DataType scale_type) {
  const std::vector<int64_t> sizes = largest_sizes(matrix.scales.shape);
  FourBitWeights weights = {tile, matrix.block, ceil_div(sizes[0], tile.columns),
                            round_up(sizes[1], std::max(tile.depth, matrix.block)) / tile.depth};
  const auto pack_blocks = [&](const ir::Operand& operand) {
    const ir::Shape shape = {weights.panels, weights.blocks(), tile.columns};
    const ir::Index at = axes(shape);
    const ir::Expr element =
        within_or_zero(operand, {at[0] * tile.columns + weights.column_of(at[2]), at[1] * matrix.block});
    const ir::Operand packed = {scale_type, shape, cast(DataType::f32, element)};
    return graph.add_constant(scale_type, shape, interpreter::fold(graph, packed));
  };
  weights.words = pack_words(graph, matrix.quantized_values, weights);
  weights.scales = pack_blocks(matrix.scales);
  if (const auto zero = matrix.zeros.element.as_int()) {
    weights.common_zero = static_cast<double>(*zero);
  } else {
    weights.zeros = pack_blocks(matrix.zeros);
  }
  for (size_t id = weights.words; id < graph.values.size(); ++id) graph.values[id].stays_packed = true;
  return weights;
}

}  // namespace

void pack_four_bit_weights(ir::Graph& graph, bool is_host) {
  std::unordered_multimap<ir::Expr, std::pair<ir::Operand, ir::Expr>> done;
  for (ir::Node& node : graph.nodes) {
    const auto matrix = match::as_quantized_matrix(graph, node);
    if (!matrix) continue;
    ir::Operand& b = std::get<ir::MatMul>(node.core).b;
    const auto [first, last] = done.equal_range(b.element);
    auto found = std::find_if(first, last, [&](const auto& entry) { return entry.second.first == b; });
    if (found == last) {
      const FourBitWeights weights = is_host
                                         ? pack_matrix(graph, *matrix, match::kHostFourBitTile, DataType::f32)
                                         : pack_matrix(graph, *matrix, match::kGpuFourBitTile, b.type);
      const ir::Index at = axes(b.shape);
      found = done.emplace(b.element, std::pair(b, weights.weight(at.back(), at.end()[-2])));
    }
    b.element = found->second.second;
  }
}

}  // namespace nnpass::passes
