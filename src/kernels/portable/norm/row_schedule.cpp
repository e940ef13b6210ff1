#include "kernels/portable/norm/row_schedule.h"

#include <bit>
#include <cmath>

#include "ir/index_algebra.h"
#include "ir/rewrite.h"

namespace nnpass::portable {
namespace {

using ir::Expr;

double stride_between_tiles(const Expr& offset, const Tiling& tiling) {
  double least = INFINITY;
  for (const int axis : tiling.order) {
    const double stride = mean_stride(offset, tiling.space, axis) * tiling.tile_shape[axis];
    if (stride > 0 && !tiling.space[axis].is(tiling.tile_shape[axis])) least = std::min(least, stride);
  }
  return least;
}

int floor_to_power_of_two(int64_t value, int low, int high) {
  return static_cast<int>(std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(value, low, high))));
}

void choose_vector_widths(const StepBuilder& step, RowSchedule& schedule, const Expr& load,
                          const ir::Store* store) {
  const ir::Shape& space = schedule.rows.space;
  const auto run_in = [&](int buffer, const Expr& offset) {
    Run run = longest_run(offset, space, std::min(16 / byte_size(step.type_of(buffer)), 8)).value_or(Run());
    while (!provably_multiple(space[run.axis], run.length)) run.length /= 2;
    return run;
  };
  const auto take = [&](Run run) {
    const bool is_across_rows = std::ranges::count(schedule.rows.order, run.axis) != 0;
    (is_across_rows ? schedule.rows : schedule.positions).tile_shape[run.axis] = run.length;
  };
  Run loaded = run_in(load.id(), load.arg(1));
  // In a change of layout, a thread's vector follows the store, and neighbouring threads follow the load.
  if (const Run stored = store != nullptr ? run_in(store->value, store->index[0]) : Run();
      stored.length > 1 && stored.axis != loaded.axis &&
      schedule_figure(step.target(), "rows/vectors_follow_stores") != 0) {
    loaded.length = std::min(loaded.length, 2);
    take(stored);
  }
  if (loaded.length > 1) take(loaded);
}

}  // namespace

std::optional<RowSchedule> schedule_rows(const StepBuilder& step, RowWork& work, int wanted_elements) {
  const Target& target = step.target();
  if (!work.guide()) return std::nullopt;
  split_reshaped_axes(work.space, work.rank, work.exprs(), [&] {
    return std::vector{*work.guide(), work.element_stores.empty() ? 0 : work.element_stores.back().index[0]};
  });
  const Expr load = *work.guide();
  const Expr& offset = load.arg(1);
  const int end = static_cast<int>(work.space.size());
  RowSchedule schedule = {{work.space, memory_order(offset, work.space, 0, work.rank)},
                          {work.space, memory_order(offset, work.space, work.rank, end)}};
  const ir::Store* store = work.element_stores.empty() ? nullptr : &work.element_stores.back();
  choose_vector_widths(step, schedule, load, store);

  int members = 0;
  for (const ir::Reduce& statistic : work.statistics) members += static_cast<int>(statistic.elements.size());
  const int bytes_for_thread = 8 * members * schedule.rows.tile_size();
  const int most_threads =
      floor_to_power_of_two(std::min(target.max_shared_bytes, 48 * 1024) / bytes_for_thread, 1,
                            std::min(target.max_workgroup_size, 1024));
  // If rows are interleaved in memory, neighbouring threads take neighbouring rows so that accesses coalesce.
  const int64_t rows = schedule.rows.tile_count().bounds().max;
  const auto has_rows_adjoining = [&](const Expr& place) {
    return stride_between_tiles(place, schedule.rows) < stride_between_tiles(place, schedule.positions);
  };
  const bool in_load = has_rows_adjoining(offset);
  const bool in_store = store != nullptr ? has_rows_adjoining(store->index[0]) : in_load;
  const int together = in_load || in_store
                           ? floor_to_power_of_two(rows / target.processors, 2, in_load == in_store ? 8 : 2)
                           : 1;
  while (schedule.elements_in_thread() > wanted_elements && schedule.iterations() > 1 &&
         schedule.row_threads.size * together < most_threads) {
    schedule.row_threads.size *= 2;
  }
  schedule.threads = std::max(schedule.row_threads.size * together, std::min(most_threads, 128));
  if (together > 1) schedule.row_threads.stride = together;

  constexpr int64_t kQuickWorkgroup = 8192;
  const bool leaves_device_idle = schedule.elements_in_thread() * schedule.threads > kQuickWorkgroup &&
                                  ceil_div(rows, schedule.rows_in_workgroup()) < target.processors / 8;
  const int most_elements = schedule_figure(target, "rows/elements");
  if (schedule.elements_in_thread() > most_elements || leaves_device_idle) return std::nullopt;
  return schedule;
}

}  // namespace nnpass::portable
