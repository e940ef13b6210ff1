// Times the challengers for one problem against the holder.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tune/changes.h"
#include "tune/paired.h"
#include "tune/stage.h"

namespace nnpass::tune {

/// The holder with one problem's entry changed, compiled.
struct Challenger {
  plan::TuningEntry entry;
  Plan plan;  ///< It shares the holder's weights.
  Change change;
  std::optional<runtime::Excerpt> whole;

  /// What it takes off the whole program's time, in seconds, as far as that is known.
  double saving = 0;
};

class Contest {
 public:
  struct Rules {
    /// Whole programs are timed, and not only the changed steps between their two neighbours.
    bool times_whole_programs = true;
    /// A smaller saving is not worth an entry.
    double least_saving = 0;
    /// How often the problem occurs.
    int places = 1;
    bool allows_tf32 = false;
    std::function<bool()> must_stop;
  };

  Contest(Stage& stage, Rules rules) : stage_(stage), rules_(std::move(rules)) {}

  /// Screens them all, and gives the best that then passes the paired test and has a right result, if any
  /// does.
  Challenger* hold(std::span<Challenger* const> challengers);

  /// One line for each that gave a wrong result or could not run.
  const std::vector<std::string>& faults() const { return faults_; }

 private:
  /// Steps, ready to be timed.
  struct Timed {
    std::optional<runtime::Excerpt> excerpt;
    std::unique_ptr<runtime::Runner> runner;
    double one_run = 0;
  };

  Timed prepare(const plan::Program& program, runtime::StepRange changed);
  /// Nothing if it is plainly slower.
  std::optional<Pairs> pairs_for(const Challenger& challenger);
  double scale_of(const Challenger& challenger) const;
  bool screen(Challenger& challenger);
  bool test(Challenger& challenger);
  bool attempt(Challenger& challenger, bool (Contest::*trial)(Challenger&));

  Stage& stage_;
  Rules rules_;
  std::map<runtime::StepRange, Timed> holder_parts_;
  Timed challenger_part_;
  std::vector<std::string> faults_;
};

}  // namespace nnpass::tune
