// shared.decode_attention: flash decoding, which is attention of up to eight queries with the keys split
// among workgroups. It also rotates the queries, and adds the new keys and values to their caches.
//
// Tiling: a few neighbouring threads, a slot, take one key at a time, with eight features each. Every slot
// keeps an online softmax of its own, so the loop over the keys has no barrier. The splits take tiles of keys
// round-robin, so they share the work evenly however few of a cache's places are in use.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/integers.h"
#include "codegen/coalesce.h"
#include "ir/rewrite.h"
#include "kernels/portable/attention/attention_parts.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/parts/all_reduce.h"
#include "kernels/portable/parts/step_builder.h"
#include "match/decoding.h"
#include "plan/cost.h"

namespace nnpass::portable {
namespace {

using ir::Expr;

constexpr int kMostDecodedQueries = 8;
constexpr int kOwnFeatures = 8;

struct DecodeSchedule {
  int queries = 0;
  int new_rows = 0;
  int slot_threads = 0;
  /// The threads whose slots merge by shuffles, before they do through shared memory.
  int subgroup_threads = 0;
  int threads = 0;
  int keys_in_slot = 1;  ///< Of each tile.
  int splits = 1;

  int width() const { return slot_threads * kOwnFeatures; }
  int slots() const { return threads / slot_threads; }
  int tile_keys() const { return slots() * keys_in_slot; }
  /// A query's partial result is its accumulators, its total and its largest score.
  int partial_pitch() const { return width() + 4; }
  int staged_floats() const { return (queries + 2 * new_rows) * width(); }
  int partial_floats() const { return threads / subgroup_threads * queries * partial_pitch(); }
  bool fits(const Target& target) const {
    return 4 * (staged_floats() + partial_floats()) <= std::min(target.max_shared_bytes, 48 * 1024) &&
           threads <= target.max_workgroup_size && new_rows <= slots();
  }
};

class DecodeWriter {
 public:
  /// `decoding` is flattened, and its attention's stores have a batch for each split.
  DecodeWriter(codegen::Writer& writer, const Target& target, const match::Decoding& decoding,
               const DecodeSchedule& schedule)
      : w_(writer),
        target_(target),
        attention_(decoding.attention),
        new_rows_(decoding.new_rows),
        s_(schedule) {
    batch_ = w_.let_below(w_.group() / s_.splits, attention_.batches());
    split_ = w_.let_below(w_.group() % s_.splits, s_.splits);
    slot_ = w_.let_below(w_.thread() / s_.slot_threads, s_.slots());
    first_feature_ = w_.let_below(w_.thread() % s_.slot_threads, s_.slot_threads) * kOwnFeatures;
    end_ = w_.let(
        substitute(attention_.key_end, ir::Variable::axis, {batch_, max(attention_.queries() - 1, 0)}));
    if (new_rows_) start_ = w_.let(substitute(new_rows_->start, ir::Variable::axis, {batch_}));
    staged_ = w_.shared(4 * s_.staged_floats());
  }

  void write() {
    // A tile's words are loaded while the one before is at work, and the first while the queries are staged.
    std::vector<codegen::Variable> ahead;
    for (const Expr& word : fetch(0)) ahead.push_back(w_.variable(word));
    stage();
    for (int query = 0; query < s_.queries; ++query) {
      queries_.push_back({staged_features(query), w_.variable(number(-INFINITY)), w_.variable(number(0))});
      for (int i = 0; i < kOwnFeatures; ++i) queries_.back().sums.push_back(w_.variable(number(0)));
    }
    const Expr rounds = ceil_div(max(end_ - split_ * s_.tile_keys(), 0), s_.tile_keys() * s_.splits);
    w_.loop(rounds, [&](const Expr& round) {
      const std::vector<Key> keys = keys_in(round, ahead);
      const Exprs next = fetch(round + 1);
      for (size_t i = 0; i < next.size(); ++i) w_.set(ahead[i], next[i]);
      attend(keys);
    });
    if (new_rows_) {
      w_.when(has_new_rows(), [&] {
        const Expr row = min(slot_, s_.new_rows - 1);
        attend({{start_ + slot_, lt(slot_, new_rows_->count) & ir::inside(start_ + slot_, end_),
                 staged_features(s_.queries + row), staged_features(s_.queries + s_.new_rows + row)}});
      });
    }
    store(stage_partials());
  }

 private:
  using Exprs = std::vector<Expr>;

  struct Query {
    Exprs features;
    codegen::Variable largest;
    codegen::Variable total;
    std::vector<codegen::Variable> sums;
  };

  struct Key {
    Expr position;
    Expr exists;
    Exprs features;
    Exprs values;
  };

  static Expr number(double value) { return ir::number(DataType::f32, value); }
  static Expr larger(const Expr& a, const Expr& b) { return select(lt(a, b), b, a); }
  int in_vector() const { return codegen::kVectorBytes / byte_size(attention_.type()); }
  /// The last split has the fewest tiles.
  Expr has_new_rows() const { return eq(split_, s_.splits - 1); }

  Expr exp_of(const Expr& score, const Expr& largest) const {
    const Expr x = score - shift_for(largest);
    return w_.let(attention_.type() == DataType::f32
                      ? make(ir::Op::exp, {x})
                      : make(ir::Op::quick_exp2, {x * number(std::numbers::log2e)}));
  }

  Key cached_key(const Expr& round, int i) const {
    const Expr position = w_.let((round * s_.splits + split_) * s_.tile_keys() + i * s_.slots() + slot_);
    const Expr is_new = new_rows_ ? ir::inside(position - start_, new_rows_->count) : ir::boolean(false);
    return {position, w_.let(lt(position, end_) & ~is_new)};
  }

  /// For each of the slot's keys, the thread's words of it and of its value.
  Exprs fetch(const Expr& round) const {
    Exprs words;
    for (int i = 0; i < s_.keys_in_slot; ++i) {
      const Key key = cached_key(round, i);
      for (const ir::Operand* operand : {&attention_.key, &attention_.value}) {
        const Expr wanted = key.exists & lt(first_feature_, operand->shape[2]);
        for (int first = 0; first < kOwnFeatures; first += in_vector()) {
          Exprs elements;
          for (int j = first; j < first + in_vector(); ++j) {
            const ir::Index at = {batch_, key.position, first_feature_ + j};
            elements.push_back(guarded(wanted, substitute(operand->element, ir::Variable::axis, at)));
          }
          std::ranges::copy(load_packed(w_, attention_.type(), elements), std::back_inserter(words));
        }
      }
    }
    return words;
  }

  std::vector<Key> keys_in(const Expr& round, const std::vector<codegen::Variable>& words) const {
    auto next = words.begin();
    std::vector<Key> keys;
    for (int i = 0; i < s_.keys_in_slot; ++i) {
      Key& key = keys.emplace_back(cached_key(round, i));
      for (Exprs* features : {&key.features, &key.values}) {
        while (std::ssize(*features) < kOwnFeatures) {
          Exprs vector;
          while (vector.size() < codegen::kVectorBytes / 4) vector.push_back(w_.get(*next++));
          std::ranges::copy(w_.unpack(attention_.type(), vector, in_vector()), std::back_inserter(*features));
        }
      }
    }
    return keys;
  }

  /// Calls `work` on each (row, feature) below `rows` and the schedule's width.
  template <class Work>
  void for_each_element(int rows, const Work& work) const {
    const int count = rows * s_.width();
    w_.loop(ceil_div(count, s_.threads), [&](const Expr& pass) {
      const Expr element = pass * s_.threads + w_.thread();
      w_.when(lt(element, count), [&] {
        work(w_.let_below(element / s_.width(), rows), w_.let_below(element % s_.width(), s_.width()));
      });
    });
  }

  /// Computes the queries, and after them the new keys and values, into shared memory.
  void stage() const {
    const auto put = [&](const Expr& row, const Expr& feature, const Expr& element) {
      w_.store(staged_, DataType::f32, row * s_.width() + feature, {&element, 1});
    };
    const auto at = [&](const Expr& expr, const Expr& row, const Expr& feature, const Expr& wanted) {
      return w_.let(guarded(wanted, substitute(expr, ir::Variable::axis, {batch_, row, feature})));
    };
    for_each_element(s_.queries, [&](const Expr& row, const Expr& feature) {
      put(row, feature,
          at(attention_.query.element, row, feature,
             lt(row, attention_.queries()) & lt(feature, attention_.features())));
    });
    w_.when(new_rows_ ? has_new_rows() : ir::boolean(false), [&] {
      for_each_element(s_.new_rows, [&](const Expr& row, const Expr& feature) {
        std::vector<ir::Store> all;
        for (const int side : {0, 1}) {
          ir::Store store = new_rows_->stores.at(side);
          const Expr wanted = lt(row, new_rows_->count) &
                              lt(feature, (side == 0 ? attention_.key : attention_.value).shape[2]);
          store.element = w_.let(cast(w_.buffer(store.value).type, at(store.element, row, feature, wanted)));
          put(s_.queries + side * s_.new_rows + row, feature, store.element);
          append_stores_at(all, {store}, {batch_, row, feature}, {}, wanted);
        }
        store_together(w_, all);
      });
    });
    w_.barrier();
  }

  Exprs staged_features(const Expr& row) const {
    Exprs features;
    for (int i = 0; i < kOwnFeatures; i += 4)
      std::ranges::copy(w_.load(staged_, DataType::f32, row * s_.width() + first_feature_ + i, 4),
                        std::back_inserter(features));
    return features;
  }

  Exprs summed_over(ReductionGroup group, Exprs values) const {
    return all_reduce(w_, target_, group, ir::Reduce::sum({}, number(0)), std::move(values));
  }

  /// One update of each query's online softmax. A maximum may drop a NaN, which spoils the total anyway.
  void attend(const std::vector<Key>& keys) const {
    Exprs products;
    for (const Query& query : queries_) {
      for (const Key& key : keys) {
        Expr& product = products.emplace_back(query.features[0] * key.features[0]);
        for (int i = 1; i < kOwnFeatures; ++i) product = product + query.features[i] * key.features[i];
      }
    }
    products = summed_over({s_.slot_threads}, products);
    for (size_t row = 0; row < queries_.size(); ++row) {
      const Query& query = queries_[row];
      const Expr before = w_.get(query.largest);
      Expr largest = before;
      Exprs scores;
      for (const Key& key : keys) {
        const Expr placed = substitute(attention_.score, ir::Variable::axis,
                                       {batch_, min(row, attention_.queries() - 1), key.position});
        const Expr score =
            substitute(placed, ir::Variable::result, {products[row * keys.size() + scores.size()]});
        largest = larger(largest, scores.emplace_back(w_.let(guarded(key.exists, score, number(-INFINITY)))));
      }
      largest = w_.let(largest);
      const Expr rescale = exp_of(before, largest);
      Expr total = w_.get(query.total) * rescale;
      for (Expr& score : scores) total = total + (score = exp_of(score, largest));
      for (int i = 0; i < kOwnFeatures; ++i) {
        Expr sum = w_.get(query.sums[i]) * rescale;
        for (size_t key = 0; key < keys.size(); ++key) sum = sum + scores[key] * keys[key].values[i];
        w_.set(query.sums[i], sum);
      }
      w_.set(query.largest, largest);
      w_.set(query.total, total);
    }
  }

  Expr partial_at(const Expr& subgroup, const Expr& query) const {
    return (subgroup * s_.queries + query) * s_.partial_pitch();
  }

  /// Merges the slots of each subgroup, into shared memory.
  codegen::Memory stage_partials() const {
    const codegen::Memory partials = w_.shared(4 * s_.partial_floats());
    const ReductionGroup slots = {s_.subgroup_threads / s_.slot_threads, s_.slot_threads};
    const ir::Reduce maximum = {
        .combine = {larger(ir::local(0, DataType::f32), ir::local(1, DataType::f32))}};
    std::vector<Exprs> merged;
    for (const Query& query : queries_) {
      const Expr own = w_.get(query.largest);
      const Expr largest = all_reduce(w_, target_, slots, maximum, {own})[0];
      const Expr rescale = exp_of(own, largest);
      Exprs values;
      for (const codegen::Variable sum : query.sums) values.push_back(w_.get(sum) * rescale);
      values.push_back(w_.get(query.total) * rescale);
      merged.emplace_back(summed_over(slots, values)).push_back(largest);
    }
    w_.when(lt(w_.thread() % s_.subgroup_threads, s_.slot_threads), [&] {
      for (size_t row = 0; row < merged.size(); ++row) {
        const Expr start = partial_at(w_.thread() / s_.subgroup_threads, row);
        const std::span<const Expr> values = merged[row];
        for (int i = 0; i < kOwnFeatures; i += 4)
          w_.store(partials, DataType::f32, start + first_feature_ + i, values.subspan(i, 4));
        w_.when(eq(first_feature_, 0),
                [&] { w_.store(partials, DataType::f32, start + s_.width(), values.last(2)); });
      }
    });
    w_.barrier();
    return partials;
  }

  void store(codegen::Memory partials) const {
    for_each_element(s_.queries, [&](const Expr& row, const Expr& feature) {
      std::vector<Exprs> statistics;
      Expr largest = number(-INFINITY);
      for (int subgroup = 0; subgroup < s_.threads / s_.subgroup_threads; ++subgroup) {
        statistics.push_back(w_.load(partials, DataType::f32, partial_at(subgroup, row) + s_.width(), 2));
        largest = w_.let(larger(largest, statistics.back()[1]));
      }
      Expr sum = number(0);
      Expr total = number(0);
      for (size_t subgroup = 0; subgroup < statistics.size(); ++subgroup) {
        const Expr rescale = exp_of(statistics[subgroup][1], largest);
        sum = w_.let(sum +
                     w_.load(partials, DataType::f32, partial_at(subgroup, row) + feature, 1)[0] * rescale);
        total = w_.let(total + statistics[subgroup][0] * rescale);
      }
      std::vector<ir::Store> all;
      append_stores_at(all, attention_.stores, {batch_ * s_.splits + split_, row, feature},
                       {sum, total, largest},
                       lt(row, attention_.queries()) & lt(feature, attention_.value_features()));
      store_together(w_, all);
    });
  }

  codegen::Writer& w_;
  const Target& target_;
  const match::Attention& attention_;
  const std::optional<match::NewRows>& new_rows_;
  const DecodeSchedule& s_;
  Expr batch_;
  Expr split_;
  Expr slot_;
  Expr first_feature_;
  Expr end_;
  Expr start_;  ///< Of the new rows.
  codegen::Memory staged_;
  std::vector<Query> queries_;
};

void add_decode_step(plan::Builder& builder, match::Decoding decoding, const DecodeSchedule& schedule) {
  StepBuilder step(builder);
  match::Attention& attention = decoding.attention;
  for (Expr* expr : {&attention.query.element, &attention.key.element, &attention.value.element,
                     &attention.score, &attention.key_end})
    *expr = step.flatten(*expr);
  attention.stores = step.flatten(attention.stores);
  if (auto& rows = decoding.new_rows) {
    rows->start = step.flatten(rows->start);
    for (ir::Store& store : rows->stores) store = step.flatten(std::vector{store})[0];
  }
  const Expr groups = attention.batches() * schedule.splits * min(attention.queries(), 1);
  codegen::Writer w = step.begin("decode_attention", groups, schedule.threads);
  DecodeWriter(w, step.target(), decoding, schedule).write();
  step.finish(std::move(w));
}

DecodeSchedule decode_schedule_for(plan::Site& site, const match::Decoding& decoding) {
  const match::Attention& attention = decoding.attention;
  const auto widest = static_cast<unsigned>(std::max(attention.features(), attention.value_features()));
  DecodeSchedule s = {static_cast<int>(attention.queries().bounds().max),
                      decoding.new_rows ? static_cast<int>(decoding.new_rows->count.bounds().max) : 0,
                      static_cast<int>(std::bit_ceil(widest / kOwnFeatures)),
                      std::min(site.target.subgroup_size, 64), 256};
  while (s.threads > 64 && !s.fits(site.target)) s.threads /= 2;
  s.threads = static_cast<int>(site.knob("threads", s.threads, {64, 128, 256, 512}));
  s.keys_in_slot =
      static_cast<int>(site.knob("keys", schedule_figure(site.target, "decode_attention/keys"), {1, 2, 4}));
  // A split of fewer tiles does not repay the step that merges the splits.
  constexpr int kFewestTiles = 2;
  const int64_t splits =
      std::min<int64_t>({site.target.processors / std::max<int64_t>(attention.batches().bounds().max, 1),
                         attention.keys().bounds().max / s.tile_keys() / kFewestTiles, 32});
  const auto usual = splits < 4 ? 1 : static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(splits)));
  s.splits = static_cast<int>(site.knob("key_pieces", usual, {1, 2, 4, 8, 16, 32}));
  return s;
}

}  // namespace

plan::Answer offer_decode_attention(plan::Site& site) {
  const auto decoding = match::decoding_from(site.graph, site.uses, site.id, kMostDecodedQueries);
  if (!decoding)
    return plan::Decline{"not the start of an attention of up to 8 queries for each head of keys"};
  const match::Attention& attention = decoding->attention;
  if (attention.features() % kOwnFeatures != 0 || attention.value_features() % kOwnFeatures != 0 ||
      attention.queries().is(0))
    return plan::Decline{"its heads are not whole vectors"};
  const DecodeSchedule s = decode_schedule_for(site, *decoding);
  if (s.slot_threads > s.subgroup_threads || !s.fits(site.target))
    return plan::Decline{"its heads are too wide for a subgroup or for the shared memory"};

  const auto build = [decoding = *decoding, s](plan::Builder& builder) {
    add_with_merge(builder, decoding.attention, s.splits, [&](const std::vector<ir::Store>& stores) {
      match::Decoding part = decoding;
      part.attention.stores = stores;
      add_decode_step(builder, part, s);
    });
  };
  const double groups =
      plan::groups_per_processor(plan::count_of({attention.batches(), s.splits}), site.target);
  const double rounds = plan::count_of({ceil_div(attention.keys(), s.tile_keys() * s.splits)});
  return plan::Offer{
      .also_covers = attention.later_nodes,
      .build = build,
      .work = {.steps = s.splits > 1 ? 2 : 1,
               .counts = {{"multiply_adds", groups * rounds * s.tile_keys() * s.queries * 2 * s.width()},
                          {"groups", groups},
                          {"serial", rounds}}},
      .takes_updates = true};
}

}  // namespace nnpass::portable
