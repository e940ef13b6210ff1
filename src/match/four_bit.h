// Weights that are 4-bit values in blocks. passes/four_bit.cpp packs them once, in a form that depends only
// on the kind of device, so that plans for any number of rows share one copy.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace nnpass::match {

inline constexpr int kWeightsInWord = 8;

/// A matrix as MatMulNBits or a DequantizeLinear of constants leaves it. A weight is
/// `(quantized_value - zero) * scale`, and all three are over (column, depth).
struct QuantizedMatrix {
  /// The depth that shares a zero and a scale: a power of two from 16 to 256.
  int64_t block = 0;
  ir::Operand quantized_values;  ///< int32, from 0 to 15.
  ir::Operand zeros;             ///< Likewise.
  ir::Operand scales;            ///< float32
};

/// The right-hand side of a MatMul, if it is one such matrix.
std::optional<QuantizedMatrix> as_quantized_matrix(const ir::Graph& graph, const ir::Node& node);

/// A packed matrix is cut into panels of columns, and those into K tiles. Padding has scales of zero.
struct FourBitTile {
  int64_t columns = 0;
  int64_t depth = 0;

  bool operator==(const FourBitTile&) const = default;
};

/// A vector of the CPU has a column in each lane.
inline constexpr FourBitTile kHostFourBitTile = {32, kWeightsInWord};
/// A warp loads half of one at once: 32 weights for each lane.
inline constexpr FourBitTile kGpuFourBitTile = {16, 128};

/// Where weight `i` lies in its word. Neighbours are half a word apart, as in a pair of 16-bit floats.
template <class Integer>
Integer shift_in_word(const Integer& i) {
  return i / 2 * 4 + i % 2 * 16;
}

struct FourBitWeights {
  FourBitTile tile;
  int64_t block = 0;
  int64_t panels = 0;
  int64_t k_tiles = 0;
  /// uint32, as (panel, K tile, column, word).
  ir::ValueId words = -1;
  /// Floats, as (panel, block, `slot_of` the column). Without `zeros`, all are `common_zero`.
  ir::ValueId scales = -1;
  ir::ValueId zeros = -1;
  double common_zero = 0;

  int64_t blocks() const { return k_tiles * tile.depth / block; }
  /// On a GPU, a lane has two columns that are half a panel apart, and loads their scales together.
  ir::Expr slot_of(const ir::Expr& column_in_panel) const;
  ir::Expr column_of(const ir::Expr& slot) const;

  ir::Expr word(const ir::Expr& column, const ir::Expr& depth) const;
  ir::Expr zero(const ir::Expr& column, const ir::Expr& depth) const;
  ir::Expr scale(const ir::Expr& column, const ir::Expr& depth) const;
  ir::Expr weight(const ir::Expr& column, const ir::Expr& depth) const;
};

/// Weight `i` of a word, minus the zero point, as a float32.
ir::Expr centred_weight(const ir::Expr& word, const ir::Expr& i, const ir::Expr& zero);

/// The right-hand side of a MatMul, if it has been packed.
std::optional<FourBitWeights> as_four_bit(const ir::Graph& graph, const ir::Node& node);

}  // namespace nnpass::match
