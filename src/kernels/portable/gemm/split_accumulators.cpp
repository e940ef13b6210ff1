#include "kernels/portable/gemm/split_accumulators.h"

#include <bit>
#include <cfloat>

#include "codegen/mma_layout.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::portable {
namespace {

using ir::Expr;
namespace mma = codegen::mma;

/// The last part of a smaller input could be subnormal, which a device may flush to zero.
constexpr float kLeastThatSplits = 0x1p-102F;
constexpr int kInputsInLane = mma::kSide / mma::kQuad;
constexpr int kMostUnrolledSplitSteps = 9;

}  // namespace

SplitAccumulators::SplitAccumulators(const BlockContext& context)
    : StreamedAccumulators(context), least_input_(w_.variable(ir::number(DataType::u32, UINT32_MAX))) {}

SplitAccumulators::Parts SplitAccumulators::split_inputs(const Expr& line, const Expr& k) const {
  std::array<std::vector<Expr>, 2> rows;
  Expr least = w_.get(least_input_);
  for (int half = 0; half < 2; ++half) {
    rows.at(half) =
        context_.left.read(line + mma::line_of<Expr>(lane_, half), k + lane_ % mma::kQuad * kInputsInLane);
    for (Expr& input : rows.at(half)) {
      least = min(least, input * 2 - 1);
      input = bitcast(DataType::f32, input);
    }
  }
  w_.set(least_input_, least);

  Parts parts;
  for (codegen::Fragment& part : parts) {
    std::vector<Expr> words;
    for (int i = 0; i < mma::kWords; ++i) {
      const auto pair = std::span(rows.at(i % 2)).subspan(i / 2 * size_t{2});
      words.push_back(first_parts_of(pair[0], pair[1]));
    }
    part = new_fragment(codegen::Fragment::Role::left);
    w_.set(part, words);
    for (std::vector<Expr>& row : rows) std::ranges::transform(row, row.begin(), without_first_part);
  }
  return parts;
}

void SplitAccumulators::multiply_k_tile(const Expr& k_tile) {
  const auto multiply = [&](const Expr& number) {
    const KStep step(context_.product, block_, number, k_slice());
    std::vector<Parts> inputs;
    for (int i = 0; i < block_.row_tiles; ++i) {
      inputs.push_back(split_inputs((first_row_tile_ + i) * context_.product.lines_between_tiles + step.shift,
                                    step.left_k));
    }
    for (int j = 0; j < block_.column_tiles; ++j) {
      const std::vector<codegen::Fragment> weights = take_weights(first_tile_of(k_tile, number), j);
      std::vector<codegen::Fragment> products(inputs.size());
      for (codegen::Fragment& product : products)
        product = new_fragment(codegen::Fragment::Role::accumulator);
      for (const auto& [of_input, of_weight] : kProductsOfParts) {
        for (size_t i = 0; i < inputs.size(); ++i)
          w_.multiply(products[i], inputs[i].at(of_input), weights.at(of_weight));
      }
      for (size_t i = 0; i < inputs.size(); ++i) {
        std::vector<Expr> sums = w_.sums_of(accumulators_[i][j]);
        std::ranges::transform(sums, w_.sums_of(products[i]), sums.begin(), std::plus());
        w_.set(accumulators_[i][j], sums);
      }
    }
  };
  const Expr steps = element_count(KStep::all_in(context_.product, block_));
  w_.loop(steps, multiply, *steps.as_int() <= kMostUnrolledSplitSteps);
}

/// `number` counts the lane's sums, tile by tile.
Expr SplitAccumulators::plain_sum(const Expr& number) const {
  const BlockedGemm& product = context_.product;
  const ir::Index which = unravel(number, {block_.row_tiles, block_.column_tiles, mma::kWords, 2});
  const Expr line =
      w_.let((first_row_tile_ + which[0]) * product.lines_between_tiles + mma::line_of(lane_, which[2]));
  const Expr column = w_.let(mma::place_of(lane_, which[2]) + which[3]);
  const Expr k_tiles = product.left.shape[SharedTile::kKTileAxis] / block_.k_splits;
  const Expr steps = element_count(KStep::all_in(context_.product, block_));

  const codegen::Variable sum = w_.variable(ir::number(DataType::f32, 0));
  w_.loop(k_tiles * steps, [&](const Expr& turn) {
    const Expr k_tile = context_.at[3] * k_tiles + turn / steps;
    const KStep step(context_.product, block_, turn % steps, k_slice());
    const auto add_term = [&](const Expr& k) {
      const auto part = [&](int which_part) {
        return weight(first_tile_of(k_tile, turn % steps) + which[1],
                      {which_part, column % 8, k / kInputsInLane, k / 2 % 2, column / 8, k % 2});
      };
      const Expr input = product.left.at(
          {context_.at[0], context_.at[1], context_.at[2], k_tile, line + step.shift, step.left_k + k});
      w_.set(sum, w_.get(sum) + input * (part(2) + part(1) + part(0)));
    };
    // An input that is all NaNs would otherwise take a hundred times as long.
    const Expr so_far = w_.get(sum);
    w_.when(eq(so_far, so_far), [&] { w_.loop(mma::kSide, add_term); });
  });
  return w_.get(sum);
}

void SplitAccumulators::recompute_unsure_sums() const {
  Expr least = w_.get(least_input_);
  for (const int bit : {1, 2}) least = w_.let(min(least, w_.shuffle_xor(least, bit)));
  const Expr has_tiny_input =
      lt(least, ir::number(DataType::u32, 2 * std::bit_cast<uint32_t>(kLeastThatSplits)));
  const Expr least_sure =
      w_.let(select(has_tiny_input, ir::number(DataType::f32, context_.product.least_sure_sum), 0));
  const auto is_sure = [&](const Expr& sum) {
    const Expr size = make(ir::Op::abs, {sum});
    return le(least_sure, size) & le(size, ir::number(DataType::f32, FLT_MAX));
  };

  std::vector<codegen::Variable> sums;
  Expr are_all_sure = ir::boolean(true);
  for (const std::vector<codegen::Fragment>& row : accumulators_) {
    for (const codegen::Fragment tile : row) {
      for (const Expr& sum : w_.sums_of(tile)) {
        sums.push_back(w_.variable(sum));
        are_all_sure = w_.let(are_all_sure & is_sure(sum));
      }
    }
  }
  const auto recompute = [&](const Expr& number) {
    Expr sum = w_.get(sums[0]);
    for (size_t i = 1; i < sums.size(); ++i) sum = w_.let(select(eq(number, i), w_.get(sums[i]), sum));
    w_.when(~is_sure(sum), [&] {
      const Expr plain = plain_sum(number);
      for (size_t i = 0; i < sums.size(); ++i) w_.set(sums[i], select(eq(number, i), plain, w_.get(sums[i])));
    });
  };
  w_.when(~are_all_sure, [&] { w_.loop(sums.size(), recompute); });
  w_.subgroup_barrier();

  auto next = sums.begin();
  for (const std::vector<codegen::Fragment>& row : accumulators_) {
    for (const codegen::Fragment tile : row) {
      std::vector<Expr> values(mma::kSums);
      for (Expr& value : values) value = w_.get(*next++);
      w_.set(tile, values);
    }
  }
}

void SplitAccumulators::store() {
  recompute_unsure_sums();
  StreamedAccumulators::store();
}

}  // namespace nnpass::portable
