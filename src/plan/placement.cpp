// The problem is NP-hard. One quick sweep solves chains and most networks exactly; a search bounded in its
// work improves on it where it does not.
#include "plan/placement.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <queue>
#include <set>

namespace nnpass::plan {
namespace {

/// Pairs of blocks that the search may look at, over all its rounds.
constexpr int64_t kSearchWork = 4'000'000;
constexpr int kSearchRounds = 300;

/// Goes through the blocks by their first step, calling `ends` on those that are over before `begins`.
template <class Begins, class Ends>
void sweep_steps(std::span<const Lifetime> blocks, const Begins& begins, const Ends& ends) {
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return std::pair(blocks[i].first, -blocks[i].last); });
  std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>> alive;
  for (const int i : order) {
    if (blocks[i].bytes == 0) continue;
    for (; !alive.empty() && alive.top().first < blocks[i].first; alive.pop()) ends(alive.top().second);
    begins(i);
    alive.emplace(blocks[i].last, i);
  }
}

/// A range of memory that hands out the tightest gap, and grows when none will do.
class Arena {
 public:
  explicit Arena(int64_t bytes) : bytes_(bytes) { gaps_.emplace(bytes, 0); }
  int64_t bytes() const { return bytes_; }

  int64_t take(const Lifetime& block) {
    auto gap = gaps_.lower_bound({block.bytes, 0});
    if (gap == gaps_.end()) {
      const int64_t top = taken_.empty() ? 0 : taken_.rbegin()->first + taken_.rbegin()->second.bytes;
      gaps_.erase({bytes_ - top, top});
      bytes_ = top + block.bytes;
      gap = gaps_.emplace(block.bytes, top).first;
    }
    const auto [size, start] = *gap;
    gaps_.erase(gap);
    // Beside the neighbour that stays longer, so that the other one leaves a wider gap.
    const auto above = taken_.lower_bound(start);
    const int below_until = above == taken_.begin() ? INT32_MAX : std::prev(above)->second.last;
    const int above_until = above == taken_.end() ? INT32_MAX : above->second.last;
    const bool goes_low = below_until >= above_until;
    if (size > block.bytes) gaps_.emplace(size - block.bytes, goes_low ? start + block.bytes : start);
    const int64_t offset = goes_low ? start : start + size - block.bytes;
    taken_[offset] = block;
    return offset;
  }

  void release(int64_t offset) {
    const int64_t end = offset + taken_[offset].bytes;
    const auto above = taken_.erase(taken_.find(offset));
    const int64_t low =
        above == taken_.begin() ? 0 : std::prev(above)->first + std::prev(above)->second.bytes;
    const int64_t high = above == taken_.end() ? bytes_ : above->first;
    gaps_.erase({offset - low, low});
    gaps_.erase({high - end, end});
    gaps_.emplace(high - low, low);
  }

 private:
  int64_t bytes_;
  std::set<std::pair<int64_t, int64_t>> gaps_;  ///< Size and offset.
  std::map<int64_t, Lifetime> taken_;
};

Placement place_in_step_order(std::span<const Lifetime> blocks, int64_t peak) {
  Placement placement = {std::vector<int64_t>(blocks.size())};
  Arena arena(peak);
  sweep_steps(
      blocks, [&](int i) { placement.offsets[i] = arena.take(blocks[i]); },
      [&](int i) { arena.release(placement.offsets[i]); });
  placement.bytes = arena.bytes();
  return placement;
}

struct Conflicts {
  std::vector<std::vector<int>> of;
  int64_t pairs = 0;
};

std::optional<Conflicts> conflicts_among(std::span<const Lifetime> blocks) {
  Conflicts conflicts = {std::vector<std::vector<int>>(blocks.size())};
  std::set<int> alive;
  const auto begins = [&](int i) {
    conflicts.pairs += std::ssize(alive);
    if (conflicts.pairs > kSearchWork) return;
    for (const int other : alive) {
      conflicts.of[i].push_back(other);
      conflicts.of[other].push_back(i);
    }
    alive.insert(i);
  };
  sweep_steps(blocks, begins, [&](int i) { alive.erase(i); });
  return conflicts.pairs > kSearchWork ? std::nullopt : std::optional(std::move(conflicts));
}

Placement place_lowest(std::span<const Lifetime> blocks, const Conflicts& conflicts,
                       const std::vector<int>& order) {
  Placement placement = {std::vector<int64_t>(blocks.size(), -1)};
  std::vector<std::pair<int64_t, int64_t>> taken;
  for (const int i : order) {
    taken.clear();
    for (const int other : conflicts.of[i]) {
      const int64_t start = placement.offsets[other];
      if (start >= 0) taken.emplace_back(start, start + blocks[other].bytes);
    }
    std::ranges::sort(taken);
    int64_t offset = 0;
    for (const auto& [start, end] : taken) {
      if (offset + blocks[i].bytes <= start) break;
      offset = std::max(offset, end);
    }
    placement.offsets[i] = offset;
    placement.bytes = std::max(placement.bytes, offset + blocks[i].bytes);
  }
  return placement;
}

}  // namespace

int64_t peak_live_bytes(std::span<const Lifetime> blocks) {
  int64_t alive = 0;
  int64_t peak = 0;
  sweep_steps(
      blocks, [&](int i) { peak = std::max(peak, alive += blocks[i].bytes); },
      [&](int i) { alive -= blocks[i].bytes; });
  return peak;
}

Placement place(std::span<const Lifetime> blocks) {
  const int64_t peak = peak_live_bytes(blocks);
  Placement best = place_in_step_order(blocks, peak);
  const auto conflicts = best.bytes > peak ? conflicts_among(blocks) : std::nullopt;
  if (!conflicts) return best;

  // The largest go first. After each round, those that stuck out move forward.
  std::vector<double> urgency;
  for (const Lifetime& block : blocks) urgency.push_back(static_cast<double>(block.bytes));
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  const int64_t rounds =
      std::min<int64_t>(kSearchRounds, 1 + kSearchWork / (conflicts->pairs + std::ssize(blocks)));
  for (int64_t round = 0; round < rounds && best.bytes > peak; ++round) {
    std::ranges::stable_sort(order, std::greater(), [&](int i) { return urgency[i]; });
    Placement next = place_lowest(blocks, *conflicts, order);
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (next.offsets[i] + blocks[i].bytes > peak) urgency[i] *= 1.5;
    }
    if (next.bytes < best.bytes) best = std::move(next);
  }
  return best;
}

}  // namespace nnpass::plan
