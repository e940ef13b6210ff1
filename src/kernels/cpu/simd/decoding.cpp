#include "kernels/cpu/simd/decoding.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/decoding.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace nnpass::cpu::HWY_NAMESPACE {
namespace {

/// A register tile is this many queries by kWide keys, or by kWide vectors of features.
constexpr int64_t kMostQueries = 3;
constexpr int kWide = 4;
constexpr int64_t kFloatsInCacheLine = 16;

// NOLINTBEGIN(*-avoid-c-arrays): std::array would drop the attributes of the vector type.

template <int kQueries>
void score_queries(const KeyTile& keys, const float* queries, float* scores) {
  for (int64_t first = 0; first < keys.count; first += kWide) {
    Vector acc[kQueries][kWide];
    int64_t starts[kWide];
    HWY_UNROLL(4)
    for (int key = 0; key < kWide; ++key) {
      starts[key] = std::min(first + key, keys.count - 1) * keys.pitch;
      HWY_UNROLL(3)
      for (int query = 0; query < kQueries; ++query) acc[query][key] = splat(0);
    }
    for (int64_t feature = 0; feature < keys.features; feature += kLanes) {
      HWY_UNROLL(4)
      for (int key = 0; key < kWide; ++key) {
        if (feature % kFloatsInCacheLine == 0) hwy::Prefetch(keys.next + starts[key] + feature);
        const Vector x = load_vector(keys.rows + starts[key] + feature);
        HWY_UNROLL(3)
        for (int query = 0; query < kQueries; ++query)
          acc[query][key] =
              hn::MulAdd(x, load_vector(queries + query * keys.features + feature), acc[query][key]);
      }
    }
    HWY_UNROLL(12)
    for (int i = 0; i < kQueries * kWide; ++i)
      scores[i / kWide * kDecodedKeys + first + i % kWide] =
          hn::GetLane(hn::SumOfLanes(Floats(), acc[i / kWide][i % kWide]));
  }
}

template <int kQueries, int kVectors>
void add_features(const KeyTile& values, int64_t feature, const float* weights, float* sums) {
  Vector acc[kQueries][kVectors];
  const auto own = [&](int i) {
    return sums + i / kVectors * values.features + feature + i % kVectors * kLanes;
  };
  HWY_UNROLL(12)
  for (int i = 0; i < kQueries * kVectors; ++i) acc[i / kVectors][i % kVectors] = load_vector(own(i));
  for (int64_t key = 0; key < values.count; ++key) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      const int64_t offset = key * values.pitch + feature + v * kLanes;
      if (v * kLanes % kFloatsInCacheLine == 0) hwy::Prefetch(values.next + offset);
      const Vector x = load_vector(values.rows + offset);
      HWY_UNROLL(3)
      for (int query = 0; query < kQueries; ++query)
        acc[query][v] = hn::MulAdd(x, splat(weights[query * kDecodedKeys + key]), acc[query][v]);
    }
  }
  HWY_UNROLL(12)
  for (int i = 0; i < kQueries * kVectors; ++i) store_vector(acc[i / kVectors][i % kVectors], own(i));
}

// NOLINTEND(*-avoid-c-arrays)

template <int kQueries>
void add_for_queries(const KeyTile& values, const float* weights, float* sums) {
  int64_t feature = 0;
  for (; feature + kWide * kLanes <= values.features; feature += kWide * kLanes)
    add_features<kQueries, kWide>(values, feature, weights, sums);
  for (; feature < values.features; feature += kLanes)
    add_features<kQueries, 1>(values, feature, weights, sums);
}

void score_keys(const KeyTile& keys, const float* queries, int64_t count, float* scores) {
  constexpr std::array kByQueries = {score_queries<1>, score_queries<2>, score_queries<kMostQueries>};
  for (int64_t first = 0; first < count; first += kMostQueries)
    kByQueries[std::min(count - first, kMostQueries) - 1](keys, queries + first * keys.features,
                                                          scores + first * kDecodedKeys);
}

void add_weighted_values(const KeyTile& values, const float* weights, int64_t count, float* sums) {
  constexpr std::array kByQueries = {add_for_queries<1>, add_for_queries<2>, add_for_queries<kMostQueries>};
  for (int64_t first = 0; first < count; first += kMostQueries)
    kByQueries[std::min(count - first, kMostQueries) - 1](values, weights + first * kDecodedKeys,
                                                          sums + first * values.features);
}

void weigh_row(const KeyTile& values, float* scores, RunningSoftmax& softmax, float* sums) {
  const int64_t padded = (values.count + kLanes - 1) / kLanes * kLanes;
  std::fill(scores + values.count, scores + padded, -INFINITY);
  // A NaN need not win: it spoils the total anyway.
  Vector largest = splat(softmax.largest);
  for (int64_t key = 0; key < padded; key += kLanes) largest = at_least(largest, load_vector(scores + key));
  largest = hn::MaxOfLanes(Floats(), largest);
  const Vector shift = hn::IfThenZeroElse(largest == splat(-INFINITY), largest);
  Vector total = splat(0);
  for (int64_t key = 0; key < padded; key += kLanes) {
    const Vector weight = vector_exp(load_vector(scores + key) - shift);
    store_vector(weight, scores + key);
    total += weight;
  }
  const Vector shrink = vector_exp(splat(softmax.largest) - shift);
  for (int64_t i = 0; i < values.features; i += kLanes)
    store_vector(load_vector(sums + i) * shrink, sums + i);
  softmax = {hn::GetLane(largest),
             softmax.total * hn::GetLane(shrink) + hn::GetLane(hn::SumOfLanes(Floats(), total))};
}

const DecodingKernels& own_decoding_kernels() {
  static const DecodingKernels kKernels = {score_keys, weigh_row, add_weighted_values};
  return kKernels;
}

}  // namespace
}  // namespace nnpass::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nnpass::cpu {

const DecodingKernels& decoding_kernels(Isa isa) { return NNPASS_VERSION_FOR(isa, own_decoding_kernels)(); }

}  // namespace nnpass::cpu
#endif
