// shared.attention: flash attention, which is tiled attention with an online softmax. The scores never leave
// shared memory.
//
// Tiling: a workgroup takes a block of queries and loops over tiles of keys and values, fetching the next
// tile while it multiplies this one. Eight threads share each query's running maximum, softmax denominator
// and output accumulators. Both GEMMs use cooperative matrices where the device has them, and scalar
// multiply-adds otherwise. With few queries, the keys are also split across workgroups (attention_parts.h).
//
// Where the layout of a fragment is known, the kernel of mma_attention.h takes its place.
#include "match/attention.h"
#include "target/apis.h"

#include <algorithm>
#include <cmath>

#include "base/integers.h"
#include "codegen/coalesce.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/portable/attention/attention_parts.h"
#include "kernels/portable/attention/mma_attention.h"
#include "kernels/portable/gemm/gemm.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/parts/all_reduce.h"
#include "kernels/portable/parts/shared_rows.h"
#include "kernels/portable/parts/step_builder.h"
#include "plan/cost.h"

namespace nnpass::portable {
namespace {

using ir::Expr;
using match::Attention;
using Exprs = std::vector<Expr>;

constexpr int kThreadsPerQuery = 8;
constexpr int kQuad = 4;

struct AttentionBlock {
  int queries;
  int keys;  ///< In one key tile.
  int queries_per_thread;
  bool uses_matrices;

  int threads() const { return queries / queries_per_thread * kThreadsPerQuery; }

  enum Array : uint8_t { kQueries, kKeys, kValues, kProbabilities, kProducts };
  std::vector<SharedRows> arrays(const Attention& attention) const {
    const auto width = static_cast<int>(round_up(attention.features(), uses_matrices ? 16 : 8));
    const auto value_width = static_cast<int>(round_up(attention.value_features(), kThreadsPerQuery * kQuad));
    const DataType type = attention.type();
    std::vector<SharedRows> all = {{type, queries, width}, {type, keys, width}, {type, keys, value_width}};
    all.push_back({uses_matrices ? type : DataType::f32, queries, keys});
    if (uses_matrices) all.push_back({DataType::f32, queries, std::max(keys, value_width)});
    return all;
  }

  bool fits(const Attention& attention, const Target& target) const {
    int bytes = target.subgroup_size < kThreadsPerQuery ? 2 * 4 * threads() * queries_per_thread : 0;
    for (const SharedRows& array : arrays(attention)) bytes += array.bytes();
    return bytes <= std::min(target.max_shared_bytes, 48 * 1024) && threads() <= target.max_workgroup_size &&
           (!uses_matrices || threads() % target.subgroup_size == 0);
  }
};

class AttentionWriter {
 public:
  /// `attention` is flattened.
  AttentionWriter(codegen::Writer& writer, const Target& target, const Attention& attention,
                  const AttentionBlock& block)
      : w_(writer),
        target_(target),
        attention_(attention),
        block_(block),
        arrays_(block.arrays(attention)),
        place_(writer, attention, block.queries) {
    for (SharedRows& array : arrays_) array.memory = w_.shared(array.bytes());
    rank_ = w_.let_below(w_.thread() % kThreadsPerQuery, kThreadsPerQuery);

    const Expr zero = ir::number(DataType::f32, 0);
    const int queries_at_once = block.queries / block.queries_per_thread;
    for (int i = 0; i < block.queries_per_thread; ++i) {
      Query query = {w_.let_below(w_.thread() / kThreadsPerQuery + i * queries_at_once, block.queries),
                     w_.variable(ir::number(DataType::f32, -INFINITY)), w_.variable(zero)};
      for (int j = 0; j < array(AttentionBlock::kValues).width / kThreadsPerQuery; ++j)
        query.accumulators.push_back(w_.variable(zero));
      queries_.push_back(std::move(query));
    }
  }

  void write() {
    RowStager queries(w_, attention_.query, array(AttentionBlock::kQueries));
    RowStager keys(w_, attention_.key, array(AttentionBlock::kKeys));
    RowStager values(w_, attention_.value, array(AttentionBlock::kValues));
    queries.fetch(place_.batch, place_.first_query, attention_.queries());
    const bool goes_through_all =
        !traits_of(target_.api).has_barriers_in_any_loop && attention_.key_end.has_load();
    const Expr key_tiles = ceil_div(goes_through_all ? attention_.keys() : place_.key_end, block_.keys);
    Expr fetched_tile;
    const auto fetch = [&](const Expr& key_tile) {
      fetched_tile = key_tile;
      for (RowStager* rows : {&keys, &values})
        rows->fetch(place_.batch, key_tile * block_.keys, place_.key_end);
    };
    const auto stage = [&] {
      w_.when(eq(fetched_tile, 0), [&] { queries.stage(); });
      keys.stage();
      values.stage();
    };
    pipelined_main_loop(w_, key_tiles, fetch, stage, [&] {
      update_softmax(block_.uses_matrices ? scores_on_matrices() : scores_on_scalars(),
                     (fetched_tile - 1) * block_.keys);
      w_.barrier();
      block_.uses_matrices ? add_values_on_matrices() : add_values_on_scalars();
    });
    store();
  }

 private:
  struct Query {
    Expr row;
    codegen::Variable largest;
    /// The softmax denominator, over this thread's keys only.
    codegen::Variable total;
    std::vector<codegen::Variable> accumulators;
  };

  const SharedRows& array(AttentionBlock::Array which) const { return arrays_[which]; }
  int own_keys() const { return block_.keys / kThreadsPerQuery; }
  Expr key_of(int i) const {
    return block_.uses_matrices ? rank_ * own_keys() + i : rank_ + i * kThreadsPerQuery;
  }
  Expr feature_of(size_t i) const { return (rank_ + i / kQuad * kThreadsPerQuery) * kQuad + i % kQuad; }

  Exprs quad(AttentionBlock::Array which, const Expr& row, const Expr& column) const {
    return w_.load(array(which).memory, array(which).type, array(which).offset(row, column), kQuad);
  }

  void multiply_tiles(const SharedRows& left, const SharedRows& right, bool right_is_transposed) const {
    multiply_in_shared_memory(w_, target_, left, right, right_is_transposed,
                              array(AttentionBlock::kProducts));
  }

  /// The dot product of each of the thread's queries with each of its keys.
  Exprs scores_on_matrices() const {
    multiply_tiles(array(AttentionBlock::kQueries), array(AttentionBlock::kKeys), true);
    Exprs products;
    for (const Query& query : queries_) {
      for (int i = 0; i < own_keys(); i += kQuad)
        std::ranges::copy(quad(AttentionBlock::kProducts, query.row, key_of(i)),
                          std::back_inserter(products));
    }
    return products;
  }

  Exprs scores_on_scalars() const {
    std::vector<codegen::Variable> accumulators(queries_.size() * own_keys());
    for (codegen::Variable& sum : accumulators) sum = w_.variable(ir::number(DataType::f32, 0));
    w_.loop(
        array(AttentionBlock::kKeys).width / kQuad,
        [&](const Expr& k_step) {
          std::vector<Exprs> lefts;
          for (const Query& query : queries_)
            lefts.push_back(quad(AttentionBlock::kQueries, query.row, k_step * kQuad));
          for (int i = 0; i < own_keys(); ++i) {
            const Exprs right = quad(AttentionBlock::kKeys, key_of(i), k_step * kQuad);
            for (size_t row = 0; row < lefts.size(); ++row) {
              Expr sum = w_.get(accumulators[row * own_keys() + i]);
              for (int k = 0; k < kQuad; ++k) sum = sum + lefts[row][k] * right[k];
              w_.set(accumulators[row * own_keys() + i], sum);
            }
          }
        },
        schedule_figure(target_, "unroll_outer_loops") != 0);
    Exprs products;
    for (const codegen::Variable sum : accumulators) products.push_back(w_.get(sum));
    return products;
  }

  /// One update of the online softmax. It writes the unnormalised probabilities to shared memory, and
  /// rescales a query's accumulators and denominator if its maximum has grown.
  void update_softmax(Exprs scores, const Expr& first_key) const {
    // This maximum may drop a NaN, since the NaN reaches the result through the denominator anyway.
    const Expr a = ir::local(0, DataType::f32);
    const Expr b = ir::local(1, DataType::f32);
    const ir::Reduce larger = {.combine = {select(lt(a, b), b, a)}};
    Exprs largest;
    for (const Query& query : queries_) {
      const Expr number = min(place_.first_query + query.row, attention_.queries() - 1);
      Expr& most = largest.emplace_back(w_.get(query.largest));
      for (int i = 0; i < own_keys(); ++i) {
        Expr& score = scores[(largest.size() - 1) * own_keys() + i];
        const Expr key = first_key + key_of(i);
        const Expr placed = substitute(attention_.score, ir::Variable::axis, {place_.batch, number, key});
        score = w_.let(guarded(lt(key, place_.key_end), substitute(placed, ir::Variable::result, {score}),
                               ir::number(DataType::f32, -INFINITY)));
        most = combined(larger, {most}, {score})[0];
      }
    }
    largest = all_reduce(w_, target_, {kThreadsPerQuery}, larger, largest);

    const SharedRows& probabilities = array(AttentionBlock::kProbabilities);
    const int run = block_.uses_matrices ? std::min(own_keys(), 8) : 1;
    for (size_t row = 0; row < queries_.size(); ++row) {
      const Query& query = queries_[row];
      const auto exp_of = [&](const Expr& score) {
        return w_.let(make(ir::Op::exp, {score - shift_for(largest[row])}));
      };
      const Expr rescale = exp_of(w_.get(query.largest));
      Expr total = w_.get(query.total) * rescale;
      const std::span own = std::span(scores).subspan(row * own_keys(), own_keys());
      for (Expr& score : own) total = total + (score = exp_of(score));
      for (int i = 0; i < own_keys(); i += run)
        w_.store(probabilities.memory, probabilities.type, probabilities.offset(query.row, key_of(i)),
                 own.subspan(i, run));
      w_.set(query.largest, largest[row]);
      w_.set(query.total, total);
      for (const codegen::Variable sum : query.accumulators) w_.set(sum, w_.get(sum) * rescale);
    }
  }

  void add_values_on_matrices() const {
    multiply_tiles(array(AttentionBlock::kProbabilities), array(AttentionBlock::kValues), false);
    for (const Query& query : queries_) {
      for (size_t i = 0; i < query.accumulators.size(); i += kQuad) {
        const Exprs more = quad(AttentionBlock::kProducts, query.row, feature_of(i));
        for (int j = 0; j < kQuad; ++j)
          w_.set(query.accumulators[i + j], w_.get(query.accumulators[i + j]) + more[j]);
      }
    }
  }

  void add_values_on_scalars() const {
    w_.loop(
        block_.keys / kQuad,
        [&](const Expr& k_step) {
          std::vector<Exprs> probabilities;
          for (const Query& query : queries_)
            probabilities.push_back(quad(AttentionBlock::kProbabilities, query.row, k_step * kQuad));
          for (size_t i = 0; i < queries_[0].accumulators.size(); i += kQuad) {
            std::vector<Exprs> values;
            for (int k = 0; k < kQuad; ++k)
              values.push_back(quad(AttentionBlock::kValues, k_step * kQuad + k, feature_of(i)));
            for (size_t place = 0; place < queries_.size() * kQuad; ++place) {
              const codegen::Variable variable = queries_[place / kQuad].accumulators[i + place % kQuad];
              Expr sum = w_.get(variable);
              for (int k = 0; k < kQuad; ++k)
                sum = sum + probabilities[place / kQuad][k] * values[k][place % kQuad];
              w_.set(variable, sum);
            }
          }
        },
        schedule_figure(target_, "unroll_outer_loops") != 0);
  }

  void store() const {
    Exprs totals;
    for (const Query& query : queries_) totals.push_back(w_.get(query.total));
    totals = all_reduce(w_, target_, {kThreadsPerQuery}, ir::Reduce::sum({}, totals[0]), totals);
    std::vector<ir::Store> all;
    for (size_t row = 0; row < queries_.size(); ++row) {
      const Query& query = queries_[row];
      const Expr number = place_.first_query + query.row;
      const Expr largest = w_.get(query.largest);
      for (size_t i = 0; i < query.accumulators.size(); ++i) {
        append_stores_at(all, attention_.stores, {place_.batch, number, feature_of(i)},
                         {w_.get(query.accumulators[i]), totals[row], largest},
                         lt(number, attention_.queries()) & lt(feature_of(i), attention_.value_features()));
      }
    }
    store_together(w_, all);
  }

  codegen::Writer& w_;
  const Target& target_;
  const Attention& attention_;
  const AttentionBlock& block_;
  std::vector<SharedRows> arrays_;
  QueryBlock place_;
  Expr rank_;
  std::vector<Query> queries_;
};

/// Either kernel, with its tiling.
struct AttentionKernel {
  int queries;
  int keys;
  int threads;
  const char* multiply_adds;  ///< The name of their price.
  bool is_in_registers;
  int products;  ///< For each multiply-add.
  std::function<void(codegen::Writer&, const Target&, const Attention&)> write;
};

void add_attention_step(plan::Builder& builder, Attention attention, const AttentionKernel& kernel) {
  StepBuilder step(builder);
  for (Expr* expr : {&attention.query.element, &attention.key.element, &attention.value.element,
                     &attention.score, &attention.key_end}) {
    *expr = step.flatten(*expr);
  }
  attention.stores = step.flatten(attention.stores);
  codegen::Writer w = step.begin(
      "attention", attention.batches() * ceil_div(attention.queries(), kernel.queries), kernel.threads);
  kernel.write(w, step.target(), attention);
  step.finish(std::move(w));
}

std::optional<AttentionBlock> choose_attention_block(plan::Site& site, const Attention& attention) {
  const Target& target = site.target;
  const bool has_matrices = attention.type() == DataType::f16 && has_matrix_tiles_dividing_16(target) &&
                            site.knob("matrix_tiles", 1, {0, 1}) != 0;
  int usual = schedule_figure(target, "attention/queries");
  // With cooperative matrices one workgroup keeps a multiprocessor busy; without them it takes several.
  const int64_t enough = int64_t{target.processors} * (has_matrices ? 1 : 4);
  const int64_t all_queries = attention.queries().bounds().max;
  while (usual > 16 && (usual / 2 >= all_queries ||
                        attention.batches().bounds().max * ceil_div(all_queries, usual / 2) <= enough))
    usual /= 2;
  const auto most_queries = static_cast<int>(site.knob("queries", usual, {16, 32, 64}));
  const int usual_keys = schedule_figure(target, "attention/keys");
  const auto most_keys = static_cast<int>(site.knob("keys", usual_keys, {32, 64, 128}));
  for (int keys = most_keys; has_matrices && keys >= 32; keys /= 2) {
    for (int queries = most_queries; queries >= 16; queries /= 2) {
      const AttentionBlock block = {queries, keys, std::max(queries / 32, 1), true};
      if (block.fits(attention, target)) return block;
    }
  }
  for (int keys = usual_keys / 2; keys >= kThreadsPerQuery; keys /= 2) {
    for (int queries = most_queries; queries >= keys / 2; queries /= 2) {
      const AttentionBlock block = {queries, keys, std::max(queries / 16, 1), false};
      if (block.fits(attention, target)) return block;
    }
  }
  return std::nullopt;
}

std::optional<AttentionKernel> choose_attention_kernel(plan::Site& site, const Attention& attention) {
  if (const auto block = choose_mma_attention_block(site, attention)) {
    const auto write = [block](codegen::Writer& w, const Target&, const Attention& flat) {
      write_mma_attention(w, flat, *block);
    };
    return {{block->queries, block->keys, threads_of(*block),
             block->parts > 1 ? "multiply_adds_of_parts" : "mma_multiply_adds", true,
             block->parts * (block->parts + 1) / 2, write}};
  }
  const auto block = choose_attention_block(site, attention);
  if (!block) return std::nullopt;
  const auto write = [block](codegen::Writer& w, const Target& target, const Attention& flat) {
    AttentionWriter(w, target, flat, *block).write();
  };
  return {{block->queries, block->keys, block->threads(),
           block->uses_matrices ? "matrix_multiply_adds" : "multiply_adds", false, 1, write}};
}

plan::Work attention_work(const Target& target, const Attention& attention, const AttentionKernel& kernel,
                          int splits) {
  const double groups = plan::groups_per_processor(
      plan::count_of({attention.batches(), ceil_div(attention.queries(), kernel.queries), splits}), target);
  const double key_tiles = plan::count_of({ceil_div(attention.keys(), kernel.keys * splits)});
  const double keys = groups * key_tiles * kernel.keys;
  const double width = attention.features() + attention.value_features();
  const double partial_sums =
      plan::count_of({attention.batches(), attention.queries(), attention.value_features(), splits});
  plan::Work work = {.steps = splits > 1 ? 2 : 1,
                     .bytes = splits > 1 ? 2 * partial_sums * sizeof(float) : 0,
                     .counts = {{"staged", keys * width}, {"groups", groups}}};
  work.counts[kernel.multiply_adds] = keys * kernel.queries * width * kernel.products;
  work.counts[kernel.is_in_registers ? "mma_serial" : "serial"] = key_tiles;
  if (!kernel.is_in_registers) work.counts["scores"] = keys * kernel.queries;
  return work;
}

/// Splitting the keys can also even out a last wave of workgroups that leaves most processors idle.
int usual_splits(const Target& target, const Attention& attention, const AttentionKernel& kernel) {
  const int64_t groups =
      attention.batches().bounds().max * ceil_div(attention.queries().bounds().max, kernel.queries);
  int best = usual_key_pieces(target, attention, groups);
  if (best > 1 || groups > 2 * int64_t{target.processors} || !fixed_sizes(attention.key.shape)) return best;
  const plan::Prices prices(target, "shared.attention");
  const auto seconds = [&](int splits) {
    return prices.seconds_for(attention_work(target, attention, kernel, splits));
  };
  constexpr double kLeastGain = 0.85;
  double least = kLeastGain * seconds(1);
  for (int splits = 2; splits <= 8 && attention.keys().bounds().max >= 128 * splits; splits *= 2) {
    if (seconds(splits) < least) least = seconds(best = splits);
  }
  return best;
}

}  // namespace

plan::Answer offer_attention(plan::Site& site) {
  const std::optional<Attention> attention = match::attention_from(site.graph, site.uses, site.id);
  if (!attention) return plan::Decline{"not the first product of an attention"};
  const auto kernel = choose_attention_kernel(site, *attention);
  if (!kernel) return plan::Decline{"its heads are too wide for the shared memory"};
  const auto splits = static_cast<int>(
      site.knob("key_pieces", usual_splits(site.target, *attention, *kernel), {1, 2, 4, 8, 16, 32}));
  const auto build = [attention = *attention, kernel = *kernel, splits](plan::Builder& builder) {
    add_in_key_pieces(builder, attention, splits,
                      [&](const Attention& part) { add_attention_step(builder, part, kernel); });
  };
  return plan::Offer{.also_covers = attention->later_nodes,
                     .build = build,
                     .work = attention_work(site.target, *attention, *kernel, splits)};
}

}  // namespace nnpass::portable
