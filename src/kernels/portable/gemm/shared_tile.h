// One K tile of a GEMM operand, as it moves from a buffer through registers and shared memory into the
// registers that are multiplied.
//
// Everything moves in vectors of 16 bytes. A line is a row of the left operand or a column of the right one.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/portable/parts/stager.h"

namespace nnpass::portable {

inline constexpr int kFloat16VectorWidth = 8;

/// The elements in a vector. Fragments start at whole vectors, so if a matrix tile's K is under 16 bytes, the
/// vectors are only partly filled.
inline int vector_width_for(const Target::MatrixTile& tile) {
  return std::min(kVectorBytes / byte_size(tile.type), tile.depth);
}

/// Which way a tile's vectors run. Across the lines, fragments must start at whole vectors.
enum class Direction : uint8_t { along_k, as_in_buffer };

/// The size of a SharedTile, in vectors.
int64_t shared_tile_vectors(int64_t lines, int64_t tile_k, int vector_width, Direction direction);

class SharedTile : public Stager {
 public:
  static constexpr int kKTileAxis = 3;
  static constexpr int kLineAxis = 4;
  static constexpr int kKAxis = 5;

  struct Placement {
    int vector_width = kFloat16VectorWidth;
    Direction direction = Direction::along_k;
    /// If the lines are the pixels of a rectangle, its width.
    int width = 0;
    int64_t start = 0;  ///< In shared memory, in vectors.
  };

  /// `operand` is flattened, with the axes (three axes of blocks, K tile, line, K within the tile).
  SharedTile(codegen::Writer& writer, const ir::Operand& operand, const Placement& placement,
             codegen::Memory memory);

  void fetch(ir::Index block, const ir::Expr& k_tile);
  void load(codegen::Fragment tile, const ir::Expr& line, const ir::Expr& k, bool lines_are_columns) const;
  /// The words of the vector that starts there.
  std::vector<ir::Expr> read(const ir::Expr& line, const ir::Expr& k) const;
  /// Whether its vectors run across the lines.
  bool is_transposed() const { return is_transposed_; }

 private:
  void store(const Vector& vector, std::vector<ir::Expr> words) const override;
  void assign_vectors(int64_t outers, int64_t inners, int64_t side_by_side);
  int outer_axis() const { return is_transposed_ ? kKAxis : kLineAxis; }
  int inner_axis() const { return is_transposed_ ? kLineAxis : kKAxis; }
  codegen::Chunk chunk(const ir::Expr& outer, const ir::Expr& inner) const {
    return {memory_, outer * pitch_ + inner + start_, kVectorBytes};
  }
  codegen::Chunk chunk_at(const ir::Expr& line, const ir::Expr& k) const {
    return is_transposed_ ? chunk(k, line / vector_width_) : chunk(line, k / vector_width_);
  }

  int vector_width_;
  ir::Expr element_;
  codegen::Memory memory_;
  int64_t start_;
  int pitch_ = 0;
  bool is_transposed_ = false;
};

}  // namespace nnpass::portable
