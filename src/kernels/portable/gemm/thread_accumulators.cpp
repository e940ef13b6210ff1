#include "kernels/portable/gemm/thread_accumulators.h"

#include <map>

#include "base/integers.h"
#include "ir/shape.h"
#include "kernels/portable/parts/step_builder.h"

namespace nnpass::portable {
namespace {

using ir::Expr;

constexpr int kWordsInVector = kVectorBytes / 4;
/// A longer K tile is unrolled only in part, to stay in the instruction cache.
constexpr int kMostUnrolledSteps = 5;
constexpr int kMostUnrolledTaps = 3;

}  // namespace

ThreadInstructions::ThreadInstructions(const MatrixBlock& block, bool shares_rows) {
  const double columns = block.column_tiles * block.tile.columns;
  const bool has_short_sums = block.arithmetic == Arithmetic::short_sums;
  // Each of a word's two short sums takes a conversion and an addition to join.
  const int steps_in_sum = shares_rows ? kShortSumTerms / kWordsInVector : block.tile_k / block.tile.depth;
  const double joining = has_short_sums ? 4.0 / steps_in_sum : 0;
  arithmetic = block.row_tiles * columns * (kWordsInVector + joining);
  loads = columns + (shares_rows ? (block.row_tiles + 2) / 3.0 : block.row_tiles);
}

ThreadAccumulators::ThreadAccumulators(const BlockContext& context)
    : context_(context), w_(context.writer), block_(context.block) {
  // NVIDIA's shared memory serves vectors twice as fast if neighbouring threads ask for the same one. So
  // threads 0 and 1 share their rows, and threads 0 and 2 their columns.
  const int pair = block_.subgroups_across % 2 == 0 ? 2 : 1;
  const ir::Index at =
      unravel(w_.thread(), {block_.subgroups_down, block_.subgroups_across / pair, context.lanes, pair});
  lane_ = w_.let_below(at[2], context.lanes);
  first_row_tile_ = w_.let_below(at[0], block_.subgroups_down) * block_.row_tiles;
  first_column_ = w_.let_below(at[1] * pair + at[3], block_.subgroups_across) * columns();
  for (int i = 0; i < block_.row_tiles * columns(); ++i) {
    sums_.push_back(w_.variable(ir::number(block_.tile.sum_type(), 0)));
  }
}

Expr ThreadAccumulators::multiply_add(const Expr& left, const Expr& right, const Expr& sum) const {
  if (block_.arithmetic == Arithmetic::short_sums)
    return w_.call(codegen::Call::Callee::fma_f16, {left, right, sum});
  if (block_.arithmetic == Arithmetic::pair_dots)
    return w_.call(codegen::Call::Callee::add_f16_dot_product, {left, right, sum});
  if (block_.tile.type == DataType::i8) return w_.add_dot_product(left, right, sum);
  return w_.let(sum + bitcast(DataType::f32, left) * bitcast(DataType::f32, right));
}

void ThreadAccumulators::multiply_words(std::span<const Words> rows, const Expr& first_k) const {
  const std::vector<codegen::Variable>& variables = short_sums_.empty() ? sums_ : short_sums_;
  std::vector<Expr> sums;
  for (const codegen::Variable sum : variables) sums.push_back(w_.get(sum));
  // Each vector of the right operand is used up before the next is read.
  const bool is_across = context_.right->is_transposed();
  const int vectors_across = columns() / kWordsInVector;
  for (int vector = 0; vector < columns(); ++vector) {
    const int column = is_across ? vector % vectors_across * kWordsInVector : vector;
    const int k = is_across ? vector / vectors_across : 0;
    const Words right = context_.right->read(first_column_ + column, first_k + k);
    for (int word = 0; word < kWordsInVector; ++word) {
      for (int row = 0; row < block_.row_tiles; ++row) {
        Expr& sum = sums[row * columns() + column + (is_across ? word : 0)];
        sum = multiply_add(rows[row][is_across ? k : word], right[word], sum);
      }
    }
  }
  for (size_t i = 0; i < sums.size(); ++i) w_.set(variables[i], sums[i]);
}

void ThreadAccumulators::join_short_sums() const {
  for (size_t i = 0; i < short_sums_.size(); ++i) {
    const Expr word = w_.get(short_sums_[i]);
    const std::vector<Expr> halves = w_.unpack(DataType::f16, {&word, 1}, 2);
    w_.set(sums_[i], w_.get(sums_[i]) + halves[0] + halves[1]);
  }
}

/// That many steps, which are the taps of one column of the filter, and read mostly the same rows.
void ThreadAccumulators::multiply_taps(const Expr& first_step, int taps) const {
  const BlockedGemm& product = context_.product;
  const KStep first(product, block_, first_step);
  const Expr first_line = w_.let(first_row_tile_ * product.lines_between_tiles + lane_ + first.shift);
  std::map<int, Words> by_line;
  for (int tap = 0; tap < taps; ++tap) {
    std::vector<Words> rows;
    for (int i = 0; i < block_.row_tiles; ++i) {
      const int line = i * product.lines_between_tiles + tap * product.lines_between_taps[0];
      const auto [entry, is_new] = by_line.try_emplace(line);
      if (is_new) entry->second = context_.left.read(first_line + line, first.left_k);
      rows.push_back(entry->second);
    }
    multiply_words(rows, first.right_k + tap * product.taps[1] * block_.tile_k);
  }
}

void ThreadAccumulators::multiply_k_tile(const Expr& /*k_tile*/) {
  const bool has_short_sums = block_.arithmetic == Arithmetic::short_sums;
  const ir::Shape shape = KStep::all_in(context_.product, block_);
  const auto steps = static_cast<int>(*element_count(shape).as_int());
  const int taps_down = context_.product.taps[0];
  const int taps = block_.unrolls_taps && taps_down <= kMostUnrolledTaps ? taps_down : 1;
  const int turns = steps / taps;
  const int most_turns = has_short_sums ? kShortSumTerms / kWordsInVector / taps : kMostUnrolledTaps / taps;
  const auto turns_in_sum = static_cast<int>(ceil_div(turns, ceil_div(turns, most_turns)));

  short_sums_.resize(has_short_sums ? sums_.size() : 0);
  const auto sum_of_turns = [&](const Expr& first, int count) {
    for (codegen::Variable& sum : short_sums_) sum = w_.variable(ir::number(DataType::u32, 0));
    w_.loop(
        count, [&](const Expr& turn) { multiply_taps((first + turn) * taps, taps); }, true);
    join_short_sums();
  };
  w_.loop(
      turns / turns_in_sum, [&](const Expr& sum) { sum_of_turns(sum * turns_in_sum, turns_in_sum); },
      steps <= kMostUnrolledSteps);
  if (turns % turns_in_sum != 0) sum_of_turns(turns - turns % turns_in_sum, turns % turns_in_sum);
}

void ThreadAccumulators::store() {
  std::vector<ir::Store> all;
  for (int i = 0; i < std::ssize(sums_); ++i) {
    const Expr row = (first_row_tile_ + i / columns()) * block_.tile.rows + lane_;
    append_stores_at(all, context_.product.stores, context_.point(row, first_column_ + i % columns()),
                     {w_.get(sums_[i])});
  }
  store_together(w_, all);
}

}  // namespace nnpass::portable
