#include "kernels/portable/gemm/shared_tile.h"

#include <algorithm>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "kernels/portable/parts/tiling.h"

namespace nnpass::portable {

int64_t shared_tile_vectors(int64_t lines, int64_t tile_k, int vector_width, Direction direction) {
  return std::max(lines * odd_pitch(tile_k / vector_width),
                  direction == Direction::along_k ? 0 : tile_k * odd_pitch(ceil_div(lines, vector_width)));
}

SharedTile::SharedTile(codegen::Writer& writer, const ir::Operand& operand, const Placement& placement,
                       codegen::Memory memory)
    : Stager(writer, operand.type),
      vector_width_(placement.vector_width),
      element_(operand.element),
      memory_(memory),
      start_(placement.start) {
  bool outer_is_adjacent = false;
  if (const auto load = largest_load({&element_}, operand.shape)) {
    const auto run = [&](int axis) { return run_length(load->arg(1), operand.shape, axis, vector_width_); };
    if (placement.direction == Direction::as_in_buffer) is_transposed_ = run(kLineAxis) > run(kKAxis);
    const ir::Shape two_of_each(operand.shape.size(), 2);
    outer_is_adjacent = mean_stride(load->arg(1), two_of_each, outer_axis()) <= vector_width_;
  }
  const int64_t outers = *operand.shape[outer_axis()].as_int();
  const int64_t inners = *operand.shape[inner_axis()].as_int() / vector_width_;
  pitch_ = static_cast<int>(odd_pitch(inners));
  const int64_t width = placement.width > 0 && !is_transposed_ ? placement.width : outers;
  assign_vectors(outers, inners, outer_is_adjacent ? std::min<int64_t>(width, w_.threads()) : 1);
}

/// Assigns each thread vectors at a fixed stride, even if that leaves a few threads idle. One address
/// calculation and one bounds check then serve all of a thread's vectors.
void SharedTile::assign_vectors(int64_t outers, int64_t inners, int64_t side_by_side) {
  int64_t thread_sets = w_.threads() / side_by_side;
  if (thread_sets > inners) thread_sets -= thread_sets % inners;
  const ir::Expr place = w_.let_below(w_.thread() % side_by_side, side_by_side);
  const ir::Expr thread_set = w_.let_below(min(w_.thread() / side_by_side, thread_sets - 1), thread_sets);
  const ir::Expr is_busy = lt(w_.thread(), thread_sets * side_by_side);
  for (int64_t first = 0; first < ceil_div(outers, side_by_side) * inners; first += thread_sets) {
    const ir::Expr outer = (thread_set + first) / inners * side_by_side + place;
    assign(is_busy & lt(outer, outers), outer, (thread_set + first) % inners);
  }
}

void SharedTile::fetch(ir::Index block, const ir::Expr& k_tile) {
  ir::Index at = std::move(block);
  at.resize(kKAxis + 1, k_tile);
  fetch_vectors(vector_width_, [&](const Vector& vector, int i) {
    at[outer_axis()] = vector.row;
    at[inner_axis()] = vector.column * vector_width_ + i;
    // Guard the load with its store's condition, or the compiler sinks the load down to that store.
    return guarded(vector.exists, substitute(element_, ir::Variable::axis, at));
  });
}

void SharedTile::store(const Vector& vector, std::vector<ir::Expr> words) const {
  words.resize(kVectorBytes / 4, ir::number(DataType::u32, 0));
  w_.store_words(chunk(vector.row, vector.column), std::move(words));
}

void SharedTile::load(codegen::Fragment tile, const ir::Expr& line, const ir::Expr& k,
                      bool lines_are_columns) const {
  w_.load_fragment(tile, chunk_at(line, k), pitch_, lines_are_columns != is_transposed_);
}

std::vector<ir::Expr> SharedTile::read(const ir::Expr& line, const ir::Expr& k) const {
  return w_.load_words(chunk_at(line, k));
}

}  // namespace nnpass::portable
