// Row-major tiles in shared memory, for the fused kernels: their layout, staging and multiplication.
#pragma once

#include <vector>

#include "ir/rewrite.h"
#include "kernels/portable/parts/stager.h"

namespace nnpass::portable {

/// A row-major tile in shared memory. The pitch is an odd number of 16-byte vectors, so any eight consecutive
/// rows are in different banks.
struct SharedRows {
  DataType type;
  int rows;
  int width;
  codegen::Memory memory;
  int start = 0;  ///< The offset in `memory`, in 16-byte vectors.

  int vector_width() const { return 16 / byte_size(type); }
  int pitch() const { return static_cast<int>(odd_pitch(width / vector_width())); }
  int bytes() const { return rows * pitch() * 16; }
  int end() const { return start + rows * pitch(); }
  ir::Expr offset(const ir::Expr& row, const ir::Expr& column) const {
    return (row * pitch() + start) * vector_width() + column;
  }
  codegen::Chunk chunk(const ir::Expr& row, const ir::Expr& column) const {
    return {memory, offset(row, column) / vector_width(), 16};
  }
};

/// Whether the device has float16 matrix tiles whose sides all divide 16.
bool has_matrix_tiles_dividing_16(const Target& target);

/// `products` = `left` x `right`, with the matrix tiles divided among the subgroups. It ends with a barrier.
void multiply_in_shared_memory(codegen::Writer& w, const Target& target, const SharedRows& left,
                               const SharedRows& right, bool right_is_transposed, const SharedRows& products);

/// Stages rows of a flattened (batch, row, column) operand. Neighbouring threads take neighbouring vectors.
class RowStager : public Stager {
 public:
  RowStager(codegen::Writer& writer, const ir::Operand& operand, const SharedRows& to)
      : RowStager(writer, operand, to, to.type) {}

  /// Elements are held as `fetched` until they are stored.
  RowStager(codegen::Writer& writer, const ir::Operand& operand, const SharedRows& to, DataType fetched)
      : Stager(writer, fetched), to_(to), operand_(operand) {
    const int across = to.width / to.vector_width();
    const int count = to.rows * across;
    for (int first = 0; first < count; first += w_.threads()) {
      const ir::Expr number = min(w_.thread() + first, count - 1);
      const ir::Expr row = w_.let_below(number / across, to.rows);
      const ir::Expr column = w_.let_below(number % across, across) * to.vector_width();
      assign(lt(w_.thread() + first, count), row, column, to.vector_width() * byte_size(fetched) / 4);
    }
  }

  /// Rows from `end` on are zeros.
  void fetch(const ir::Expr& batch, const ir::Expr& first, const ir::Expr& end) {
    ir::Expr is_wanted;
    fetch_vectors(to_.vector_width(), [&](const Vector& vector, int i) {
      const ir::Index at = {batch, first + vector.row, vector.column + i};
      if (i == 0) is_wanted = w_.let(lt(at[1], end));
      return guarded(is_wanted & lt(at[2], operand_.shape[2]), operand_.at(at));
    });
  }

 protected:
  void store(const Vector& vector, std::vector<ir::Expr> words) const override {
    w_.store_words(to_.chunk(vector.row, vector.column), std::move(words));
  }

  const SharedRows& to_;

 private:
  const ir::Operand& operand_;
};

}  // namespace nnpass::portable
