// How conv_gemm.cuh tiles a product, and the estimate of time that picks the usual way.
#pragma once

#include <optional>
#include <string>

#include "plan/kernel.h"

namespace nnpass::backends::cuda {

/// At the largest sizes.
struct GemmProblem {
  int64_t groups = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t chunks = 0;  ///< The depth, in 16 bytes.
  bool uses_wgmma = false;
  bool has_clusters = false;
};

struct GemmSchedule {
  GemmProblem problem;
  int tile_rows = 0;
  int tile_columns = 0;
  int step_chunks = 0;
  /// Ways that the depth is divided: among a cluster's blocks, or without clusters among a block's warps.
  int split = 1;
  int stages = 0;

  int cluster_size() const { return problem.has_clusters ? split : 1; }
  int teams_down() const;
  int teams_across() const;
  int teams_deep() const { return split / cluster_size(); }
  int threads() const;
  int64_t column_tiles() const;
  /// For one block.
  int64_t steps() const;
  int shared_bytes() const;
  /// How many blocks a multiprocessor is to hold, which sets the registers that each may use.
  int resident_blocks(const Target& target) const;
  /// What a thread has left beside its sums and addresses.
  int spare_registers(const Target& target) const;

  /// Why it cannot run, if it cannot.
  std::optional<std::string> obstacle(const Target& target) const;
};

/// The schedule with the lowest estimate, as far as the site's knobs leave it open.
GemmSchedule choose_schedule(plan::Site& site, const GemmProblem& problem);

}  // namespace nnpass::backends::cuda
