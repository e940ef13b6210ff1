#include "kernels/portable/gemm/streamed_accumulators.h"

#include "codegen/mma_layout.h"
#include "ir/shape.h"
#include "kernels/portable/parts/float32_parts.h"

namespace nnpass::portable {
namespace {

using ir::Expr;
namespace mma = codegen::mma;

/// It divides the column tiles, so that each has a fixed place in the queue.
int tiles_ahead(const MatrixBlock& block) { return block.column_tiles % 2 == 0 ? 2 : 1; }

}  // namespace

ir::Operand StreamedAccumulators::packed(plan::Builder& builder, const BlockedGemm& product,
                                         const MatrixBlock& block) {
  const ir::Operand& right = product.right;
  const ir::Shape stream = {right.shape[SharedTile::kKTileAxis], element_count(KStep::all_in(product, block)),
                            block.column_tiles};
  const ir::Shape shape = {right.shape[0],
                           right.shape[1],
                           block.k_slices,
                           block.subgroups_across,
                           element_count(stream) + tiles_ahead(block),
                           8,
                           mma::kQuad,
                           2,
                           2,
                           2};
  const ir::Index at = axes(shape);
  const ir::Index tile = unravel(at[4] % element_count(stream), stream);
  const Expr column = (at[3] * block.column_tiles + tile[2]) * mma::kSide + at[8] * 8 + at[5];
  // A lane reads four neighbouring inputs as one vector, so the weights' K is permuted to match.
  const Expr k = KStep(product, block, tile[1], at[2]).right_k + at[6] * 4 + at[7] * 2 + at[9];
  const ir::Operand weights = {right.type, shape, right.at({at[0], at[1], 0, tile[0], column, k})};
  return builder.graph().operand(store_in_parts(builder, weights, 5));
}

StreamedAccumulators::StreamedAccumulators(const BlockContext& context)
    : SubgroupAccumulators(context),
      lane_(w_.let_below(w_.thread() % mma::kLanes, mma::kLanes)),
      ahead_(tiles_ahead(block_)) {
  const Expr first_k_tile =
      context.at[3] * (context.product.left.shape[SharedTile::kKTileAxis] / block_.k_splits);
  for (size_t i = 0; i < ahead_.size(); ++i) {
    for (const Expr& word : load_weights(first_tile_of(first_k_tile, 0) + i))
      ahead_[i].push_back(w_.variable(word));
  }
}

Expr StreamedAccumulators::first_tile_of(const Expr& k_tile, const Expr& step) const {
  return (k_tile * element_count(KStep::all_in(context_.product, block_)) + step) * block_.column_tiles;
}

Expr StreamedAccumulators::weight(const Expr& tile, ir::Index at) const {
  at.insert(at.begin(), {context_.at[0], context_.column_block, k_slice(),
                         subgroup_ / block_.k_slices % block_.subgroups_across, tile});
  return context_.product.right.at(at);
}

std::vector<Expr> StreamedAccumulators::load_weights(const Expr& tile) const {
  std::vector<Expr> words;
  for (int part = 0; part < kFloat32Parts; ++part) {
    std::vector<Expr> elements;
    for (int i = 0; i < 2 * mma::kWords; ++i)
      elements.push_back(
          weight(tile, {part, lane_ / mma::kQuad, lane_ % mma::kQuad, i / 4, i / 2 % 2, i % 2}));
    std::ranges::copy(load_packed(w_, context_.product.right.type, std::move(elements)),
                      std::back_inserter(words));
  }
  return words;
}

std::vector<codegen::Fragment> StreamedAccumulators::take_weights(const Expr& first_tile,
                                                                  int column_tile) const {
  const std::vector<codegen::Variable>& held = ahead_[column_tile % ahead_.size()];
  std::vector<codegen::Fragment> parts;
  for (auto variable = held.begin(); variable != held.end();) {
    std::vector<Expr> words(mma::kWords);
    for (Expr& word : words) word = w_.get(*variable++);
    w_.set(parts.emplace_back(new_fragment(codegen::Fragment::Role::right)), words);
  }
  const std::vector<Expr> later = load_weights(first_tile + column_tile + ahead_.size());
  for (size_t i = 0; i < held.size(); ++i) w_.set(held[i], later[i]);
  return parts;
}

}  // namespace nnpass::portable
