#include "backends/shared/slab.h"

#include <algorithm>

#include "backends/shared/signed_bytes.h"
#include "backends/shared/tiling.h"
#include "base/integers.h"
#include "ir/rewrite.h"

namespace nnpass::backends::shared {

int64_t slab_vectors(int64_t lines, int64_t depth, int lanes, bool may_turn) {
  return std::max(lines * odd_pitch(depth / lanes), may_turn ? depth * odd_pitch(ceil_div(lines, lanes)) : 0);
}

Slab::Slab(kernel::Writer& writer, const ir::Operand& operand, const Form& form, kernel::Memory memory)
    : w_(writer),
      type_(operand.type),
      lanes_(form.lanes),
      element_(operand.element),
      memory_(memory),
      start_(form.start) {
  bool outer_is_adjacent = false;
  if (const auto load = largest_load({&element_}, operand.shape)) {
    const auto run = [&](int axis) { return run_length(load->arg(1), operand.shape, axis, lanes_); };
    is_turned_ = form.may_turn && run(kLineAxis) > run(kDepthAxis);
    const ir::Shape two_of_each(operand.shape.size(), 2);
    outer_is_adjacent = mean_stride(load->arg(1), two_of_each, outer_axis()) <= lanes_;
  }
  const int64_t outers = *operand.shape[outer_axis()].as_int();
  const int64_t inners = *operand.shape[inner_axis()].as_int() / lanes_;
  pitch_ = static_cast<int>(odd_pitch(inners));
  const int64_t width = form.width > 0 && !is_turned_ ? form.width : outers;
  share_out(outers, inners, outer_is_adjacent ? std::min<int64_t>(width, w_.threads()) : 1);
}

/// A thread's vectors lie fixed distances apart, even if that leaves a few threads idle: one address and one
/// test of the bounds then serve them all.
void Slab::share_out(int64_t outers, int64_t inners, int64_t side_by_side) {
  int64_t teams = w_.threads() / side_by_side;
  if (teams > inners) teams -= teams % inners;
  const ir::Expr place = w_.let_below(w_.thread() % side_by_side, side_by_side);
  const ir::Expr team = w_.let_below(min(w_.thread() / side_by_side, teams - 1), teams);
  const ir::Expr is_busy = lt(w_.thread(), teams * side_by_side);
  for (int64_t first = 0; first < ceil_div(outers, side_by_side) * inners; first += teams) {
    const ir::Expr outer = (team + first) / inners * side_by_side + place;
    vectors_.push_back({is_busy & lt(outer, outers), outer, (team + first) % inners});
  }
}

Slab::Fetched Slab::fetch(ir::Index block, const ir::Expr& round) const {
  ir::Index at = std::move(block);
  at.resize(kDepthAxis + 1, round);
  Fetched fetched;
  for (const Vector& vector : vectors_) {
    std::vector<ir::Expr> elements;
    at[outer_axis()] = vector.outer;
    for (int i = 0; i < lanes_; ++i) {
      at[inner_axis()] = vector.inner * lanes_ + i;
      // Under the condition of its store, or the compiler moves the load down to that.
      elements.push_back(guarded(vector.exists, substitute(element_, ir::Variable::axis, at)));
    }
    fetched.emplace_back(w_, type_, std::move(elements));
  }
  return fetched;
}

void Slab::publish(const Fetched& fetched) const {
  for (size_t i = 0; i < vectors_.size(); ++i) {
    const Vector& vector = vectors_[i];
    w_.when(vector.exists, [&] {
      std::vector<ir::Expr> words = fetched[i].finish(w_);
      if (type_ == DataType::u8) {
        for (ir::Expr& word : words) word = as_signed_bytes(word);
      }
      words.resize(kVectorBytes / 4, ir::number(DataType::u32, 0));
      w_.store_words(piece(vector.outer, vector.inner), words);
    });
  }
}

void Slab::load(kernel::Tile tile, const ir::Expr& line, const ir::Expr& depth,
                bool lines_are_columns) const {
  const kernel::Piece first = is_turned_ ? piece(depth, line / lanes_) : piece(line, depth / lanes_);
  w_.load_tile(tile, first, pitch_, lines_are_columns != is_turned_);
}

}  // namespace nnpass::backends::shared
