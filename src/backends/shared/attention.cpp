// shared.attention: attention with an online softmax. A workgroup takes some queries through all their keys,
// a round at a time, and the scores get no further than its shared memory.
//
// A team of threads keeps the statistics and sums of a few queries. Both products are done on the subgroups'
// matrix tiles where the device has those, and otherwise by the teams themselves.
#include "optimize/attention.h"

#include <algorithm>
#include <cmath>

#include "backends/shared/attention_parts.h"
#include "backends/shared/kernels.h"
#include "backends/shared/products.h"
#include "backends/shared/shared_rows.h"
#include "backends/shared/step.h"
#include "backends/shared/teamwork.h"
#include "base/integers.h"
#include "ir/rewrite.h"
#include "kernel/coalesce.h"

namespace nnpass::backends::shared {
namespace {

using ir::Expr;
using optimize::Attention;
using Exprs = std::vector<Expr>;

constexpr int kTeamSize = 8;
constexpr int kQuad = 4;

struct AttentionBlock {
  int queries;
  int keys;  ///< In a round.
  int team_queries;
  bool uses_tiles;

  int threads() const { return queries / team_queries * kTeamSize; }

  enum Array : uint8_t { kQueries, kKeys, kValues, kWeights, kProducts };
  std::vector<SharedRows> arrays(const Attention& attention) const {
    const auto width = static_cast<int>(round_up(attention.features(), uses_tiles ? 16 : 8));
    const auto value_width = static_cast<int>(round_up(attention.value_features(), kTeamSize * kQuad));
    const DataType type = attention.type();
    std::vector<SharedRows> all = {{type, queries, width}, {type, keys, width}, {type, keys, value_width}};
    all.push_back({uses_tiles ? type : DataType::f32, queries, keys});
    if (uses_tiles) all.push_back({DataType::f32, queries, std::max(keys, value_width)});
    return all;
  }

  bool fits(const Attention& attention, const Target& target) const {
    int bytes = target.subgroup_size < kTeamSize ? 2 * 4 * threads() * team_queries : 0;
    for (const SharedRows& array : arrays(attention)) bytes += array.bytes();
    return bytes <= std::min(target.max_shared_bytes, 48 * 1024) && threads() <= target.max_workgroup_size &&
           (!uses_tiles || threads() % target.subgroup_size == 0);
  }
};

class AttentionGroup {
 public:
  /// `attention` is flattened.
  AttentionGroup(kernel::Writer& writer, const Target& target, const Attention& attention,
                 const AttentionBlock& block)
      : w_(writer), target_(target), attention_(attention), block_(block), arrays_(block.arrays(attention)) {
    for (SharedRows& array : arrays_) array.memory = w_.shared(array.bytes());
    const Expr blocks = ceil_div(attention.queries(), block.queries);
    batch_ = w_.let_below(w_.group() / blocks, attention.batches());
    first_query_ = w_.let_below(w_.group() % blocks, blocks) * block.queries;
    member_ = w_.let_below(w_.thread() % kTeamSize, kTeamSize);
    const Expr last_query = min(first_query_ + block.queries, attention.queries()) - 1;
    end_ = w_.let(substitute(attention.key_end, ir::Variable::axis, {batch_, last_query}));

    const Expr zero = ir::number(DataType::f32, 0);
    const int teams = block.queries / block.team_queries;
    for (int i = 0; i < block.team_queries; ++i) {
      Query query = {w_.let_below(w_.thread() / kTeamSize + i * teams, block.queries),
                     w_.variable(ir::number(DataType::f32, -INFINITY)), w_.variable(zero)};
      for (int j = 0; j < array(AttentionBlock::kValues).width / kTeamSize; ++j)
        query.sums.push_back(w_.variable(zero));
      queries_.push_back(std::move(query));
    }
  }

  void write() {
    const RowsInTransit queries(w_, attention_.query, array(AttentionBlock::kQueries));
    const RowsInTransit keys(w_, attention_.key, array(AttentionBlock::kKeys));
    const RowsInTransit values(w_, attention_.value, array(AttentionBlock::kValues));
    queries.fetch(batch_, first_query_, attention_.queries());
    // Direct3D's compiler allows no barrier in a loop whose length comes from a buffer.
    const bool goes_through_all = target_.api == Api::d3d12 && attention_.key_end.has_load();
    const Expr rounds = ceil_div(goes_through_all ? attention_.keys() : end_, block_.keys);
    Expr turn;
    const auto fetch = [&](const Expr& round) {
      turn = round;
      for (const RowsInTransit* rows : {&keys, &values}) rows->fetch(batch_, round * block_.keys, end_);
    };
    const auto publish = [&] {
      w_.when(eq(turn, 0), [&] { queries.publish(); });
      keys.publish();
      values.publish();
    };
    pipeline_rounds(w_, rounds, fetch, publish, [&] {
      weigh(block_.uses_tiles ? products_on_tiles() : products_in_team(), (turn - 1) * block_.keys);
      w_.barrier();
      block_.uses_tiles ? add_values_on_tiles() : add_values_in_team();
    });
    store();
  }

 private:
  struct Query {
    Expr row;
    kernel::Variable largest;
    /// Of this thread's keys alone.
    kernel::Variable total;
    std::vector<kernel::Variable> sums;
  };

  const SharedRows& array(AttentionBlock::Array which) const { return arrays_[which]; }
  int own_keys() const { return block_.keys / kTeamSize; }
  Expr key_of(int i) const { return block_.uses_tiles ? member_ * own_keys() + i : member_ + i * kTeamSize; }
  Expr feature_of(size_t i) const { return (member_ + i / kQuad * kTeamSize) * kQuad + i % kQuad; }

  Exprs quad(AttentionBlock::Array which, const Expr& row, const Expr& column) const {
    return w_.load(array(which).memory, array(which).type, array(which).offset(row, column), kQuad);
  }

  void multiply_tiles(const SharedRows& left, const SharedRows& right, bool right_is_turned) const {
    multiply_on_tiles(w_, target_, left, right, right_is_turned, array(AttentionBlock::kProducts));
  }

  /// For each of the thread's queries, each of its keys.
  Exprs products_on_tiles() const {
    multiply_tiles(array(AttentionBlock::kQueries), array(AttentionBlock::kKeys), true);
    Exprs products;
    for (const Query& query : queries_) {
      for (int i = 0; i < own_keys(); i += kQuad)
        std::ranges::copy(quad(AttentionBlock::kProducts, query.row, key_of(i)),
                          std::back_inserter(products));
    }
    return products;
  }

  Exprs products_in_team() const {
    std::vector<kernel::Variable> sums(queries_.size() * own_keys());
    for (kernel::Variable& sum : sums) sum = w_.variable(ir::number(DataType::f32, 0));
    w_.loop(
        array(AttentionBlock::kKeys).width / kQuad,
        [&](const Expr& step) {
          std::vector<Exprs> lefts;
          for (const Query& query : queries_)
            lefts.push_back(quad(AttentionBlock::kQueries, query.row, step * kQuad));
          for (int i = 0; i < own_keys(); ++i) {
            const Exprs right = quad(AttentionBlock::kKeys, key_of(i), step * kQuad);
            for (size_t row = 0; row < lefts.size(); ++row) {
              Expr sum = w_.get(sums[row * own_keys() + i]);
              for (int k = 0; k < kQuad; ++k) sum = sum + lefts[row][k] * right[k];
              w_.set(sums[row * own_keys() + i], sum);
            }
          }
        },
        !wants_short_kernels(target_));
    Exprs products;
    for (const kernel::Variable sum : sums) products.push_back(w_.get(sum));
    return products;
  }

  /// Puts the weights in shared memory, and shrinks what has been summed if a query has a new largest score.
  void weigh(Exprs scores, const Expr& first_key) const {
    // A NaN need not win: it spoils the total anyway.
    const Expr a = ir::local(0, DataType::f32);
    const Expr b = ir::local(1, DataType::f32);
    const ir::Reduce larger = {.combine = {select(lt(a, b), b, a)}};
    Exprs largest;
    for (const Query& query : queries_) {
      const Expr number = min(first_query_ + query.row, attention_.queries() - 1);
      Expr& most = largest.emplace_back(w_.get(query.largest));
      for (int i = 0; i < own_keys(); ++i) {
        Expr& score = scores[(largest.size() - 1) * own_keys() + i];
        const Expr key = first_key + key_of(i);
        const Expr placed = substitute(attention_.score, ir::Variable::axis, {batch_, number, key});
        score = w_.let(guarded(lt(key, end_), substitute(placed, ir::Variable::result, {score}),
                               ir::number(DataType::f32, -INFINITY)));
        most = combined(larger, {most}, {score})[0];
      }
    }
    largest = combine_in_team(w_, target_, {kTeamSize}, larger, largest);

    const SharedRows& weights = array(AttentionBlock::kWeights);
    const int run = block_.uses_tiles ? std::min(own_keys(), 8) : 1;
    for (size_t row = 0; row < queries_.size(); ++row) {
      const Query& query = queries_[row];
      const auto weight_of = [&](const Expr& score) {
        return w_.let(make(ir::Op::exp, {score - shift_for(largest[row])}));
      };
      const Expr shrink = weight_of(w_.get(query.largest));
      Expr total = w_.get(query.total) * shrink;
      const std::span own = std::span(scores).subspan(row * own_keys(), own_keys());
      for (Expr& score : own) total = total + (score = weight_of(score));
      for (int i = 0; i < own_keys(); i += run)
        w_.store(weights.memory, weights.type, weights.offset(query.row, key_of(i)), own.subspan(i, run));
      w_.set(query.largest, largest[row]);
      w_.set(query.total, total);
      for (const kernel::Variable sum : query.sums) w_.set(sum, w_.get(sum) * shrink);
    }
  }

  void add_values_on_tiles() const {
    multiply_tiles(array(AttentionBlock::kWeights), array(AttentionBlock::kValues), false);
    for (const Query& query : queries_) {
      for (size_t i = 0; i < query.sums.size(); i += kQuad) {
        const Exprs more = quad(AttentionBlock::kProducts, query.row, feature_of(i));
        for (int j = 0; j < kQuad; ++j) w_.set(query.sums[i + j], w_.get(query.sums[i + j]) + more[j]);
      }
    }
  }

  void add_values_in_team() const {
    w_.loop(
        block_.keys / kQuad,
        [&](const Expr& step) {
          std::vector<Exprs> weights;
          for (const Query& query : queries_)
            weights.push_back(quad(AttentionBlock::kWeights, query.row, step * kQuad));
          for (size_t i = 0; i < queries_[0].sums.size(); i += kQuad) {
            std::vector<Exprs> values;
            for (int k = 0; k < kQuad; ++k)
              values.push_back(quad(AttentionBlock::kValues, step * kQuad + k, feature_of(i)));
            for (size_t place = 0; place < queries_.size() * kQuad; ++place) {
              const kernel::Variable variable = queries_[place / kQuad].sums[i + place % kQuad];
              Expr sum = w_.get(variable);
              for (int k = 0; k < kQuad; ++k)
                sum = sum + weights[place / kQuad][k] * values[k][place % kQuad];
              w_.set(variable, sum);
            }
          }
        },
        !wants_short_kernels(target_));
  }

  void store() const {
    Exprs totals;
    for (const Query& query : queries_) totals.push_back(w_.get(query.total));
    totals = combine_in_team(w_, target_, {kTeamSize}, ir::Reduce::sum({}, totals[0]), totals);
    std::vector<ir::Store> all;
    for (size_t row = 0; row < queries_.size(); ++row) {
      const Query& query = queries_[row];
      const Expr number = first_query_ + query.row;
      const Expr largest = w_.get(query.largest);
      for (size_t i = 0; i < query.sums.size(); ++i) {
        append_stores_at(all, attention_.stores, {batch_, number, feature_of(i)},
                         {w_.get(query.sums[i]), totals[row], largest},
                         lt(number, attention_.queries()) & lt(feature_of(i), attention_.value_features()));
      }
    }
    store_together(w_, all);
  }

  kernel::Writer& w_;
  const Target& target_;
  const Attention& attention_;
  const AttentionBlock& block_;
  std::vector<SharedRows> arrays_;
  Expr batch_;
  Expr first_query_;
  Expr member_;
  Expr end_;
  std::vector<Query> queries_;
};

void add_attention_step(plan::Builder& builder, Attention attention, const AttentionBlock& block) {
  Step step(builder);
  for (Expr* expr : {&attention.query.element, &attention.key.element, &attention.value.element,
                     &attention.score, &attention.key_end}) {
    *expr = step.flatten(*expr);
  }
  attention.stores = step.flatten(attention.stores);
  kernel::Writer w = step.begin(
      "attention", attention.batches() * ceil_div(attention.queries(), block.queries), block.threads());
  AttentionGroup(w, step.target(), attention, block).write();
  step.finish(std::move(w));
}

std::optional<AttentionBlock> choose_attention_block(plan::Site& site, const Attention& attention) {
  const Target& target = site.target;
  const bool has_tiles = attention.type() == DataType::f16 && has_tiles_within_16(target) &&
                         site.knob("matrix_tiles", 1, {0, 1}) != 0;
  int usual = wants_short_kernels(target) ? 16 : 64;
  // On tiles, a multiprocessor is busy with one workgroup; without them it needs several.
  const int64_t enough = int64_t{target.processors} * (has_tiles ? 1 : 4);
  const int64_t all_queries = attention.queries().bounds().max;
  while (usual > 16 && (usual / 2 >= all_queries ||
                        attention.batches().bounds().max * ceil_div(all_queries, usual / 2) <= enough))
    usual /= 2;
  const auto most_queries = static_cast<int>(site.knob("queries", usual, {16, 32, 64}));
  const auto most_keys =
      static_cast<int>(site.knob("keys", wants_short_kernels(target) ? 32 : 64, {32, 64, 128}));
  for (int keys = most_keys; has_tiles && keys >= 32; keys /= 2) {
    for (int queries = most_queries; queries >= 16; queries /= 2) {
      const AttentionBlock block = {queries, keys, std::max(queries / 32, 1), true};
      if (block.fits(attention, target)) return block;
    }
  }
  for (int keys = wants_short_kernels(target) ? 16 : 32; keys >= kTeamSize; keys /= 2) {
    for (int queries = most_queries; queries >= keys / 2; queries /= 2) {
      const AttentionBlock block = {queries, keys, std::max(queries / 16, 1), false};
      if (block.fits(attention, target)) return block;
    }
  }
  return std::nullopt;
}

}  // namespace

plan::Answer offer_attention(plan::Site& site) {
  const std::optional<Attention> attention = optimize::attention_from(site.graph, site.uses, site.id);
  if (!attention) return plan::Decline{"not the first product of an attention"};
  const auto block = choose_attention_block(site, *attention);
  if (!block) return plan::Decline{"its heads are too wide for the shared memory"};
  const int64_t groups =
      attention->batches().bounds().max * ceil_div(attention->queries().bounds().max, block->queries);
  const auto pieces = static_cast<int>(
      site.knob("key_pieces", usual_key_pieces(site.target, *attention, groups), {1, 2, 4, 8, 16, 32}));
  const auto build = [attention = *attention, block = *block, pieces](plan::Builder& builder) {
    add_in_key_pieces(builder, attention, pieces,
                      [&](const Attention& part) { add_attention_step(builder, part, block); });
  };
  return plan::Offer{.also_covers = attention->later_nodes, .build = build};
}

}  // namespace nnpass::backends::shared
