#include "backends/cuda/kernels/gemm_schedule.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/kernels/epilogue.h"
#include "backends/cuda/kernels/vector_access.h"
#include "base/integers.h"

namespace nnpass::backends::cuda {
namespace {

using Choices = std::vector<int64_t>;

constexpr int kRegistersPerProcessor = 65536;
constexpr int kBarrierBytes = 128;
constexpr int kMostStages = kBarrierBytes / 8 - 1;
/// The driver's own share of each block's shared memory.
constexpr int kReservedSharedBytes = 1024;

int sums_per_thread(const GemmSchedule& s) {
  return s.tile_rows * s.tile_columns * s.teams_deep() / s.threads();
}

/// Sums, addresses, and for mma.sync the operands.
int needed_registers(const GemmSchedule& s) {
  return sums_per_thread(s) + (s.problem.uses_wgmma ? 32 : 40 + sums_per_thread(s) / 3);
}

int stage_bytes(const GemmSchedule& s) {
  return (s.tile_rows + s.tile_columns) * s.step_chunks * kChunkBytes;
}

int64_t block_count(const GemmSchedule& s) {
  return s.problem.groups * ceil_div(s.problem.rows, s.tile_rows) * s.column_tiles() * s.cluster_size();
}

int usual_step_chunks(const GemmSchedule& s) {
  if (s.teams_deep() > 1) return std::max(8, 4 * s.teams_deep());
  // A short depth is one step, whatever its length.
  if (s.problem.chunks < 8 || (s.problem.chunks <= 12 && s.split == 1))
    return static_cast<int>(round_up(s.problem.chunks, 2));
  return s.problem.uses_wgmma || s.tile_rows + s.tile_columns <= 192 ? 8 : 4;
}

/// As deep a ring as lets two blocks share a multiprocessor, unless a tile is too large for that or has one
/// to itself.
int usual_stages(GemmSchedule s, const Target& target) {
  s.stages = 0;
  const auto fitting = [&](int blocks) {
    return ((target.max_shared_bytes + kReservedSharedBytes) / blocks - kReservedSharedBytes -
            s.shared_bytes()) /
           stage_bytes(s);
  };
  const bool is_alone = block_count(s) <= target.processors;
  const bool can_pair = fitting(2) >= std::min<int64_t>(is_alone ? 4 : 3, s.steps()) &&
                        2 * s.threads() * needed_registers(s) <= kRegistersPerProcessor;
  const int enough = block_count(s) > 2 * target.processors ? 4 : 10;
  return static_cast<int>(std::min<int64_t>({can_pair ? fitting(2) : fitting(1), enough, s.steps()}));
}

/// In clock cycles. The constants are fitted to ResNet-50 and MobileNetV2 on an H200.
double estimate(const GemmSchedule& s, const Target& target) {
  const double rows = s.tile_rows;
  const double columns = s.tile_columns;
  const double team_rows = rows / s.teams_down();
  const double team_columns = columns / s.teams_across();
  // For two chunks of depth. Shared memory gives 128 bytes a cycle.
  const double multiplying =
      s.problem.uses_wgmma
          ? rows / 64 * std::max(columns / 2, 16 + columns / 4)
          : std::max(rows * columns / 80, (team_rows + team_columns) / 4 * s.teams_down() * s.teams_across());
  const double loading = (std::min(rows, static_cast<double>(s.problem.rows)) + columns) * 32 / 44;
  const double step = std::max(multiplying, loading) * s.step_chunks / 2;
  const double storing = rows * columns / s.cluster_size() / 12;

  const auto blocks = static_cast<double>(ceil_div(block_count(s), target.processors));
  const double waves = std::ceil(blocks / s.resident_blocks(target));
  const double dividing = s.split == 1 ? 0 : 500 + rows * columns / 8;
  const auto steps = static_cast<double>(s.steps());
  return blocks * (steps * step + storing) + waves * (1500 + steps * 100 + dividing);
}

struct Open {
  Choices tile_rows;
  Choices tile_columns;
  Choices split;
};

GemmSchedule fastest(const GemmProblem& problem, const Open& open, const Target& target) {
  GemmSchedule best;
  double best_time = INFINITY;
  for (const int64_t rows : open.tile_rows) {
    for (const int64_t columns : open.tile_columns) {
      for (const int64_t split : open.split) {
        GemmSchedule s = {problem, static_cast<int>(rows), static_cast<int>(columns), 0,
                          static_cast<int>(split)};
        s.step_chunks = usual_step_chunks(s);
        s.stages = usual_stages(s, target);
        const double time = s.obstacle(target) ? INFINITY : estimate(s, target);
        if (best.tile_rows == 0 || time < best_time) {
          best = s;
          best_time = time;
        }
      }
    }
  }
  return best;
}

}  // namespace

int GemmSchedule::teams_down() const {
  if (problem.uses_wgmma) return tile_rows == 256 ? 2 : tile_rows / 64;
  if (teams_deep() > 1) return std::max(tile_rows / 32, 1);
  return std::min(tile_rows / 16, tile_rows == 256 || teams_across() == 1 ? 4 : 2);
}

int GemmSchedule::teams_across() const {
  if (problem.uses_wgmma || tile_columns % 64 != 0) return 1;
  return tile_columns == 256 ? 4 : 2;
}

int GemmSchedule::threads() const {
  return teams_down() * teams_across() * teams_deep() * (problem.uses_wgmma ? 128 : 32);
}

int64_t GemmSchedule::column_tiles() const { return ceil_div(problem.columns, tile_columns); }

int64_t GemmSchedule::steps() const {
  return ceil_div(problem.chunks, int64_t{step_chunks} * cluster_size());
}

int GemmSchedule::shared_bytes() const {
  const int run = run_for(tile_columns / teams_across());
  const int64_t units_owned = ceil_div(tile_rows * tile_columns / (32 * run), cluster_size());
  const int64_t inbox = split == 1 ? 0 : units_owned * split * 32 * ceil_div(run, 4) * kChunkBytes;
  return kBarrierBytes + stages * stage_bytes(*this) + static_cast<int>(inbox);
}

int GemmSchedule::resident_blocks(const Target& target) const {
  const int by_memory =
      (target.max_shared_bytes + kReservedSharedBytes) / (shared_bytes() + kReservedSharedBytes);
  // More than are needed would only take registers away; one more lets the next kernel start early.
  const auto needed =
      static_cast<int>(std::min<int64_t>(ceil_div(block_count(*this), target.processors) + 1, 4));
  const int by_registers =
      kRegistersPerProcessor / (threads() * (needed_registers(*this) + sums_per_thread(*this) / 2));
  return std::max(1, std::min({by_memory, by_registers, needed, 1024 / threads()}));
}

int GemmSchedule::spare_registers(const Target& target) const {
  const int allowed = std::min(248, kRegistersPerProcessor / (threads() * resident_blocks(target)) / 8 * 8);
  return std::max(0, allowed - needed_registers(*this));
}

std::optional<std::string> GemmSchedule::obstacle(const Target& target) const {
  if (threads() > 512 || needed_registers(*this) > std::min(248, kRegistersPerProcessor / threads())) {
    return "the tile needs too many registers";
  }
  if (step_chunks % (2 * teams_deep()) != 0) return "a step cannot be divided that many ways";
  if (stages < std::min<int64_t>(2, steps()) || shared_bytes() > target.max_shared_bytes) {
    return "the tile needs too much shared memory";
  }
  if ((cluster_size() - 1) * steps() * step_chunks >= problem.chunks)
    return "the depth is too short to divide that many ways";
  if (block_count(*this) / problem.groups > INT32_MAX) return "too many tiles";
  return std::nullopt;
}

GemmSchedule choose_schedule(plan::Site& site, const GemmProblem& problem) {
  Open open = {.tile_rows = problem.uses_wgmma ? Choices{64, 128, 192, 256} : Choices{16, 32, 64, 128, 256},
               .tile_columns = {8, 16, 24, 32, 48, 64, 96, 128, 256},
               .split = {1, 2, 3, 4, 6, 8}};
  // Each knob's usual value is the best one given those before it.
  const auto settle = [&](const char* name, Choices& choices, int GemmSchedule::*field) {
    choices = {site.knob(name, fastest(problem, open, site.target).*field, choices)};
  };
  settle("tile_rows", open.tile_rows, &GemmSchedule::tile_rows);
  settle("tile_columns", open.tile_columns, &GemmSchedule::tile_columns);
  settle("split", open.split, &GemmSchedule::split);

  GemmSchedule s = fastest(problem, open, site.target);
  s.step_chunks = static_cast<int>(site.knob("step_chunks", s.step_chunks, {2, 4, 6, 8, 10, 12, 16, 24, 32}));
  const int64_t stages =
      site.knob("stages", usual_stages(s, site.target), {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, kMostStages});
  s.stages = static_cast<int>(std::min(stages, s.steps()));
  return s;
}

}  // namespace nnpass::backends::cuda
