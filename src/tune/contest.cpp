#include "tune/contest.h"

#include <algorithm>

#include "base/error.h"
#include "tune/problems.h"

namespace nnpass::tune {
namespace {

constexpr double kSampleSeconds = 1e-3;
constexpr int kScreeningPairs = 3;
/// One that is not ahead after this many pairs is given up. That can lose a winner, but never make one.
constexpr int kHopefulPairs = 7;
constexpr size_t kMostFinalists = 2;

}  // namespace

Contest::Timed Contest::prepare(const plan::Program& program, runtime::StepRange changed) {
  runtime::StepRange steps = {0, program.steps.size()};
  if (!rules_.times_whole_programs) {
    // With its neighbours, whose ends it may overlap and whose results it finds in the caches.
    steps = {std::max<size_t>(changed.first, 1) - 1, std::min(changed.end + 1, steps.end)};
  }
  Timed timed;
  timed.runner = timed.excerpt.emplace(stage_.device(), program, steps).bind(stage_.arguments());
  timed.one_run = timed.runner->time(1);
  return timed;
}

std::optional<Pairs> Contest::pairs_for(const Challenger& challenger) {
  const runtime::StepRange before =
      rules_.times_whole_programs ? runtime::StepRange() : challenger.change.before;
  if (!holder_parts_.contains(before)) holder_parts_[before] = prepare(stage_.holder().program, before);
  const Timed& holder = holder_parts_[before];
  challenger_part_.runner.reset();
  challenger_part_ = prepare(challenger.plan.program, challenger.change.after);
  const double hopeless = 1.5 * holder.one_run;
  if (challenger_part_.one_run > hopeless && challenger_part_.runner->time(1) > hopeless) return std::nullopt;

  const int runs = runs_to_fill(kSampleSeconds, holder.one_run);
  const auto timer_for = [this, runs](runtime::Runner* runner) {
    return [this, runs, runner] { return sample(*runner, runs, stage_.device()); };
  };
  return Pairs(timer_for(holder.runner.get()), timer_for(challenger_part_.runner.get()));
}

double Contest::scale_of(const Challenger& challenger) const {
  return !rules_.times_whole_programs && challenger.change.repeats ? rules_.places : 1;
}

bool Contest::screen(Challenger& challenger) {
  std::optional<Pairs> pairs = pairs_for(challenger);
  if (!pairs) return false;
  for (int count = 1; count <= kScreeningPairs; ++count) {
    pairs->measure_until(count);
    challenger.saving = -pairs->median_difference() * scale_of(challenger);
    if (count > 1 && challenger.saving < 0) return false;
  }
  return challenger.saving >= rules_.least_saving;
}

bool Contest::test(Challenger& challenger) {
  std::optional<Pairs> pairs = pairs_for(challenger);
  if (!pairs) return false;
  const double least = rules_.least_saving / scale_of(challenger);
  pairs->measure_until(kHopefulPairs);
  if (-pairs->median_difference() < least / 2) return false;
  const Comparison comparison = pairs->finish();
  challenger.saving = -comparison.difference() * scale_of(challenger);
  if (challenger.saving <= 0 || !comparison.differs_by(least)) return false;

  const auto fault = stage_.check(challenger.plan, challenger.change.after, rules_.allows_tf32);
  if (!fault) return true;
  faults_.push_back(fmt::format("{} gives a wrong result for {}: {}", to_string(challenger.entry),
                                challenger.entry.problem, *fault));
  stage_.holder_runner().run()->wait();
  return false;
}

bool Contest::attempt(Challenger& challenger, bool (Contest::*trial)(Challenger&)) {
  try {
    stage_.admit(challenger.plan.program);
    return (this->*trial)(challenger);
  } catch (const Error& error) {
    const std::string fault = fmt::format("{} fails on {}: {}", to_string(challenger.entry),
                                          challenger.entry.problem, error.what());
    try {
      stage_.holder_runner().run()->wait();
    } catch (const Error&) {
      // It has taken the device down with it.
      fail(error.fault(), "{}", fault);
    }
    faults_.push_back(fault);
    return false;
  }
}

Challenger* Contest::hold(std::span<Challenger* const> challengers) {
  for (const Challenger* challenger : challengers) stage_.make_room_for(challenger->plan.program);
  // This leaves real data for the steps that are timed apart from those before them.
  stage_.holder_runner().run()->wait();

  std::vector<Challenger*> finalists;
  for (Challenger* challenger : challengers) {
    if (!rules_.must_stop() && attempt(*challenger, &Contest::screen)) finalists.push_back(challenger);
  }
  std::ranges::stable_sort(finalists, std::greater(), &Challenger::saving);
  const size_t earlier_faults = faults_.size();
  for (size_t i = 0; i < finalists.size() && i < kMostFinalists + faults_.size() - earlier_faults; ++i) {
    if (!rules_.must_stop() && attempt(*finalists[i], &Contest::test)) return finalists[i];
  }
  return nullptr;
}

}  // namespace nnpass::tune
