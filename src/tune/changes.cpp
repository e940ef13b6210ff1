#include "tune/changes.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/hash.h"
#include "base/integers.h"

namespace nnpass::tune {
namespace {

bool have_same_content(const Bytes& a, const Bytes& b) {
  return a.size() == b.size() &&
         (a.data() == b.data() || a.size() == 0 || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

uint64_t fingerprint(const plan::Program& program, const plan::Step& step) {
  uint64_t hash = 0;
  const auto add = [&](uint64_t number) { hash = hash_combine(hash, number); };
  const auto add_text = [&](const std::string& text) { add(hash_bytes(std::as_bytes(std::span(text)))); };
  add_text(step.kernel);
  if (const auto* dispatch = std::get_if<plan::Dispatch>(&step.launch)) {
    add_text(dispatch->code.source);
    for (const ir::Expr& extent : dispatch->grid) add(extent.digest()[0]);
    for (const int extent : dispatch->workgroup) add(extent);
    for (const int extent : dispatch->cluster) add(extent);
    add(dispatch->dynamic_shared_bytes);
    add(dispatch->max_registers);
    add(dispatch->starts_early ? 1 : 0);
  } else {
    add_text(step.problem);
    for (const plan::Knob& knob : step.knobs) add(knob.value);
  }
  for (const plan::BufferUse& use : step.buffers) {
    if (use.memory == plan::Memory::persistent) add(use.offset);
    for (const plan::Layout::Axis& axis : program.tensors.at(use.value).layout.axes) {
      add(hash_combine(axis.stride.digest()[0], axis.block));
    }
  }
  return hash;
}

}  // namespace

void share_weights(plan::Program& program, const plan::Program& resident) {
  std::vector<plan::Weights> unclaimed = resident.weights;
  std::map<int64_t, int64_t> moved;
  program.persistent_bytes = resident.persistent_bytes;
  for (const plan::Weights& weights : std::exchange(program.weights, {})) {
    const auto same = std::ranges::find_if(unclaimed, [&](const plan::Weights& other) {
      return have_same_content(other.content, weights.content);
    });
    if (same != unclaimed.end()) {
      moved[weights.offset] = same->offset;
      unclaimed.erase(same);
    } else {
      moved[weights.offset] = program.persistent_bytes;
      program.weights.push_back({program.persistent_bytes, weights.content});
      program.persistent_bytes += round_up(static_cast<int64_t>(weights.content.size()), kAlignment);
    }
  }
  for (plan::Step& step : program.steps) {
    for (plan::BufferUse& use : step.buffers) {
      if (use.memory == plan::Memory::persistent) use.offset = moved.at(use.offset);
    }
  }
}

std::vector<uint64_t> fingerprints(const plan::Program& program) {
  std::vector<uint64_t> all;
  for (const plan::Step& step : program.steps) all.push_back(fingerprint(program, step));
  return all;
}

Change find_change(const std::vector<uint64_t>& before, const std::vector<uint64_t>& after,
                   const std::vector<size_t>& steps_of_problem) {
  const size_t first = std::ranges::mismatch(before, after).in1 - before.begin();
  Change change = {{first, before.size()}, {first, after.size()}};
  while (change.before.end > first && change.after.end > first &&
         before[change.before.end - 1] == after[change.after.end - 1]) {
    --change.before.end;
    --change.after.end;
  }
  if (before.size() != after.size()) return change;

  for (size_t i = first; i < change.before.end; ++i) {
    if (before[i] != after[i] && std::ranges::count(steps_of_problem, i) == 0) return change;
  }
  size_t end = first;
  while (end < change.before.end && before[end] != after[end]) ++end;
  return {{first, end}, {first, end}, end < change.before.end};
}

}  // namespace nnpass::tune
