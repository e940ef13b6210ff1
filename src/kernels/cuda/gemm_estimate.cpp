#include "kernels/cuda/gemm_estimate.h"

#include <algorithm>
#include <cmath>

#include "base/integers.h"
#include "kernels/cuda/vector_access.h"

namespace nnpass::kernels::cuda {
namespace {

/// The combined time of activities that overlap imperfectly: more than the longest, and less than their sum.
double overlapped(double a, double b, double c = 0) { return std::sqrt(a * a + b * b + c * c); }

/// A cluster must fit inside one GPC, so some multiprocessors of each GPC may go unused.
int64_t usable_processors(const GemmSchedule& s, const Target& target) {
  const int size = s.cluster_size();
  return std::max(1, size <= 2 ? target.processors : target.processors * (size % 3 == 0 ? 85 : 91) / 100);
}

struct KTileTime {
  double fetched_bytes;
  double busy;   ///< How long a K tile occupies the multiprocessor that resident blocks share.
  double alone;  ///< From the start of one K tile to the start of the same block's next.
};

KTileTime time_k_tile(const GemmSchedule& s, const GemmCosts& costs) {
  const GemmProblem& problem = s.problem;
  const double rows = s.tile_rows;
  const double columns = s.tile_columns;
  const double products = s.steps() * problem.step_products();
  // For a step in parts, inputs are read once, and with mma.sync each part of the weights is too.
  const double input_share = problem.is_in_parts ? 1 / 3.0 : 1;
  const double operand_cycles = problem.uses_wgmma
                                    ? rows / 64 * (16 * input_share + columns / 4)
                                    : (rows * s.warp_tiles_n() * input_share +
                                       columns * s.warp_tiles_m() / (problem.is_in_parts ? 2 : 1)) /
                                          4;
  const double multiplying =
      std::max(costs.tensor_cycle * products * rows * columns / 128,
               costs.shared_cycle * (products * operand_cycles + s.stage_bytes() / 128.0));

  const double weight_bytes = s.stage_weight_bytes();
  const double input_bytes = s.stage_bytes() - weight_bytes;
  const double fetched = weight_bytes + input_bytes *
                                            std::min(1.0, static_cast<double>(problem.rows) / rows) *
                                            (problem.is_strided ? 3 : 1);
  const double copied = (s.may_load_in_bulk() ? 0 : input_bytes) + (problem.uses_wgmma ? 0 : weight_bytes);
  const double splitting = problem.is_in_parts ? costs.split_input * s.steps() * rows * s.warp_tiles_n() : 0;
  const double busy = overlapped(multiplying, costs.fetched_byte * fetched, splitting);

  const bool refills = s.stages < s.k_tiles();
  const int ahead = std::max(1, s.stages - (problem.uses_wgmma && s.stages > 3 ? 2 : 1));
  const double issuing = costs.k_tile + costs.copy * copied / kChunkBytes / s.threads() +
                         costs.product * products / s.k_slices() +
                         (refills && s.stages <= 3 ? costs.drain * multiplying : 0);
  // A warp waits for each sum of parts.
  const double waiting = problem.is_in_parts ? splitting / s.threads() * 128 : 0;
  return {fetched, busy,
          overlapped(issuing, busy, refills ? costs.latency / ahead : 0) + costs.exposed_split * waiting};
}

}  // namespace

GemmCosts gemm_costs(const GemmProblem& problem, const Target& target) {
  if (!problem.uses_wgmma) return {{&target, "mma_gemm"}};
  if (problem.is_in_parts) return {{&target, "parts_wgmma_gemm"}};
  return {{&target, problem.is_small_matrix ? "small_wgmma_gemm" : "wgmma_gemm"}};
}

double estimate_time(const GemmSchedule& s, const Target& target, const GemmCosts& costs) {
  const KTileTime k_tile = time_k_tile(s, costs);
  const auto k_tiles = static_cast<double>(s.k_tiles());

  const int spilled = s.problem.has_residual
                          ? std::max(0, s.accumulators_per_thread() / 2 - s.spare_registers(target) - 32)
                          : 0;
  const double splitting =
      s.split == 1 ? 0 : costs.split + costs.partial_byte * (s.shared_bytes() - s.stages * s.stage_bytes());
  const double block = costs.first_byte * k_tile.fetched_bytes + k_tiles * k_tile.alone +
                       costs.sum * s.accumulators_per_thread() / s.split + costs.spilled_register * spilled +
                       splitting;

  const auto blocks = static_cast<double>(ceil_div(s.blocks(), usable_processors(s, target)));
  const double together = std::min<double>(blocks, s.resident_blocks(target));
  const double outputs =
      static_cast<double>(s.tile_rows) * s.tile_columns / s.cluster_size() * (s.problem.has_residual ? 2 : 1);
  const double processor = blocks * (k_tiles * k_tile.busy + costs.output * outputs);
  const double device = costs.device_byte * static_cast<double>(s.blocks()) * k_tiles * k_tile.fetched_bytes;
  return costs.launch + costs.all_shared_memory * together * s.shared_bytes() / target.max_shared_bytes +
         costs.further_block * (together - 1) +
         overlapped(std::ceil(blocks / together) * block, processor, device);
}

}  // namespace nnpass::kernels::cuda
