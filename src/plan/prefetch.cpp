#include "plan/prefetch.h"

#include <algorithm>
#include <optional>

#include "base/integers.h"

namespace nnpass::plan {
namespace {

/// Weights of up to this size stay in a large GPU's cache from one run to the next.
constexpr int64_t kCachedWeights = int64_t{24} << 20;
constexpr int64_t kMostPrefetched = kCachedWeights / 2;
/// Anything smaller is a bias or a norm's scale.
constexpr int64_t kSmallestMatrix = int64_t{64} << 10;

bool asks_for(const Dispatch& dispatch, int64_t kind) {
  return !dispatch.scalars.empty() && dispatch.scalars.back().is(kind);
}

int64_t weight_bytes(const BufferUse& use) { return use.memory == Memory::persistent ? use.bytes : 0; }

void link_streams(Program& program) {
  int64_t fetched = 0;
  for (Step& step : program.steps) {
    auto* dispatch = std::get_if<Dispatch>(&step.launch);
    if (dispatch == nullptr || !asks_for(*dispatch, kBytesToStream)) continue;
    BufferUse ahead = std::ranges::max(step.buffers, {}, weight_bytes);
    int64_t own_end = 0;
    for (const BufferUse& use : step.buffers)
      own_end = std::max(own_end, weight_bytes(use) > 0 ? round_up(use.offset + use.bytes, kAlignment) : 0);
    const int64_t first = std::max(fetched, own_end);
    fetched = std::max(first, std::min(own_end + kMostPrefetched, program.persistent_bytes));
    if (fetched > first && will_prefetch(*dispatch, program)) {
      ahead.offset = first;
      ahead.bytes = fetched - first;
    } else {
      dispatch->scalars.back() = 0;
    }
    step.buffers.push_back(ahead);
  }
}

}  // namespace

bool streams_with(const Step& step, size_t scalar) {
  const Dispatch& dispatch = std::get<Dispatch>(step.launch);
  return scalar + 1 == dispatch.scalars.size() && asks_for(dispatch, kBytesToStream);
}

bool will_prefetch(const Dispatch& dispatch, const Program& program) {
  return (asks_for(dispatch, kBytesToPrefetch) || asks_for(dispatch, kBytesToStream)) &&
         program.persistent_bytes > kCachedWeights;
}

void link_prefetches(Program& program) {
  std::optional<BufferUse> next;
  for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
    auto* dispatch = std::get_if<Dispatch>(&step->launch);
    if (dispatch == nullptr || step->buffers.empty()) continue;
    const BufferUse own = std::ranges::max(step->buffers, {}, weight_bytes);
    if (asks_for(*dispatch, kBytesToPrefetch)) {
      const bool is_wanted = next && will_prefetch(*dispatch, program);
      step->buffers.push_back(is_wanted ? *next : own);
      dispatch->scalars.back() = is_wanted ? std::min(next->bytes, kMostPrefetched) : 0;
    }
    if (weight_bytes(own) >= kSmallestMatrix) next = own;
  }
  link_streams(program);
}

}  // namespace nnpass::plan
