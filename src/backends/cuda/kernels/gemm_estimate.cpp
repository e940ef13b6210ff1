#include "backends/cuda/kernels/gemm_estimate.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/kernels/vector_access.h"
#include "base/integers.h"

namespace nnpass::backends::cuda {
namespace {

/// In nanoseconds.
struct Costs {
  double launch;
  double tensor_cycle;
  double shared_cycle;  ///< Of 128 bytes.
  double fetched_byte;  ///< By one multiprocessor.
  double device_byte;   ///< By all of them together.
  double step;
  double copy;     ///< Of one thread.
  double product;  ///< Of one team, two chunks deep.
  double latency;
  double drain;  ///< The share of a step's products that a short ring leaves uncovered.
  double sum;    ///< Finishing one of a thread's.
  double output;
  double spilled_register;
  double split;
  double inbox_byte;
  double all_shared_memory;  ///< Taking it keeps the next kernel from starting early.
  double further_block;
  double first_byte = 0;  ///< Of the first step, which nothing overlaps.
};

// clang-format off
// A least-squares fit to 1,900 timed schedules of the layers of ResNet-50 and MobileNetV2 on an H200, where the
// pick among those is about 10% slower than the best.
constexpr Costs kWgmmaCosts = {
    .launch = 110, .tensor_cycle = 0.31, .shared_cycle = 0.27, .fetched_byte = 0.0021, .device_byte = 2.3e-5,
    .step = 84, .copy = 3.2, .product = 1.7, .latency = 300, .drain = 0.59, .sum = 3.2, .output = 0.0048,
    .spilled_register = 380, .split = 530, .inbox_byte = 0.024, .all_shared_memory = 67, .further_block = 220};
constexpr Costs kMmaCosts = {
    .launch = 0, .tensor_cycle = 0.77, .shared_cycle = 0.27, .fetched_byte = 0.002, .device_byte = 3e-5,
    .step = 58, .copy = 0.27, .product = 18, .latency = 350, .drain = 0.12, .sum = 2.1, .output = 0.0054,
    .spilled_register = 300, .split = 250, .inbox_byte = 0.0059, .all_shared_memory = 160, .further_block = 66};
// The same for 1,400 schedules on an H100, each timed within one of eleven transformers of 40 to 1,500 tokens, whose
// weights come from memory. For a transformer that is left out of the fit, a pick loses 0.4 us to the best.
constexpr Costs kSmallMatrixCosts = {
    .launch = 110, .tensor_cycle = 0.43, .shared_cycle = 0.26, .fetched_byte = 0.00056, .device_byte = 7.1e-5,
    .step = 130, .copy = 16, .product = 4.9, .latency = 440, .drain = 0.66, .sum = 1.8, .output = 0.0049,
    .spilled_register = 380, .split = 450, .inbox_byte = 0.029, .all_shared_memory = 80, .further_block = 630,
    .first_byte = 0.01};
// clang-format on

/// Work that overlaps, though not perfectly.
double overlapped(double a, double b, double c = 0) { return std::sqrt(a * a + b * b + c * c); }

/// A cluster stays inside one group of multiprocessors, so some of each group may be left over.
int64_t usable_processors(const GemmSchedule& s, const Target& target) {
  const int size = s.cluster_size();
  return std::max(1, size <= 2 ? target.processors : target.processors * (size % 3 == 0 ? 85 : 91) / 100);
}

struct StepTime {
  double fetched_bytes;
  double busy;   ///< What it takes of a multiprocessor that other blocks share.
  double alone;  ///< From its start to the start of the block's next.
};

StepTime time_step(const GemmSchedule& s, const Costs& costs) {
  const GemmProblem& problem = s.problem;
  const double rows = s.tile_rows;
  const double columns = s.tile_columns;
  const double products = problem.shared_taps * s.step_chunks / 2.0;
  const double operand_cycles = problem.uses_wgmma ? rows / 64 * (16 + columns / 4)
                                                   : (rows * s.teams_across() + columns * s.teams_down()) / 4;
  const double multiplying =
      std::max(costs.tensor_cycle * products * rows * columns / 128,
               costs.shared_cycle * (products * operand_cycles + s.stage_bytes() / 128.0));

  const double weight_bytes = products * 2 * columns * kChunkBytes;
  const double input_bytes = s.stage_bytes() - weight_bytes;
  const double fetched = weight_bytes + input_bytes *
                                            std::min(1.0, static_cast<double>(problem.rows) / rows) *
                                            (problem.is_strided ? 3 : 1);
  const double copied = (s.may_load_in_bulk() ? 0 : input_bytes) + (problem.uses_wgmma ? 0 : weight_bytes);
  const double busy = overlapped(multiplying, costs.fetched_byte * fetched);

  const bool refills = s.stages < s.steps();
  const int ahead = std::max(1, s.stages - (problem.uses_wgmma && s.stages > 3 ? 2 : 1));
  const double issuing = costs.step + costs.copy * copied / kChunkBytes / s.threads() +
                         costs.product * products / s.teams_deep() +
                         (refills && s.stages <= 3 ? costs.drain * multiplying : 0);
  return {fetched, busy, overlapped(issuing, busy, refills ? costs.latency / ahead : 0)};
}

}  // namespace

double estimate_time(const GemmSchedule& s, const Target& target) {
  const Costs& costs = !s.problem.uses_wgmma       ? kMmaCosts
                       : s.problem.is_small_matrix ? kSmallMatrixCosts
                                                   : kWgmmaCosts;
  const StepTime step = time_step(s, costs);
  const auto steps = static_cast<double>(s.steps());

  const int spilled =
      s.problem.has_residual ? std::max(0, s.sums_per_thread() / 2 - s.spare_registers(target) - 32) : 0;
  const double dividing =
      s.split == 1 ? 0 : costs.split + costs.inbox_byte * (s.shared_bytes() - s.stages * s.stage_bytes());
  const double block = costs.first_byte * step.fetched_bytes + steps * step.alone +
                       costs.sum * s.sums_per_thread() / s.split + costs.spilled_register * spilled +
                       dividing;

  const auto blocks = static_cast<double>(ceil_div(s.blocks(), usable_processors(s, target)));
  const double together = std::min<double>(blocks, s.resident_blocks(target));
  const double outputs =
      static_cast<double>(s.tile_rows) * s.tile_columns / s.cluster_size() * (s.problem.has_residual ? 2 : 1);
  const double processor = blocks * (steps * step.busy + costs.output * outputs);
  const double device = costs.device_byte * static_cast<double>(s.blocks()) * steps * step.fetched_bytes;
  return costs.launch + costs.all_shared_memory * together * s.shared_bytes() / target.max_shared_bytes +
         costs.further_block * (together - 1) +
         overlapped(std::ceil(blocks / together) * block, processor, device);
}

}  // namespace nnpass::backends::cuda
