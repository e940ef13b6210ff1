// cpu.sort: a radix sort of each row or, for a few of many elements, one pass that keeps the best so far.
#include <array>
#include <numeric>
#include <utility>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/routines/parts.h"
#include "plan/dense.h"

namespace nnpass::cpu {
namespace {

template <class T>
class RowSorter {
 public:
  using Key = decltype(sort_key(T()));

  struct Entry {
    Key key;
    int32_t position;

    bool operator<(const Entry& other) const {
      return key != other.key ? key < other.key : position < other.position;
    }
  };

  /// `room` is for twice as many entries as a row has.
  RowSorter(int64_t length, int64_t count, bool descending, Entry* room)
      : length_(length), count_(count), flip_(descending ? ~Key{0} : 0), room_(room) {}

  void sort(const T* row, int32_t* positions) const {
    constexpr int64_t kLeastShareSorted = 8;
    const Entry* sorted = count_ * kLeastShareSorted < length_ ? select(row) : sort_all(row);
    for (int64_t i = 0; i < count_; ++i) positions[i] = sorted[i].position;
  }

 private:
  Entry entry(const T* row, int64_t i) const { return {sort_key(row[i]) ^ flip_, static_cast<int32_t>(i)}; }

  /// Collects whatever beats the worst of the best so far, and thins that out whenever it has doubled.
  const Entry* select(const T* row) const {
    constexpr int64_t kBlock = 16;
    Entry* end = room_;
    Key worst = 0;
    const auto thin_out = [&] {
      std::nth_element(room_, room_ + count_ - 1, end);
      end = room_ + count_;
      worst = end[-1].key;
    };
    int64_t i = 0;
    for (; i < 2 * count_; ++i) *end++ = entry(row, i);
    thin_out();
    while (i < length_) {
      const int64_t next = std::min(i + kBlock, length_);
      // The compiler vectorises this, and nearly all blocks have nothing to offer.
      Key is_worth_a_look = next - i < kBlock ? 1 : 0;
      if (is_worth_a_look == 0) {
        for (int64_t j = 0; j < kBlock; ++j)
          is_worth_a_look |= (sort_key(row[i + j]) ^ flip_) < worst ? 1 : 0;
      }
      for (; is_worth_a_look != 0 && i < next; ++i) {
        *end = entry(row, i);
        end += end->key < worst ? 1 : 0;
      }
      i = next;
      if (end - room_ >= 2 * count_ + kBlock) thin_out();
    }
    thin_out();
    std::sort(room_, end);
    return room_;
  }

  const Entry* sort_all(const T* row) const {
    constexpr int64_t kLongestCompared = 48;
    Entry* from = room_;
    Entry* to = room_ + length_;
    Key differing = 0;
    for (int64_t i = 0; i < length_; ++i) {
      from[i] = entry(row, i);
      differing |= from[i].key ^ from[0].key;
    }
    if (length_ <= kLongestCompared) {
      std::sort(from, from + length_);
      return from;
    }
    for (size_t shift = 0; shift < 8 * sizeof(Key); shift += 8) {
      if ((differing >> shift & 255) == 0) continue;
      std::array<int32_t, 256> places = {};
      for (int64_t i = 0; i < length_; ++i) ++places[from[i].key >> shift & 255];
      std::exclusive_scan(places.begin(), places.end(), places.begin(), 0);
      for (int64_t i = 0; i < length_; ++i) to[places[from[i].key >> shift & 255]++] = from[i];
      std::swap(from, to);
    }
    return from;
  }

  int64_t length_;
  int64_t count_;
  Key flip_;
  Entry* room_;
};

template <class T>
void add_sort(plan::Builder& builder, const ir::Node& node, ir::ValueId result) {
  using Entry = typename RowSorter<T>::Entry;
  const ir::Operand& keys = node.as<ir::Routine>()->inputs[0];
  const ir::Expr rows = extents_between(keys.shape, 0, keys.shape.size() - 1);
  const int64_t pieces = pieces_for(builder.target(), rows, element_count(keys.shape));
  const int64_t room = 2 * keys.shape.back().bounds().max;
  plan::Signature signature(builder);
  const int in = signature.read(plan::dense_input(builder, keys));
  const int out = signature.write(result);
  const int rooms = signature.write(builder.workspace(DataType::u8, {pieces, room, sizeof(Entry)}));
  const auto run = [=, sizes = std::pair(keys.shape.back(), node.domain.back()),
                    descending = node.runs<ir::Sort>()->descending](const plan::HostTask::Call& call,
                                                                    const RowWork::Range& range) {
    const int64_t length = evaluate(sizes.first, call.sizes);
    const int64_t count = evaluate(sizes.second, call.sizes);
    const RowSorter<T> sorter(length, count, descending, buffer_of<Entry>(call, rooms) + range.piece * room);
    for (int64_t row = range.begin; row < range.end && count > 0; ++row)
      sorter.sort(buffer_of<T>(call, in) + row * length, buffer_of<int32_t>(call, out) + row * count);
  };
  add_row_work(builder, signature, {rows, pieces, run});
}

}  // namespace

plan::Answer offer_sort(plan::Site& site) {
  if (site.node().runs<ir::Sort>() == nullptr) return plan::Decline{"takes only Sort"};
  return with_wide_type(site.node().as<ir::Routine>()->inputs[0].type, [&]<class T>(T) {
    return plan::offer_with_dense_result(site.node(), 1, add_sort<T>);
  });
}

}  // namespace nnpass::cpu
