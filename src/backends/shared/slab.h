// One round of an operand, on its way from a buffer, through registers and shared memory, into tiles.
#pragma once

#include <algorithm>
#include <vector>

#include "ir/node.h"
#include "kernel/coalesce.h"

namespace nnpass::backends::shared {

// Everything moves in vectors of 16 bytes.
inline constexpr int kVectorBytes = 16;
inline constexpr int kHalves = 8;

/// An odd number of vectors between lines puts any eight lines in different banks.
inline int64_t odd_pitch(int64_t vectors) { return vectors | 1; }

/// The elements in a vector. Tiles start at whole vectors, so those of a shallow tile are not full.
inline int lanes_for(const Target::MatrixTile& tile) {
  return std::min(kVectorBytes / byte_size(tile.type), tile.depth);
}

/// The shared memory of a slab, in vectors.
int64_t slab_vectors(int64_t lines, int64_t depth, int lanes, bool may_turn);

/// Its vectors run the way that they do in the buffer. It holds a uint8 as the int8 that is 128 less.
class Slab {
 public:
  static constexpr int kRoundAxis = 3;
  static constexpr int kLineAxis = 4;
  static constexpr int kDepthAxis = 5;

  struct Form {
    int lanes = kHalves;
    /// Whether vectors may run across the lines. Tiles must then start at multiples of `lanes` lines.
    bool may_turn = false;
    /// If the lines are the pixels of a rectangle, its width.
    int width = 0;
    int64_t start = 0;  ///< In shared memory, in vectors.
  };

  /// `operand` is flattened, and over (three axes of blocks, round, line, depth).
  Slab(kernel::Writer& writer, const ir::Operand& operand, const Form& form, kernel::Memory memory);

  /// Each of a thread's vectors.
  using Fetched = std::vector<kernel::PendingWords>;

  Fetched fetch(ir::Index block, const ir::Expr& round) const;
  void publish(const Fetched& fetched) const;
  void load(kernel::Tile tile, const ir::Expr& line, const ir::Expr& depth, bool lines_are_columns) const;

 private:
  struct Vector {
    ir::Expr exists;
    ir::Expr outer;
    ir::Expr inner;
  };

  void share_out(int64_t outers, int64_t inners, int64_t side_by_side);
  int outer_axis() const { return is_turned_ ? kDepthAxis : kLineAxis; }
  int inner_axis() const { return is_turned_ ? kLineAxis : kDepthAxis; }
  kernel::Piece piece(const ir::Expr& outer, const ir::Expr& inner) const {
    return {memory_, outer * pitch_ + inner + start_, kVectorBytes};
  }

  kernel::Writer& w_;
  DataType type_;
  int lanes_;
  ir::Expr element_;
  kernel::Memory memory_;
  int64_t start_;
  int pitch_ = 0;
  bool is_turned_ = false;
  std::vector<Vector> vectors_;
};

}  // namespace nnpass::backends::shared
