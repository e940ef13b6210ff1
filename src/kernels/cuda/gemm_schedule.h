// The tiling of the implicit GEMM in conv_gemm.cuh, and the heuristic that chooses it.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "plan/kernel.h"

namespace nnpass::kernels::cuda {

/// What a thread holds of one step's float32 inputs, once it has split them.
inline constexpr int kRegistersOfParts = 12;

/// The shape of a GEMM. Sizes that vary are at their largest.
struct GemmProblem {
  int64_t groups = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t chunks = 0;      ///< The K of one tap, in 16-byte chunks.
  int64_t other_taps = 1;  ///< The taps that each need their own K tiles.
  // conv_gemm.cuh describes these three.
  int shared_taps = 1;
  int tap_distance = 1;
  int phases = 1;

  bool is_pointwise = false;
  /// Consecutive rows of the GEMM read pixels that are not adjacent in memory.
  bool is_strided = false;
  /// The epilogue loads something for each pixel.
  bool has_residual = false;
  bool is_int8 = false;
  /// float32, as bfloat16 parts.
  bool is_in_parts = false;
  /// A floating-point GEMM with one weight matrix and a small M, as in a transformer at a small batch.
  bool is_small_matrix = false;
  bool uses_wgmma = false;
  bool has_clusters = false;
  /// Each block dequantises the 4-bit weights of its tile.
  bool has_int4_weights = false;

  /// How many rows past the end of a tile its last tap reads.
  int halo() const { return (shared_taps - 1) * tap_distance / phases; }
  /// The chunks of input that one step along K takes, and the chunks of weights and the MMAs that go with
  /// them.
  int step_chunks() const { return is_in_parts ? 4 : 2; }
  int step_weight_chunks() const { return is_in_parts ? 6 : 2; }
  int step_products() const { return is_in_parts ? 6 : 1; }
};

struct GemmSchedule {
  GemmProblem problem;
  int tile_rows = 0;
  int tile_columns = 0;
  int k_tile_chunks = 0;
  /// The split-K factor: among a cluster's blocks or, without clusters, among a block's warps.
  int split = 1;
  int stages = 0;

  int cluster_size() const { return problem.has_clusters ? split : 1; }
  int warp_tiles_m() const;
  int warp_tiles_n() const;
  int k_slices() const { return split / cluster_size(); }
  int threads() const;
  /// The consecutive channels that a thread finishes at once.
  int run() const;
  int64_t column_tiles() const;
  /// The K tiles that one block loops over.
  int64_t k_tiles() const;
  int64_t blocks() const;
  /// Whether TMA bulk copies could load the input. Its layout, which is chosen later, must also allow it.
  bool may_load_in_bulk() const;
  /// The rows of shared memory for one phase of one chunk, with halo and padding.
  int phase_rows() const;
  /// The steps along K in one K tile, over all its taps and slices.
  int steps() const { return problem.shared_taps * k_tile_chunks / problem.step_chunks(); }
  /// With float32 in parts, the steps that the tensor cores sum by themselves.
  int steps_in_sum() const;
  int stage_weight_bytes() const;
  int stage_bytes() const;
  /// The shared memory for the per-channel constants of one run, or 0 if they stay in registers.
  int channel_bytes() const;
  int shared_bytes() const;
  int accumulators_per_thread() const;
  /// The intended number of blocks on each multiprocessor. Through __launch_bounds__, it sets the register
  /// limit.
  int resident_blocks(const Target& target) const;
  /// The registers that a thread has left after its accumulators and addresses.
  int spare_registers(const Target& target) const;

  /// Why it cannot run, if it cannot.
  std::optional<const char*> obstacle(const Target& target) const;
};

/// Returns the schedule with the lowest estimated time, over all `forms`, that agrees with the site's knobs.
GemmSchedule choose_schedule(plan::Site& site, std::span<const GemmProblem> forms);

}  // namespace nnpass::kernels::cuda
