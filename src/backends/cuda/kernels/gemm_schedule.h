// How conv_gemm.cuh tiles a product.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "plan/kernel.h"

namespace nnpass::backends::cuda {

/// At the largest sizes.
struct GemmProblem {
  int64_t groups = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t chunks = 0;      ///< The depth of one tap, in 16 bytes.
  int64_t other_taps = 1;  ///< Those that take steps of their own.
  // As conv_gemm.cuh describes them.
  int shared_taps = 1;
  int tap_distance = 1;
  int phases = 1;

  bool is_pointwise = false;
  /// Neighbouring rows read pixels that are not neighbours.
  bool is_strided = false;
  /// The epilogue loads something for each pixel.
  bool has_residual = false;
  bool is_of_bytes = false;
  /// A product of floats with one matrix, as in a transformer at a small batch.
  bool is_small_matrix = false;
  bool uses_wgmma = false;
  bool has_clusters = false;

  /// The rows beyond a tile's own that its last tap reads.
  int halo() const { return (shared_taps - 1) * tap_distance / phases; }
};

struct GemmSchedule {
  GemmProblem problem;
  int tile_rows = 0;
  int tile_columns = 0;
  int step_chunks = 0;
  /// Ways that the depth is divided: among a cluster's blocks, or without clusters among a block's warps.
  int split = 1;
  int stages = 0;
  /// What the function `least_time` gives for the product.
  double least_time = 0;

  int cluster_size() const { return problem.has_clusters ? split : 1; }
  int teams_down() const;
  int teams_across() const;
  int teams_deep() const { return split / cluster_size(); }
  int threads() const;
  /// The consecutive channels that a thread finishes at once.
  int run() const;
  int64_t column_tiles() const;
  /// For one block.
  int64_t steps() const;
  int64_t blocks() const;
  /// As far as can be told before layouts are settled.
  bool may_load_in_bulk() const;
  /// The room for one phase of one chunk.
  int phase_rows() const;
  int stage_bytes() const;
  /// The shared memory for the constants of one run.
  int channel_bytes() const;
  int shared_bytes() const;
  int sums_per_thread() const;
  /// How many blocks a multiprocessor is to hold, which sets the registers that each may use.
  int resident_blocks(const Target& target) const;
  /// What a thread has left beside its sums and addresses.
  int spare_registers(const Target& target) const;

  /// Why it cannot run, if it cannot.
  std::optional<const char*> obstacle(const Target& target) const;
};

/// The schedule with the lowest estimate, for any of a product's forms, as far as the site's knobs leave it
/// open.
GemmSchedule choose_schedule(plan::Site& site, std::span<const GemmProblem> forms);

/// The lowest estimate, whatever the knobs say, by the costs that compare mma.sync with wgmma.
double least_time(std::vector<GemmProblem> forms, const Target& target);

}  // namespace nnpass::backends::cuda
