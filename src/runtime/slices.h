#pragma once

#include <span>
#include <vector>

#include "plan/program.h"
#include "runtime/device.h"

namespace nnpass::runtime {

/// Cuts a run into slices, so that the longest is as short as it can be.
class Slicer {
 public:
  static constexpr int kMostSlices = 4096;

  /// Until it has measured, it goes by each step's arithmetic and bytes.
  explicit Slicer(const plan::Program& program);

  /// `runner` has the whole run selected.
  void measure(Runner& runner);
  /// The fewest slices of which none takes longer, or else longer than the longest piece that cannot be cut.
  int count_for(double seconds, std::span<const int64_t> sizes);
  Slice slice(int index, int count, std::span<const int64_t> sizes);

 private:
  struct Step {
    double cost = 0;
    /// At the sizes of the last call: its workgroups, and how many equal pieces it may be cut into.
    int64_t groups = 1;
    int64_t pieces = 1;
  };

  /// Before that piece of that step.
  struct Cut {
    size_t step = 0;
    int64_t piece = 0;
  };

  /// Says whether any step's pieces changed.
  bool divide(std::span<const int64_t> sizes);
  double longest_piece() const;
  double total() const;
  /// The end of the longest slice from `cut` on that costs no more than `limit`, or is a single piece.
  Cut next_cut(Cut cut, double limit) const;
  int count_within(double limit) const;
  double least_limit(int count) const;

  const plan::Program& program_;
  std::vector<Step> steps_;
  /// The cost that no slice exceeds, if there are `count_`.
  double limit_ = 0;
  int count_ = 0;
};

}  // namespace nnpass::runtime
