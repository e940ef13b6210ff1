#include "plan/parts.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "base/integers.h"

namespace nnpass::plan {

size_t weights_at(std::span<const Weights> weights, int64_t offset) {
  return std::ranges::upper_bound(weights, offset, {}, &Weights::offset) - weights.begin() - 1;
}

std::string digest_of(const Bytes& content) {
  return digest({content.as<const char>().data(), content.size()});
}

void PartJoiner::add(Program part) {
  const std::vector<Weights> weights = std::exchange(part.weights, {});
  std::vector<int64_t> shifts;
  for (const auto& [offset, content] : weights) {
    const auto [place, is_new] = offsets_.emplace(digest_of(content), whole_.persistent_bytes);
    shifts.push_back(place->second - offset);
    if (!is_new) continue;
    whole_.weights.push_back({place->second, content});
    whole_.persistent_bytes += round_up(std::max<int64_t>(std::ssize(content.span()), 1), kAlignment);
  }
  for (Step& step : part.steps) {
    for (BufferUse& use : step.buffers) {
      if (use.memory == Memory::persistent) use.offset += shifts.at(weights_at(weights, use.offset));
    }
  }
  whole_.scratch_bytes = std::max(whole_.scratch_bytes, part.scratch_bytes);
  whole_.peak_live_bytes = std::max(whole_.peak_live_bytes, part.peak_live_bytes);
  // A setting that one part has no use for may serve another.
  if (whole_.parts.empty()) whole_.notes = part.notes;
  std::erase_if(whole_.notes,
                [&](const std::string& note) { return std::ranges::count(part.notes, note) == 0; });
  part.notes.clear();
  whole_.parts.push_back(std::move(part));
}

Program PartJoiner::finish() {
  for (Program& part : whole_.parts) part.persistent_bytes = whole_.persistent_bytes;
  return std::move(whole_);
}

}  // namespace nnpass::plan
