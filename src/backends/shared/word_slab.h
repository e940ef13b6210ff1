// One round of an operand of shared.tiled_product, on its way through registers into shared memory.
#pragma once

#include <utility>
#include <vector>

#include "ir/node.h"
#include "kernel/writer.h"

namespace nnpass::backends::shared {

/// Rows and columns are read from shared memory in vectors of this many.
inline constexpr int kSideBySide = 4;

/// A word of a slab is a float32, or four bytes that follow one another along the depth.
int elements_in_word(DataType type);

/// `width` rows or columns. In shared memory it is [depth][width] words, and a uint8 is the int8 that is 128
/// less.
class WordSlab {
 public:
  /// `operand` is flattened, and `depth_axis` is its axis 1 or 2. `depth` is in words.
  WordSlab(kernel::Writer& writer, ir::Operand operand, int depth_axis, int depth, int width);

  /// Into registers. `first_depth` is in words.
  void fetch(const ir::Expr& batch, const ir::Expr& first, const ir::Expr& first_depth) const;
  /// From registers into shared memory.
  void publish() const;
  std::vector<ir::Expr> read(const ir::Expr& depth, const ir::Expr& first, int count,
                             int between_vectors) const;

 private:
  /// The depth and the row or column of a thread's word number `i`.
  std::pair<ir::Expr, ir::Expr> place(int i) const;
  DataType word_type() const { return in_word_ == 1 ? DataType::f32 : DataType::u32; }

  kernel::Writer& w_;
  ir::Operand operand_;
  int in_word_;
  int depth_axis_;
  int depth_;
  int width_;
  kernel::Memory memory_;
  bool along_depth_ = false;
  int length_;          ///< Of the vectors that a thread fetches, in words of the slab.
  DataType held_type_;  ///< Of the elements while they are in registers.
  std::vector<std::vector<kernel::Variable>> vectors_;
};

}  // namespace nnpass::backends::shared
