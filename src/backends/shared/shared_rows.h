// Parts of operands in a workgroup's shared memory.
#pragma once

#include <array>
#include <vector>

#include "ir/rewrite.h"
#include "kernel/coalesce.h"

namespace nnpass::backends::shared {

/// Rows of one type in shared memory. An odd number of 16 bytes between them keeps any eight in different
/// banks.
struct SharedRows {
  DataType type;
  int rows;
  int width;
  kernel::Memory memory;
  int start = 0;  ///< In the memory, in 16 bytes.

  int lanes() const { return 16 / byte_size(type); }
  int pitch() const { return width / lanes() | 1; }
  int bytes() const { return rows * pitch() * 16; }
  int end() const { return start + rows * pitch(); }
  ir::Expr offset(const ir::Expr& row, const ir::Expr& column) const {
    return (row * pitch() + start) * lanes() + column;
  }
  kernel::Piece piece(const ir::Expr& row, const ir::Expr& column) const {
    return {memory, offset(row, column) / lanes(), 16};
  }
};

/// Whether the device has matrix tiles of float16 that cover any multiples of 16.
bool has_tiles_within_16(const Target& target);

/// The subgroups take turns at the tiles of `products`. It ends with a barrier.
void multiply_on_tiles(kernel::Writer& w, const Target& target, const SharedRows& left,
                       const SharedRows& right, bool right_is_turned, const SharedRows& products);

/// Some rows of a flattened operand over (batch, row, column), on their way through registers into shared
/// memory.
class RowsInTransit {
 public:
  RowsInTransit(kernel::Writer& writer, const ir::Operand& operand, const SharedRows& to)
      : w_(writer), operand_(operand), to_(to) {
    const int across = to.width / to.lanes();
    const int count = to.rows * across;
    for (int first = 0; first < count; first += w_.threads()) {
      const ir::Expr number = min(w_.thread() + first, count - 1);
      Vector& vector = vectors_.emplace_back();
      vector.row = w_.let_below(number / across, to.rows);
      vector.column = w_.let_below(number % across, across) * to.lanes();
      vector.exists = lt(w_.thread() + first, count);
      for (kernel::Variable& word : vector.words) word = w_.variable(ir::number(DataType::u32, 0));
    }
  }

  /// Rows from `end` on are zeros.
  void fetch(const ir::Expr& batch, const ir::Expr& first, const ir::Expr& end) const {
    for (const Vector& vector : vectors_) {
      const ir::Expr row = first + vector.row;
      const ir::Expr is_wanted = w_.let(lt(row, end));
      std::vector<ir::Expr> elements;
      for (int i = 0; i < to_.lanes(); ++i) {
        const ir::Expr column = vector.column + i;
        elements.push_back(
            guarded(is_wanted & lt(column, operand_.shape[2]), operand_.at({batch, row, column})));
      }
      const std::vector<ir::Expr> words = load_packed(w_, to_.type, std::move(elements));
      for (size_t i = 0; i < words.size(); ++i) w_.set(vector.words.at(i), words[i]);
    }
  }

  void publish() const {
    for (const Vector& vector : vectors_) {
      w_.when(vector.exists, [&] {
        std::vector<ir::Expr> words;
        for (const kernel::Variable word : vector.words) words.push_back(w_.get(word));
        w_.store_words(to_.piece(vector.row, vector.column), words);
      });
    }
  }

 private:
  struct Vector {
    ir::Expr row;
    ir::Expr column;
    ir::Expr exists;
    std::array<kernel::Variable, 4> words;
  };

  kernel::Writer& w_;
  const ir::Operand& operand_;
  const SharedRows& to_;
  std::vector<Vector> vectors_;
};

}  // namespace nnpass::backends::shared
