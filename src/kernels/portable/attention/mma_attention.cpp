#include "kernels/portable/attention/mma_attention.h"

#include <cmath>
#include <numbers>

#include "base/integers.h"
#include "codegen/mma_layout.h"
#include "kernels/portable/attention/attention_parts.h"
#include "kernels/portable/parts/shared_rows.h"
#include "kernels/portable/parts/step_builder.h"

namespace nnpass::portable {
namespace {

using ir::Expr;
using match::Attention;
namespace mma = codegen::mma;

SharedRows key_tile_of(const Attention& attention, int keys, int features) {
  return {attention.type(), keys, static_cast<int>(round_up(features, mma::kSide))};
}

bool mma_block_fits(const Attention& attention, const MmaAttentionBlock& block, const Target& target) {
  constexpr int kMostRegisters = 232;
  const SharedRows keys = key_tile_of(attention, block.keys, attention.features());
  const SharedRows values = key_tile_of(attention, block.keys, attention.value_features());
  const int fetched = block.keys * (keys.width + values.width) / 2 / threads_of(block);
  const int registers = 36 + fetched + block.row_tiles * (keys.width / 4 + values.width / 2 + block.keys / 2);
  return keys.bytes() + values.bytes() <= target.max_shared_bytes &&
         registers <= std::min(kMostRegisters, profile_of(target).registers / threads_of(block));
}

class MmaAttentionWriter {
 public:
  MmaAttentionWriter(codegen::Writer& writer, const Attention& attention, const MmaAttentionBlock& block)
      : w_(writer),
        attention_(attention),
        block_(block),
        place_(writer, attention, block.queries),
        keys_(key_tile_of(attention, block.keys, attention.features())),
        values_(key_tile_of(attention, block.keys, attention.value_features())),
        lane_(w_.let_below(w_.thread() % mma::kLanes, mma::kLanes)) {
    for (SharedRows* tile : {&keys_, &values_}) tile->memory = w_.shared(tile->bytes());
  }

  void write() {
    RowStager keys(w_, attention_.key, keys_);
    RowStager values(w_, attention_.value, values_);
    const auto fetch = [&](const Expr& key_tile) {
      for (RowStager* rows : {&keys, &values})
        rows->fetch(place_.batch, key_tile * block_.keys, place_.key_end);
    };
    fetch(0);
    for (int i = 0; i < block_.row_tiles; ++i) tiles_.push_back(start_row_tile(i));
    // It has no branch, around which NVIDIA's compiler would copy the accumulators.
    w_.loop(ceil_div(place_.key_end, block_.keys), [&](const Expr& key_tile) {
      keys.stage();
      values.stage();
      fetch(key_tile + 1);
      w_.barrier();
      add_key_tile(key_tile * block_.keys);
      w_.barrier();
    });
    store();
  }

 private:
  using Exprs = std::vector<Expr>;
  using Fragments = std::vector<codegen::Fragment>;
  using Role = codegen::Fragment::Role;

  /// 16 queries. A lane has a part in two of them.
  struct RowTile {
    Expr first_query;
    Fragments queries;
    Fragments outputs;
    std::array<codegen::Variable, 2> largest;
    /// The softmax denominators, over this lane's keys only.
    std::array<codegen::Variable, 2> totals;
  };

  static Expr real(double value) { return ir::number(DataType::f32, value); }
  static size_t half_of(size_t sum) { return sum / 2 % 2; }

  Fragments new_fragments(Role role, int length) const {
    Fragments fragments(length / mma::kSide);
    for (codegen::Fragment& fragment : fragments)
      fragment = w_.fragment(role, {mma::kSide, mma::kSide, mma::kSide, attention_.type()});
    return fragments;
  }

  /// A query past the end repeats the last.
  Expr query_at(const RowTile& tile, size_t half) const {
    return min(tile.first_query + mma::line_of<Expr>(lane_, half), attention_.queries() - 1);
  }

  RowTile start_row_tile(int number) const {
    const Expr subgroup = w_.let_below(w_.thread() / mma::kLanes, w_.threads() / mma::kLanes);
    RowTile tile = {place_.first_query + (subgroup * block_.row_tiles + number) * mma::kSide,
                    new_fragments(Role::left, keys_.width),
                    new_fragments(Role::accumulator, values_.width),
                    {w_.variable(real(-INFINITY)), w_.variable(real(-INFINITY))},
                    {w_.variable(real(0)), w_.variable(real(0))}};
    for (size_t i = 0; i < tile.queries.size(); ++i) {
      Exprs words;
      for (int word = 0; word < mma::kWords; ++word) {
        Exprs pair;
        for (const int member : {0, 1}) {
          const Expr feature = i * mma::kSide + mma::place_of<Expr>(lane_, word) + member;
          pair.push_back(guarded(lt(feature, attention_.features()),
                                 attention_.query.at({place_.batch, query_at(tile, word % 2), feature})));
        }
        words.push_back(load_packed(w_, attention_.type(), pair)[0]);
      }
      w_.set(tile.queries[i], words);
    }
    return tile;
  }

  /// sums[tile][column] += lefts[tile][k] * right, for all of the subgroup's row tiles.
  void multiply(const std::vector<Fragments>& sums, const std::vector<Fragments>& lefts,
                const SharedRows& right, bool rows_are_columns) const {
    const codegen::Fragment factor = new_fragments(Role::right, mma::kSide)[0];
    for (size_t k = 0; k < lefts[0].size(); ++k) {
      for (size_t column = 0; column < sums[0].size(); ++column) {
        const codegen::Chunk first = rows_are_columns ? right.chunk(column * mma::kSide, k * mma::kSide)
                                                      : right.chunk(k * mma::kSide, column * mma::kSide);
        w_.load_fragment(factor, first, right.pitch(), rows_are_columns);
        for (size_t tile = 0; tile < sums.size(); ++tile)
          w_.multiply(sums[tile][column], lefts[tile][k], factor);
      }
    }
  }

  /// With a plain scale these are the products, and the exponential applies the scale.
  Exprs scores_of(const RowTile& tile, const Fragments& products, const Expr& first_key) const {
    const bool has_whole_tiles = (attention_.key_end % block_.keys).is(0);
    Exprs scores;
    for (size_t i = 0; i < products.size(); ++i) {
      const Exprs sums = w_.sums_of(products[i]);
      for (int j = 0; j < mma::kSums; ++j) {
        const Expr key = first_key + i * mma::kSide + mma::column_of_sum(lane_, j);
        Expr score = sums[j];
        if (!scale_) {
          score = substitute(attention_.score, ir::Variable::axis,
                             {place_.batch, query_at(tile, half_of(j)), key});
          score = substitute(score, ir::Variable::result, {sums[j]});
        }
        scores.push_back(has_whole_tiles ? score : guarded(lt(key, place_.key_end), score, real(-INFINITY)));
      }
    }
    scores = load_together(w_, std::move(scores));
    for (Expr& score : scores) score = w_.let(score);
    return scores;
  }

  /// One update of the online softmax. It gives the unnormalised probabilities, and rescales what came
  /// before.
  Fragments update_softmax(const RowTile& tile, Exprs scores) const {
    // This maximum may drop a NaN, since the NaN reaches the result through the denominator anyway.
    const auto larger = [&](const Expr& a, const Expr& b) {
      return w_.call(codegen::Call::Callee::quick_max, {a, b});
    };
    const std::array before = {w_.get(tile.largest[0]), w_.get(tile.largest[1])};
    std::array largest = before;
    for (size_t i = 0; i < scores.size(); ++i)
      largest.at(half_of(i)) = larger(largest.at(half_of(i)), scores[i]);
    for (const int bit : {1, 2}) {
      for (Expr& most : largest) most = larger(most, w_.shuffle_xor(most, bit));
    }

    const auto weight_of = [&](const Expr& score, size_t half) {
      const Expr exponent =
          (score - shift_for(largest.at(half))) * real(scale_.value_or(1) * std::numbers::log2e);
      return w_.let(make(ir::Op::quick_exp2, {exponent}));
    };
    const std::array rescale = {weight_of(before[0], 0), weight_of(before[1], 1)};
    std::array totals = {w_.get(tile.totals[0]) * rescale[0], w_.get(tile.totals[1]) * rescale[1]};
    for (size_t i = 0; i < scores.size(); ++i) {
      scores[i] = weight_of(scores[i], half_of(i));
      totals.at(half_of(i)) = w_.let(totals.at(half_of(i)) + scores[i]);
    }
    for (const size_t half : {0, 1}) {
      w_.set(tile.largest.at(half), largest.at(half));
      w_.set(tile.totals.at(half), totals.at(half));
    }
    for (const codegen::Fragment output : tile.outputs) {
      Exprs sums = w_.sums_of(output);
      for (size_t i = 0; i < sums.size(); ++i) sums[i] = sums[i] * rescale.at(half_of(i));
      w_.set(output, sums);
    }
    Fragments probabilities = new_fragments(Role::left, block_.keys);
    for (size_t i = 0; i < probabilities.size(); ++i)
      w_.set(probabilities[i],
             w_.pack(attention_.type(), std::span(scores).subspan(i * mma::kSums, mma::kSums)));
    return probabilities;
  }

  void add_key_tile(const Expr& first_key) const {
    std::vector<Fragments> queries;
    std::vector<Fragments> products;
    std::vector<Fragments> outputs;
    for (const RowTile& tile : tiles_) {
      queries.push_back(tile.queries);
      products.push_back(new_fragments(Role::accumulator, block_.keys));
      outputs.push_back(tile.outputs);
    }
    multiply(products, queries, keys_, true);
    std::vector<Fragments> probabilities;
    for (size_t i = 0; i < tiles_.size(); ++i)
      probabilities.push_back(update_softmax(tiles_[i], scores_of(tiles_[i], products[i], first_key)));
    multiply(outputs, probabilities, values_, false);
  }

  void store() const {
    std::vector<ir::Store> all;
    for (const RowTile& tile : tiles_) {
      std::array<Expr, 2> totals;
      std::array<Expr, 2> largest;
      for (const size_t half : {0, 1}) {
        Expr& total = totals.at(half) = w_.get(tile.totals.at(half));
        for (const int bit : {1, 2}) total = w_.let(total + w_.shuffle_xor(total, bit));
        largest.at(half) = w_.get(tile.largest.at(half)) * real(scale_.value_or(1));
      }
      for (size_t i = 0; i < tile.outputs.size(); ++i) {
        const Exprs sums = w_.sums_of(tile.outputs[i]);
        for (int j = 0; j < mma::kSums; ++j) {
          const Expr query = tile.first_query + mma::row_of_sum(lane_, j);
          const Expr feature = i * mma::kSide + mma::column_of_sum(lane_, j);
          append_stores_at(all, attention_.stores, {place_.batch, query, feature},
                           {sums[j], totals.at(half_of(j)), largest.at(half_of(j))},
                           lt(query, attention_.queries()) & lt(feature, attention_.value_features()));
        }
      }
    }
    store_together(w_, all);
  }

  codegen::Writer& w_;
  const Attention& attention_;
  const MmaAttentionBlock& block_;
  const std::optional<double> scale_ = attention_.plain_scale();
  QueryBlock place_;
  SharedRows keys_;
  SharedRows values_;
  Expr lane_;
  std::vector<RowTile> tiles_;
};

}  // namespace

int threads_of(const MmaAttentionBlock& block) {
  return block.queries / block.row_tiles / mma::kSide * mma::kLanes;
}

std::optional<MmaAttentionBlock> choose_mma_attention_block(plan::Site& site, const Attention& attention) {
  const Target& target = site.target;
  const bool has_type = attention.type() == DataType::f16 ||
                        (attention.type() == DataType::bf16 && target.has_bfloat16_matrices);
  if (!target.has_mma_layout || !has_type || site.knob("in_registers", 1, {0, 1}) == 0) return std::nullopt;

  const int64_t all_queries = attention.queries().bounds().max;
  const auto groups_with = [&](int queries) {
    return attention.batches().bounds().max * ceil_div(all_queries, queries);
  };
  const int usual_queries =
      all_queries > 64 && 4 * groups_with(128) >= 3 * int64_t{target.processors} ? 128 : 64;
  const auto queries = static_cast<int>(site.knob("queries", usual_queries, {16, 32, 64, 128, 256}));
  // Two row tiles halve the reads of shared memory, but leave fewer subgroups to hide the softmax.
  const int usual_tiles =
      queries >= 128 && 2 * groups_with(queries) >= 3 * int64_t{target.processors} ? 2 : 1;
  const auto most_tiles = static_cast<int>(site.knob("row_tiles", usual_tiles, {1, 2}));
  const auto most_keys =
      static_cast<int>(site.knob("keys", attention.keys().bounds().max <= 32 ? 32 : 64, {16, 32, 64, 128}));
  for (int row_tiles = std::min(most_tiles, queries / mma::kSide); row_tiles >= 1; --row_tiles) {
    for (int keys = most_keys; keys >= std::min(most_keys, 32); keys /= 2) {
      const MmaAttentionBlock block = {queries, keys, row_tiles};
      if (mma_block_fits(attention, block, target)) return block;
    }
  }
  return std::nullopt;
}

void write_mma_attention(codegen::Writer& writer, const Attention& attention,
                         const MmaAttentionBlock& block) {
  MmaAttentionWriter(writer, attention, block).write();
}

}  // namespace nnpass::portable
