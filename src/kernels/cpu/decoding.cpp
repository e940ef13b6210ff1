// cpu.attention for a few queries, as in decoding a token. They would leave most lanes of a panel empty, so
// here the features and then the keys lie along the lanes.
//
// Tiling: a thread's work item (a piece) is some queries of one batch. Each query is computed by itself, so
// how they are dealt out changes no bit.
#include "kernels/cpu/simd/decoding.h"

#include <algorithm>
#include <array>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "kernels/cpu/attention_parts.h"
#include "kernels/cpu/simd/multiply.h"

namespace nnpass::cpu {
namespace {

constexpr int64_t kMostDecodedQueries = 8;

class DecodingTask final : public plan::HostTask {
 public:
  DecodingTask(Isa isa, plan::Builder& builder, plan::Signature& signature, const match::Attention& attention)
      : kernels_(decoding_kernels(isa)),
        floats_(float_ops(isa)),
        attention_(attention),
        together_(queries_together(attention, builder.target().processors)),
        queries_(builder, signature, attention.query, 1),
        keys_(builder, signature, attention.key, 1),
        values_(builder, signature, attention.value, 1),
        tapes_(isa, signature, attention, {.column = 2}) {}

  int64_t pieces(std::span<const int64_t> sizes) const override {
    return evaluate(attention_.batches(), sizes) * ceil_div(evaluate(attention_.queries(), sizes), together_);
  }

  int64_t thread_bytes() const override {
    const int64_t floats =
        together_ * (2 * widest() + kDecodedKeys) + 2 * kDecodedKeys * widest() + 2 * kTileLanes;
    return tapes_.frame_bytes() + floats * int64_t{sizeof(float)};
  }

  void run(const Call& call, int64_t piece) const override {
    const int64_t all_queries = evaluate(attention_.queries(), call.sizes);
    const int64_t groups = ceil_div(all_queries, together_);
    const int64_t batch = piece / groups;
    const int64_t first = piece % groups * together_;
    const int64_t count = std::min(together_, all_queries - first);
    std::vector<int64_t> place(call.sizes.begin(), call.sizes.end());
    place.push_back(batch);
    const int64_t end = tapes_.end_of_keys(call, batch, all_queries - 1);

    const int64_t features = attention_.features();
    const int64_t value_features = attention_.value_features();
    auto* const queries = reinterpret_cast<float*>(call.thread_memory + tapes_.frame_bytes());
    float* const sums = queries + together_ * widest();
    float* const scores = sums + together_ * widest();
    float* const spare = scores + together_ * kDecodedKeys;
    const auto [from, pitch] = queries_.rows(floats_, call, place, first, count, spare);
    for (int64_t i = 0; i < count; ++i) std::copy_n(from + i * pitch, features, queries + i * features);
    std::fill_n(sums, count * value_features, 0);
    std::array<RunningSoftmax, kMostDecodedQueries> softmax;
    softmax.fill({-INFINITY, 0});

    Frame scorer(tapes_.score, call, call.thread_memory);
    for (int64_t key = 0; key < end; key += kDecodedKeys) {
      const int64_t in_tile = std::min(kDecodedKeys, end - key);
      const FeatureRows::View keys = keys_.rows(floats_, call, place, key, in_tile, spare);
      const FeatureRows::View values =
          values_.rows(floats_, call, place, key, in_tile, spare + kDecodedKeys * widest());
      const float* const next_keys = key + kDecodedKeys < end && keys.data != spare
                                         ? keys.data + kDecodedKeys * keys.pitch
                                         : values.data;
      kernels_.score({keys.data, keys.pitch, in_tile, features, values.data}, queries, count, scores);
      const KeyTile value_tile = {values.data, values.pitch, in_tile, value_features, next_keys};
      for (int64_t i = 0; i < count; ++i) {
        float* const own = scores + i * kDecodedKeys;
        scorer.run({{batch, first + i, key}, 1, in_tile}, std::array<const void*, 1>{own});
        if (scorer.output(0) != own) std::copy_n(static_cast<const float*>(scorer.output(0)), in_tile, own);
        kernels_.weigh(value_tile, own, softmax.at(i), sums + i * value_features);
      }
      kernels_.add_values(value_tile, scores, count, sums);
    }
    std::array<float, kMostDecodedQueries> totals = {};
    std::ranges::transform(softmax, totals.begin(), &RunningSoftmax::total);
    tapes_.store(call, {{batch, first}, count, value_features}, sums, totals.data(), spare);
  }

 private:
  /// Queries that go together read their keys once, but whole batches may not share out evenly.
  static int64_t queries_together(const match::Attention& attention, int64_t threads) {
    const int64_t batches = attention.batches().bounds().max;
    return batches % threads == 0 || batches >= 4 * threads ? attention.queries().bounds().max : 1;
  }

  int64_t widest() const {
    return round_up(std::max(attention_.features(), attention_.value_features()), kWidestVector);
  }

  const DecodingKernels& kernels_;
  const FloatOps& floats_;
  match::Attention attention_;
  int64_t together_;
  FeatureRows queries_;
  FeatureRows keys_;
  FeatureRows values_;
  AttentionTapes tapes_;
};

}  // namespace

std::shared_ptr<plan::HostTask> decoding_task(Isa isa, plan::Builder& builder, plan::Signature& signature,
                                              const match::Attention& attention) {
  const int64_t lanes = micro_kernels(isa).lanes;
  const int64_t queries = attention.queries().bounds().max;
  if (queries < 1 || queries > kMostDecodedQueries || attention.features() % lanes != 0 ||
      attention.value_features() % lanes != 0)
    return nullptr;
  return std::make_shared<DecodingTask>(isa, builder, signature, attention);
}

}  // namespace nnpass::cpu
