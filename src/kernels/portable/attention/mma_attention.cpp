#include "kernels/portable/attention/mma_attention.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/integers.h"
#include "codegen/mma_layout.h"
#include "kernels/portable/attention/attention_parts.h"
#include "kernels/portable/attention/scaled_parts.h"
#include "kernels/portable/parts/float32_parts.h"
#include "kernels/portable/parts/shared_rows.h"
#include "kernels/portable/parts/step_builder.h"

namespace nnpass::portable {
namespace {

using ir::Expr;
using match::Attention;
namespace mma = codegen::mma;

/// Of one part. The others follow it in the same memory.
SharedRows key_tile_of(const Attention& attention, const MmaAttentionBlock& block, int features) {
  return {block.parts > 1 ? DataType::bf16 : attention.type(), block.keys,
          static_cast<int>(round_up(features, mma::kSide))};
}

bool mma_block_fits(const Attention& attention, const MmaAttentionBlock& block, const Target& target) {
  constexpr int kMostRegisters = 232;
  const SharedRows keys = key_tile_of(attention, block, attention.features());
  const SharedRows values = key_tile_of(attention, block, attention.value_features());
  const int fetched =
      block.keys * (keys.width + values.width) * byte_size(attention.type()) / 4 / threads_of(block);
  const int factors = block.parts * keys.width / 4 + (block.parts - 1) * (block.keys / 4 + 2 * mma::kSums);
  const int registers = 36 + fetched + block.row_tiles * (factors + values.width / 2 + block.keys / 2);
  return block.parts * (keys.bytes() + values.bytes()) <= target.max_shared_bytes &&
         registers <= std::min(kMostRegisters, profile_of(target).registers / threads_of(block));
}

/// Stages keys or values, and splits them if they are float32.
class KeyStager : public RowStager {
 public:
  KeyStager(codegen::Writer& writer, const ir::Operand& operand, const SharedRows& to, int parts)
      : RowStager(writer, operand, to, operand.type), parts_(parts) {}

 private:
  void store(const Vector& vector, std::vector<Expr> words) const override {
    if (parts_ == 1) return RowStager::store(vector, std::move(words));
    const auto split = split_into_words(w_.unpack(type_, words, to_.vector_width()), parts_);
    for (int part = 0; part < parts_; ++part)
      w_.store_words(to_.chunk(part * to_.rows + vector.row, vector.column), split[part]);
  }

  int parts_;
};

class MmaAttentionWriter {
 public:
  MmaAttentionWriter(codegen::Writer& writer, const Attention& attention, const MmaAttentionBlock& block)
      : w_(writer),
        attention_(attention),
        block_(block),
        place_(writer, attention, block.queries),
        keys_(key_tile_of(attention, block, attention.features())),
        values_(key_tile_of(attention, block, attention.value_features())),
        lane_(w_.let_below(w_.thread() % mma::kLanes, mma::kLanes)) {
    for (SharedRows* tile : {&keys_, &values_}) tile->memory = w_.shared(block.parts * tile->bytes());
  }

  void write() {
    KeyStager keys(w_, attention_.key, keys_, block_.parts);
    KeyStager values(w_, attention_.value, values_, block_.parts);
    const auto fetch = [&](const Expr& key_tile) {
      for (KeyStager* rows : {&keys, &values})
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
  /// A left factor of 16 rows, by tile along K and then by part.
  using Factor = std::vector<Fragments>;
  using Role = codegen::Fragment::Role;

  /// 16 queries. A lane has a part in two of them.
  struct RowTile {
    Expr first_query;
    Factor queries;
    Fragments outputs;
    std::array<codegen::Variable, 2> largest;
    /// The softmax denominators, over this lane's keys only.
    std::array<codegen::Variable, 2> totals;
  };

  static Expr real(double value) { return ir::number(DataType::f32, value); }
  static size_t half_of(size_t sum) { return sum / 2 % 2; }

  Fragments new_fragments(Role role, size_t count) const {
    Fragments fragments(count);
    for (codegen::Fragment& fragment : fragments)
      fragment = w_.fragment(role, {mma::kSide, mma::kSide, mma::kSide, keys_.type});
    return fragments;
  }

  /// The parts of one tile of a left factor, given the lane's elements in the order of its words.
  Fragments left_tile_of(const Exprs& elements, bool are_finite) const {
    Fragments parts = new_fragments(Role::left, block_.parts);
    const std::vector<Exprs> words = block_.parts == 1 ? std::vector<Exprs>{w_.pack(keys_.type, elements)}
                                                       : split_into_words(elements, block_.parts, are_finite);
    for (int part = 0; part < block_.parts; ++part) w_.set(parts[part], words[part]);
    return parts;
  }

  /// A query past the end repeats the last.
  Expr query_at(const RowTile& tile, size_t half) const {
    return min(tile.first_query + mma::line_of<Expr>(lane_, half), attention_.queries() - 1);
  }

  RowTile start_row_tile(int number) const {
    const Expr subgroup = w_.let_below(w_.thread() / mma::kLanes, w_.threads() / mma::kLanes);
    RowTile tile = {place_.first_query + (subgroup * block_.row_tiles + number) * mma::kSide,
                    {},
                    new_fragments(Role::accumulator, values_.width / mma::kSide),
                    {w_.variable(real(-INFINITY)), w_.variable(real(-INFINITY))},
                    {w_.variable(real(0)), w_.variable(real(0))}};
    for (int first = 0; first < keys_.width; first += mma::kSide) {
      Exprs elements;
      for (int i = 0; i < mma::kSums; ++i) {
        const Expr feature = first + mma::column_of_sum(lane_, i);
        elements.push_back(guarded(lt(feature, attention_.features()),
                                   attention_.query.at({place_.batch, query_at(tile, half_of(i)), feature})));
      }
      tile.queries.push_back(left_tile_of(load_together(w_, std::move(elements)), false));
    }
    return tile;
  }

  /// Adds the products for one tile of columns to `orders`, which go by row tile and then by order.
  void multiply_column(const std::vector<Fragments>& orders, const std::vector<Factor>& lefts,
                       const SharedRows& right, bool rows_are_columns, int column) const {
    const codegen::Fragment factor = new_fragments(Role::right, 1)[0];
    for (int k = 0; k < std::ssize(lefts[0]); ++k) {
      for (int part = 0; part < block_.parts; ++part) {
        const int row = part * right.rows + (rows_are_columns ? column : k) * mma::kSide;
        w_.load_fragment(factor, right.chunk(row, (rows_are_columns ? k : column) * mma::kSide),
                         right.pitch(), rows_are_columns);
        for (size_t tile = 0; tile < lefts.size(); ++tile) {
          for (int order = part; order < block_.parts; ++order)
            w_.multiply(orders[tile][order], lefts[tile][k][order - part], factor);
        }
      }
    }
  }

  /// sums[tile] += lefts[tile] * right, for all of the subgroup's row tiles.
  void multiply(const std::vector<Fragments>& sums, const std::vector<Factor>& lefts, const SharedRows& right,
                bool rows_are_columns) const {
    for (int column = 0; column < std::ssize(sums[0]); ++column) {
      std::vector<Fragments> orders;
      for (const Fragments& row : sums)
        orders.push_back(block_.parts == 1 ? Fragments{row[column]}
                                           : new_fragments(Role::accumulator, block_.parts));
      multiply_column(orders, lefts, right, rows_are_columns, column);
      for (size_t tile = 0; block_.parts > 1 && tile < sums.size(); ++tile)
        add_orders(sums[tile][column], orders[tile]);
    }
  }

  void add_orders(codegen::Fragment accumulator, const Fragments& orders) const {
    std::vector<Exprs> by_sum(mma::kSums);
    for (const codegen::Fragment order : orders) {
      const Exprs sums = w_.sums_of(order);
      for (int i = 0; i < mma::kSums; ++i) by_sum[i].push_back(sums[i]);
    }
    Exprs sums = w_.sums_of(accumulator);
    for (int i = 0; i < mma::kSums; ++i) sums[i] = sums[i] + w_.let(sum_of_orders(by_sum[i]));
    w_.set(accumulator, sums);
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
  Factor update_softmax(const RowTile& tile, Exprs scores) const {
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
    Factor probabilities;
    for (auto first = scores.begin(); first != scores.end(); first += mma::kSums)
      probabilities.push_back(left_tile_of({first, first + mma::kSums}, true));
    return probabilities;
  }

  void add_key_tile(const Expr& first_key) const {
    std::vector<Factor> queries;
    std::vector<Fragments> products;
    std::vector<Fragments> outputs;
    for (const RowTile& tile : tiles_) {
      queries.push_back(tile.queries);
      products.push_back(new_fragments(Role::accumulator, block_.keys / mma::kSide));
      outputs.push_back(tile.outputs);
    }
    multiply(products, queries, keys_, true);
    std::vector<Factor> probabilities;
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
  // Two parts have more bits than TF32.
  const bool splits = attention.type() == DataType::f32 && splits_float32(target);
  const auto needs_float32 = [&](ir::NodeId id) { return site.graph.nodes[id].needs_float32; };
  const bool may_round = site.allows_tf32 && std::ranges::none_of(attention.later_nodes, needs_float32);
  const int parts = !splits ? 1 : may_round ? 2 : kFloat32Parts;
  if (!target.has_mma_layout || !(has_type || splits)) return std::nullopt;

  const int64_t all_queries = attention.queries().bounds().max;
  const auto groups_with = [&](int queries) {
    return attention.batches().bounds().max * ceil_div(all_queries, queries);
  };
  // In parts it needs 256 threads to hold a key tile, and a short attention leaves most of the device idle.
  const bool pays = !splits || (all_queries > 64 && groups_with(128) * attention.keys().bounds().max >=
                                                        128 * int64_t{target.processors});
  // A prompt's attention over a key-value cache took twice as long in this form.
  const bool has_cache = !splits && attention.key_end.has_load();
  if (site.knob("in_registers", pays && !has_cache ? 1 : 0, {0, 1}) == 0) return std::nullopt;
  const int usual_queries =
      splits || (all_queries > 64 && 2 * groups_with(128) >= target.processors) ? 128 : 64;
  const auto queries = static_cast<int>(site.knob("queries", usual_queries, {16, 32, 64, 128, 256}));
  // Two row tiles halve the reads of shared memory, but leave fewer subgroups to hide the softmax.
  const int usual_tiles =
      queries >= 128 && 2 * groups_with(queries) >= 3 * int64_t{target.processors} ? 2 : 1;
  const auto most_tiles = static_cast<int>(site.knob("row_tiles", usual_tiles, {1, 2}));
  const auto most_keys =
      static_cast<int>(site.knob("keys", attention.keys().bounds().max <= 32 ? 32 : 64, {16, 32, 64, 128}));
  for (int row_tiles = std::min(most_tiles, queries / mma::kSide); row_tiles >= 1; --row_tiles) {
    for (int keys = most_keys; keys >= std::min(most_keys, row_tiles == 1 ? 16 : 32); keys /= 2) {
      const MmaAttentionBlock block = {queries, keys, row_tiles, parts};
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
