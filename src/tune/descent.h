// What to try next for one problem. It times nothing.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "tune/problems.h"

namespace nnpass::tune {

/// Coordinate descent. The coordinates are the kernel, its knobs in the order declared, and the register cap.
/// It goes round them with the nearer choices until none wins, and then with all.
class Descent {
 public:
  explicit Descent(plan::TuningEntry start) { adopt(std::move(start)); }

  /// It names only the knobs that were moved: a kernel derives the usual value of one from those before it.
  const plan::TuningEntry& best() const { return best_; }
  void adopt(plan::TuningEntry winner);

  /// Untried entries that differ from the best in the next coordinate, and lack their kernel's version. None
  /// once it has converged. `problem` is as the best entry leaves it.
  std::vector<plan::TuningEntry> next(const Problem& problem);

 private:
  std::vector<plan::TuningEntry> other_kernels(const Problem& problem) const;
  std::vector<plan::TuningEntry> other_values(const Problem& problem, size_t knob) const;
  std::vector<plan::TuningEntry> other_caps(const Problem& problem) const;
  std::vector<int64_t> choices_near(const plan::Knob& knob) const;

  plan::TuningEntry best_;
  size_t coordinate_ = 0;
  bool is_wide_ = false;
  std::set<std::string> tried_;
};

}  // namespace nnpass::tune
