#include "kernels/cuda/gemm_schedule.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/integers.h"
#include "kernels/cuda/epilogue.h"
#include "kernels/cuda/gemm_estimate.h"
#include "kernels/cuda/vector_access.h"

namespace nnpass::kernels::cuda {
namespace {

using Choices = std::vector<int64_t>;

const Choices kWgmmaRows = {64, 128, 192, 256};
const Choices kMmaRows = {16, 32, 64, 128, 256};
const Choices kColumns = {8, 16, 24, 32, 48, 64, 96, 128, 256};
const Choices kSplits = {1, 2, 3, 4, 6, 8};
const Choices kKTileChunks = {2, 4, 6, 8, 10, 12, 16, 20, 24, 32};

constexpr int kBarrierBytes = 128;
constexpr int kMostStages = 10;
/// The shared memory that the driver reserves for each block.
constexpr int kReservedSharedBytes = 1024;

/// Registers for accumulators, for addresses and, with mma.sync, for operand fragments.
int needed_registers(const GemmSchedule& s) {
  if (s.problem.is_in_parts && s.problem.uses_wgmma)
    return s.accumulators_per_thread() + s.tile_columns / 2 + kRegistersOfParts * s.steps_in_sum() + 36;
  if (s.problem.is_in_parts)
    return s.accumulators_per_thread() + 20 * (s.tile_rows / s.warp_tiles_m() / 16) + 56;
  return s.accumulators_per_thread() + (s.problem.uses_wgmma ? 32 : 40 + s.accumulators_per_thread() / 3);
}

int64_t useful_k_tiles(const GemmSchedule& s) {
  return ceil_div(s.problem.chunks, s.k_tile_chunks) * s.problem.other_taps;
}

struct EstimatedSchedule {
  GemmSchedule schedule;
  double time;
};

/// Rules out schedules that pad K too much, and those with many very short K tiles.
bool is_worth_estimating(const GemmSchedule& s) {
  const int64_t k_chunks = round_up(s.problem.chunks, s.problem.step_chunks()) * s.problem.other_taps;
  const int64_t padded = s.k_tiles() * s.cluster_size() * s.k_tile_chunks;
  const bool is_short = s.k_tile_chunks * s.problem.shared_taps < 4 && s.problem.chunks > s.k_tile_chunks;
  if (s.problem.has_int4_weights && s.k_tile_chunks % 4 != 0) return false;
  return padded * 8 <= k_chunks * 9 + 16 && !is_short;
}

/// Adds the schedule with the most stages that still fit one, two, three and four blocks on a multiprocessor.
void add_stage_counts(GemmSchedule s, const Target& target, const GemmCosts& costs,
                      std::vector<EstimatedSchedule>& estimated) {
  const int other_bytes = s.shared_bytes() + kReservedSharedBytes;
  const int64_t enough = std::min<int64_t>(s.k_tiles(), kMostStages);
  for (int blocks = 1; blocks <= 4; ++blocks) {
    const int room = (target.max_shared_bytes + kReservedSharedBytes) / blocks - other_bytes;
    const auto stages = static_cast<int>(std::min<int64_t>(room / s.stage_bytes(), enough));
    if (stages == s.stages) continue;
    s.stages = stages;
    if (s.obstacle(target)) return;
    estimated.push_back({s, estimate_time(s, target, costs)});
  }
}

/// Keeps the tile sizes that need fewer tiles than the next smaller size does. The others only add padding.
Choices without_waste(const Choices& choices, int64_t extent) {
  Choices useful;
  for (const int64_t choice : choices) {
    if (useful.empty() || ceil_div(extent, choice) < ceil_div(extent, useful.back()))
      useful.push_back(choice);
  }
  return useful;
}

void add_k_tilings(GemmSchedule s, const Target& target, const GemmCosts& costs,
                   std::vector<EstimatedSchedule>& estimated) {
  // Small tiles only pay where large ones would leave the device short of work.
  const bool could_be_larger =
      s.tile_rows * s.tile_columns < 2048 && s.tile_rows < std::min<int64_t>(s.problem.rows, 256);
  if (could_be_larger && s.blocks() > 4 * target.processors) return;
  for (const int64_t split : kSplits) {
    s.split = static_cast<int>(split);
    // Split-K only pays when there are too few output tiles to fill the device.
    if (split > 1 && s.blocks() > 3 * target.processors) return;
    for (const int64_t chunks : kKTileChunks) {
      s.k_tile_chunks = static_cast<int>(chunks);
      if (chunks % s.problem.step_chunks() == 0 && is_worth_estimating(s))
        add_stage_counts(s, target, costs, estimated);
    }
  }
}

std::vector<EstimatedSchedule> estimate_schedules(std::span<const GemmProblem> forms, const Target& target) {
  std::vector<EstimatedSchedule> estimated;
  for (const GemmProblem& form : forms) {
    const GemmCosts costs = gemm_costs(form, target);
    for (const int64_t rows : without_waste(form.uses_wgmma ? kWgmmaRows : kMmaRows, form.rows)) {
      for (const int64_t columns : without_waste(kColumns, form.columns)) {
        add_k_tilings({form, static_cast<int>(rows), static_cast<int>(columns)}, target, costs, estimated);
      }
    }
  }
  return estimated;
}

}  // namespace

int GemmSchedule::warp_tiles_m() const {
  if (problem.uses_wgmma) return tile_rows == 256 ? 2 : tile_rows / 64;
  if (k_slices() > 1) return std::max(tile_rows / 32, 1);
  return std::min(tile_rows / 16, tile_rows == 256 || warp_tiles_n() == 1 ? 4 : 2);
}

int GemmSchedule::warp_tiles_n() const {
  if (problem.uses_wgmma || tile_columns % 64 != 0) return 1;
  return tile_columns == 256 ? 4 : 2;
}

int GemmSchedule::threads() const {
  return warp_tiles_m() * warp_tiles_n() * k_slices() * (problem.uses_wgmma ? 128 : 32);
}

int GemmSchedule::run() const { return run_for(tile_columns / warp_tiles_n()); }

int GemmSchedule::channel_bytes() const {
  // Room for each channel's scale, bias and zero-point correction, padded to avoid bank conflicts between
  // runs.
  return problem.is_int8 && split == 1 ? static_cast<int>(round_up(run() * 12 + 1, kChunkBytes)) : 0;
}

int64_t GemmSchedule::column_tiles() const { return ceil_div(problem.columns, tile_columns); }

int64_t GemmSchedule::k_tiles() const { return ceil_div(useful_k_tiles(*this), cluster_size()); }

bool GemmSchedule::may_load_in_bulk() const {
  return problem.uses_wgmma && problem.is_pointwise &&
         k_tiles() * cluster_size() * k_tile_chunks == problem.chunks;
}

int64_t GemmSchedule::blocks() const {
  return problem.groups * ceil_div(problem.rows, tile_rows) * column_tiles() * cluster_size();
}

int GemmSchedule::phase_rows() const {
  const int rows = tile_rows + problem.halo();
  // Padding each line to a multiple of 128 bytes measured up to 5% faster. With a stride, though,
  // neighbouring threads write to alternate phases, which must start in different banks.
  return static_cast<int>(problem.phases == 1 ? round_up(rows, 8) : round_up(rows - 4, 8) + 4);
}

int GemmSchedule::steps_in_sum() const { return steps() % 3 == 0 ? 3 : std::min(steps(), 2); }

int GemmSchedule::stage_weight_bytes() const {
  return steps() * problem.step_weight_chunks() * tile_columns * kChunkBytes;
}

int GemmSchedule::stage_bytes() const {
  return problem.phases * phase_rows() * k_tile_chunks * kChunkBytes + stage_weight_bytes();
}

int GemmSchedule::accumulators_per_thread() const {
  return tile_rows * tile_columns * k_slices() / threads();
}

int GemmSchedule::shared_bytes() const {
  const int64_t units_owned = ceil_div(tile_rows * tile_columns / (32 * run()), cluster_size());
  const int64_t partial_bytes = split == 1 ? 0 : units_owned * split * 32 * ceil_div(run(), 4) * kChunkBytes;
  return kBarrierBytes + stages * stage_bytes() + static_cast<int>(partial_bytes) +
         tile_columns / run() * channel_bytes();
}

int GemmSchedule::resident_blocks(const Target& target) const {
  const int by_memory =
      (target.max_shared_bytes + kReservedSharedBytes) / (shared_bytes() + kReservedSharedBytes);
  // Allowing more blocks than the grid needs would only lower the register limit. One extra lets the next
  // kernel launch early.
  const auto needed = static_cast<int>(std::min<int64_t>(ceil_div(blocks(), target.processors) + 1, 4));
  // Where the main loop is short, the epilogue's operands are worth registers.
  const int for_epilogue = problem.is_in_parts ? 0 : accumulators_per_thread() / 2;
  const int by_registers =
      profile_of(target).registers / (threads() * (needed_registers(*this) + for_epilogue));
  return std::max(1, std::min({by_memory, by_registers, needed, 1024 / threads()}));
}

int GemmSchedule::spare_registers(const Target& target) const {
  const int allowed =
      std::min(248, profile_of(target).registers / (threads() * resident_blocks(target)) / 8 * 8);
  return std::max(0, allowed - needed_registers(*this));
}

std::optional<const char*> GemmSchedule::obstacle(const Target& target) const {
  if (threads() > 512 || needed_registers(*this) > std::min(248, profile_of(target).registers / threads())) {
    return "the tile needs too many registers";
  }
  if (problem.is_in_parts && tile_columns > 128) return "the tile is too wide for float32";
  if (k_tile_chunks % (problem.step_chunks() * k_slices()) != 0)
    return "a K tile cannot be split that many ways";
  // Each step is unrolled, and has six products.
  if (problem.is_in_parts && steps() > 8 * k_slices() && k_tile_chunks > 4 * k_slices())
    return "the K tile is too long for float32";
  if (stages < std::min<int64_t>(2, k_tiles()) || shared_bytes() > target.max_shared_bytes) {
    return "the tile needs too much shared memory";
  }
  if ((cluster_size() - 1) * k_tiles() >= useful_k_tiles(*this))
    return "K is too short to split that many ways";
  if (blocks() / problem.groups > INT32_MAX) return "too many tiles";
  return std::nullopt;
}

GemmSchedule choose_schedule(plan::Site& site, std::span<const GemmProblem> forms) {
  std::vector<EstimatedSchedule> estimated = estimate_schedules(forms, site.target);
  const Choices& all_rows = forms[0].uses_wgmma ? kWgmmaRows : kMmaRows;
  // Each knob defaults to its value in the fastest schedule that agrees with the knobs before it.
  GemmSchedule chosen = {forms[0], static_cast<int>(all_rows[0]), 8, forms[0].step_chunks(), 1, 2};
  const auto settle = [&](const char* name, const Choices& choices, const auto& value_of) {
    if (!estimated.empty()) chosen = std::ranges::min(estimated, {}, &EstimatedSchedule::time).schedule;
    const int64_t value = site.knob(name, value_of(chosen), choices);
    std::erase_if(estimated,
                  [&](const EstimatedSchedule& other) { return value_of(other.schedule) != value; });
    return static_cast<int>(value);
  };
  const auto shares_taps = [](const GemmSchedule& s) { return s.problem.shared_taps > 1 ? 1 : 0; };
  GemmSchedule s = {forms[forms.size() > 1 ? settle("share_taps", {0, 1}, shares_taps) : 0]};
  s.tile_rows = settle("tile_rows", all_rows, std::mem_fn(&GemmSchedule::tile_rows));
  s.tile_columns = settle("tile_columns", kColumns, std::mem_fn(&GemmSchedule::tile_columns));
  s.split = settle("split", kSplits, std::mem_fn(&GemmSchedule::split));
  s.k_tile_chunks = settle("step_chunks", kKTileChunks, std::mem_fn(&GemmSchedule::k_tile_chunks));
  const int stages =
      settle("stages", {1, 2, 3, 4, 5, 6, 7, 8, 9, kMostStages}, std::mem_fn(&GemmSchedule::stages));
  s.stages = static_cast<int>(std::min<int64_t>(std::max(stages, estimated.empty() ? 2 : 1), s.k_tiles()));
  return s;
}

}  // namespace nnpass::kernels::cuda
