// cpu.attention: flash attention, with an online softmax.
//
// Tiling: a thread's work item (a piece) is one panel of queries, which loops over tiles of kKeysInTile keys
// so that the scores stay in the cache. The scores are transposed, with one row for each key. Keys and values
// can then be read in place, and the softmax works on whole vectors of queries.
#include "match/attention.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "kernels/cpu/attention_parts.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/multiply.h"
#include "kernels/cpu/tape/frame.h"
#include "plan/cost.h"

namespace nnpass::cpu {
namespace {

using match::Attention;

constexpr int64_t kKeysInTile = 16 * kBlockRows;

class AttentionTask final : public plan::HostTask {
 public:
  AttentionTask(Isa isa, plan::Builder& builder, plan::Signature& signature, const Attention& attention)
      : kernels_(micro_kernels(isa)),
        floats_(float_ops(isa)),
        attention_(attention),
        scale_(attention.plain_scale()),
        width_(kernels_.panel_width(attention.queries().bounds().max)),
        queries_(builder, signature, attention.query, 1),
        keys_(builder, signature, attention.key, 1, attention.queries()),
        values_(builder, signature, attention.value, kernels_.lanes, attention.queries()),
        tapes_(isa, signature, attention, {2, 1}) {}

  int64_t pieces(std::span<const int64_t> sizes) const override {
    return evaluate(attention_.batches(), sizes) * ceil_div(evaluate(attention_.queries(), sizes), width_);
  }

  int64_t thread_bytes() const override {
    const int64_t floats =
        width_ * (attention_.features() + attention_.value_features() + kKeysInTile + 3) + 2 * kTileLanes +
        kKeysInTile * round_up(std::max(attention_.features(), attention_.value_features()), kWidestVector);
    return tapes_.frame_bytes() + floats * int64_t{sizeof(float)};
  }

  void run(const Call& call, int64_t number) const override {
    const int64_t all_queries = evaluate(attention_.queries(), call.sizes);
    const int64_t panels = ceil_div(all_queries, width_);
    const int64_t first = number % panels * width_;
    Piece piece = {number / panels, first, std::min(width_, all_queries - first)};
    piece.place.assign(call.sizes.begin(), call.sizes.end());
    piece.place.push_back(piece.batch);
    const int64_t end = tapes_.end_of_keys(call, piece.batch, first + piece.count - 1);
    prepare(call, piece);

    Frame scorer(tapes_.score, call, call.thread_memory);
    for (int64_t key = 0; key < end; key += kKeysInTile) {
      piece.key_tile.rows = std::min(kKeysInTile, end - key);
      multiply_keys(call, piece, key);
      if (!scale_) apply_score(scorer, piece, key);
      floats_.weigh(piece.key_tile);
      add_values(call, piece, key);
    }
    tapes_.store(call, {{piece.batch, first}, piece.count, attention_.value_features()}, piece.acc,
                 piece.key_tile.totals, piece.spare);
  }

 private:
  struct Piece {
    int64_t batch;
    int64_t first;
    int64_t count;
    /// The named sizes and the batch.
    std::vector<int64_t> place;
    SoftmaxKeyTile key_tile;
    float* panel = nullptr;
    float* acc = nullptr;
    float* spare = nullptr;
  };
  using Offsets = std::array<int64_t, kKeysInTile>;

  static Offsets multiples_of(int64_t step) {
    Offsets offsets = {};
    for (int64_t i = 1; i < kKeysInTile; ++i) offsets[i] = i * step;
    return offsets;
  }

  void prepare(const Call& call, Piece& piece) const {
    auto* next = reinterpret_cast<float*>(call.thread_memory + tapes_.frame_bytes());
    const int64_t columns = round_up(piece.count, kernels_.lanes);
    const auto take = [&](int64_t rows, float initial) {
      std::fill_n(next, rows * columns, initial);
      return std::exchange(next, next + rows * columns);
    };
    piece.key_tile = {take(kKeysInTile, 0), 0,          columns,   static_cast<float>(scale_.value_or(1)),
                      take(1, -INFINITY),   take(1, 0), take(1, 0)};
    piece.panel = take(attention_.features(), 0);
    piece.acc = take(attention_.value_features(), 0);
    piece.spare = next;

    const auto [from, pitch] =
        queries_.rows(floats_, call, piece.place, piece.first, piece.count, piece.spare);
    const int features = attention_.features();
    for (int64_t query = 0; query < piece.count; ++query) {
      for (int i = 0; i < features; ++i) piece.panel[i * columns + query] = from[query * pitch + i];
    }
  }

  void multiply_keys(const Call& call, const Piece& piece, int64_t key) const {
    const auto [keys, pitch] = keys_.rows(floats_, call, piece.place, key, piece.key_tile.rows, piece.spare);
    const Offsets offsets = multiples_of(pitch);
    const SoftmaxKeyTile& key_tile = piece.key_tile;
    kernels_.dense({.input = keys,
                    .row_offsets = offsets.data(),
                    .segment_offsets = offsets.data(),
                    .k_size = attention_.features(),
                    .panel = piece.panel,
                    .width = key_tile.columns},
                   {.rows = key_tile.rows,
                    .columns = key_tile.columns,
                    .out = key_tile.scores,
                    .out_stride = key_tile.columns});
  }

  void apply_score(Frame& scorer, const Piece& piece, int64_t key) const {
    const SoftmaxKeyTile& key_tile = piece.key_tile;
    // A tile has no gaps between its rows.
    const int64_t most_rows = piece.count == key_tile.columns ? kTileLanes / key_tile.columns : 1;
    for (int64_t row = 0; row < key_tile.rows; row += most_rows) {
      const Tile tile = {
          {piece.batch, piece.first, key + row}, std::min(most_rows, key_tile.rows - row), piece.count};
      float* scores = key_tile.scores + row * key_tile.columns;
      scorer.run(tile, std::array<const void*, 1>{scores});
      if (scorer.output(0) != scores)
        std::copy_n(static_cast<const float*>(scorer.output(0)), tile.rows * tile.columns, scores);
    }
  }

  void add_values(const Call& call, const Piece& piece, int64_t key) const {
    const int64_t features = attention_.value_features();
    for (int64_t query = 0; key > 0 && query < piece.count; ++query) {
      const float shrink = piece.key_tile.shrink[query];
      for (int64_t i = 0; shrink != 1 && i < features; ++i) piece.acc[query * features + i] *= shrink;
    }
    const auto [values, pitch] =
        values_.rows(floats_, call, piece.place, key, piece.key_tile.rows, piece.spare);
    const Offsets queries = multiples_of(1);
    const Offsets keys = multiples_of(piece.key_tile.columns);
    const int64_t step = kernels_.panel_width(features);
    for (int64_t first = 0; first < features; first += step) {
      kernels_.dense(
          {piece.key_tile.scores, queries.data(), keys.data(), piece.key_tile.rows, 1, values + first, pitch},
          {.rows = piece.count,
           .columns = std::min(step, features - first),
           .residual = piece.acc + first,
           .residual_stride = features,
           .out = piece.acc + first,
           .out_stride = features});
    }
  }

  const MicroKernels& kernels_;
  const FloatOps& floats_;
  Attention attention_;
  std::optional<double> scale_;
  int64_t width_;
  FeatureRows queries_;
  FeatureRows keys_;
  FeatureRows values_;
  AttentionTapes tapes_;
};

}  // namespace

plan::Answer offer_attention(plan::Site& site) {
  const std::optional<Attention> attention = match::attention_from(site.graph, site.uses, site.id);
  if (!attention) return plan::Decline{"the node is not the query-key product of an attention"};
  std::map<ir::ValueId, plan::MemoryFormat> layout_preferences;
  // Keys are often stored transposed for the separate query-key product, which this kernel replaces.
  for (const ir::Expr& load : loads_in(attention->key.element)) {
    plan::MemoryFormat features_last = plan::MemoryFormat::row_major(index_of(load).size());
    std::stable_partition(features_last.order.begin(), features_last.order.end(),
                          [&](int i) { return (load.arg(i + 1).axes_used() & 4) == 0; });
    layout_preferences.emplace(load.id(), std::move(features_last));
  }
  const auto build = [attention = *attention](plan::Builder& builder) {
    plan::Signature signature(builder);
    const Isa isa = parse_isa(builder.target().architecture);
    auto task = decoding_task(isa, builder, signature, attention);
    if (task == nullptr) task = std::make_shared<AttentionTask>(isa, builder, signature, attention);
    builder.add_step(signature, task);
  };
  const double scores = plan::count_of({attention->batches(), attention->queries(), attention->keys()}) /
                        site.target.processors;
  return plan::Offer{
      attention->later_nodes,
      std::move(layout_preferences),
      build,
      {.counts = {{"multiply_adds", scores * (attention->features() + attention->value_features())}}}};
}

}  // namespace nnpass::cpu
