// shared.rows: a norm or a softmax in one pass. A team of threads keeps a row in registers while it takes one
// statistic after another, so memory is read once and written once.
#include <algorithm>
#include <bit>
#include <cmath>
#include <set>
#include <unordered_map>

#include "backends/shared/kernels.h"
#include "backends/shared/step.h"
#include "backends/shared/teamwork.h"
#include "backends/shared/tiling.h"
#include "base/integers.h"
#include "ir/index_algebra.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernel/coalesce.h"
#include "optimize/editor.h"
#include "optimize/row_chain.h"

namespace nnpass::backends::shared {
namespace {

using ir::Expr;

constexpr int kMostElementsInThread = 32;

struct RowWork {
  ir::Shape space;
  int rank = 0;  ///< Of the rows.
  std::vector<ir::Reduce> statistics;
  std::vector<ir::Store> row_stores;
  std::vector<ir::Store> element_stores;

  std::vector<Expr*> exprs() {
    std::vector<Expr*> all;
    for (ir::Reduce& statistic : statistics) {
      for (Expr& element : statistic.elements) all.push_back(&element);
    }
    for (auto* stores : {&row_stores, &element_stores})
      std::ranges::copy(exprs_of(*stores), std::back_inserter(all));
    return all;
  }

  /// The load that threads follow.
  std::optional<Expr> guide() { return largest_load({statistics[0].elements.data()}, space); }
};

/// Undoes a reshape that made one axis of a row's channels and pixels, which may lie in any order.
void split_reshaped_axes(RowWork& work) {
  for (int tries = 0; tries < 2; ++tries) {
    std::optional<Expr> quotient;
    visit(*work.guide(), [&](const Expr& part) {
      if (part.op() != ir::Op::div || !part.arg(0).is_variable(ir::Variable::axis) || !part.arg(1).as_int())
        return;
      const int axis = part.arg(0).id();
      const bool is_larger = !quotient || part.arg(1).bounds().max > quotient->arg(1).bounds().max;
      if (axis >= work.rank && (work.space[axis] % part.arg(1)).is(0) && is_larger) quotient = part;
    });
    if (!quotient) return;
    const int axis = quotient->arg(0).id();
    const Expr inner = quotient->arg(1);
    work.space[axis] = work.space[axis] / inner;
    work.space.push_back(inner);
    ir::Index at = axes(work.space);
    at[axis] = at[axis] * inner + at.back();
    for (Expr* expr : work.exprs()) *expr = substitute(*expr, ir::Variable::axis, at);
  }
}

/// Who holds what.
struct RowSharing {
  Tiling rows;
  Tiling positions;
  int threads = 0;
  Team team;

  int teams() const { return threads / team.size; }
  int64_t turns() const { return ceil_div(positions.tile_count().bounds().max, team.size); }
  int64_t elements_in_thread() const { return turns() * rows.tile_size() * positions.tile_size(); }
};

double stride_between_tiles(const Expr& offset, const Tiling& tiling) {
  double least = INFINITY;
  for (const int axis : tiling.order) {
    const double stride = mean_stride(offset, tiling.space, axis) * tiling.lanes[axis];
    if (stride > 0 && !tiling.space[axis].is(tiling.lanes[axis])) least = std::min(least, stride);
  }
  return least;
}

int floor_to_power_of_two(int64_t value, int low, int high) {
  return static_cast<int>(std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(value, low, high))));
}

/// Nothing if a row does not fit a workgroup, or if so few would leave most of the device idle.
std::optional<RowSharing> share_rows(const Step& step, RowWork& work, int wanted_elements) {
  const Target& target = step.target();
  if (!work.guide()) return std::nullopt;
  split_reshaped_axes(work);
  const Expr load = *work.guide();
  const Expr& offset = load.arg(1);
  const int end = static_cast<int>(work.space.size());
  RowSharing sharing = {{work.space, memory_order(offset, work.space, 0, work.rank)},
                        {work.space, memory_order(offset, work.space, work.rank, end)}};
  if (auto run = longest_run(offset, work.space, std::min(16 / byte_size(step.type_of(load.id())), 8))) {
    while (!provably_multiple(work.space[run->axis], run->length)) run->length /= 2;
    (run->axis < work.rank ? sharing.rows : sharing.positions).lanes[run->axis] = run->length;
  }

  int members = 0;
  for (const ir::Reduce& statistic : work.statistics) members += static_cast<int>(statistic.elements.size());
  const int bytes_for_thread = 8 * members * sharing.rows.tile_size();
  const int most_threads =
      floor_to_power_of_two(std::min(target.max_shared_bytes, 48 * 1024) / bytes_for_thread, 1,
                            std::min(target.max_workgroup_size, 1024));
  // Where the next row is nearer than the rest of this one, neighbouring threads take neighbouring rows.
  const int64_t rows = sharing.rows.tile_count().bounds().max;
  const bool rows_adjoin =
      stride_between_tiles(offset, sharing.rows) < stride_between_tiles(offset, sharing.positions);
  const int together = rows_adjoin ? floor_to_power_of_two(rows / target.processors, 2, 8) : 1;
  while (sharing.elements_in_thread() > wanted_elements && sharing.turns() > 1 &&
         sharing.team.size * together < most_threads) {
    sharing.team.size *= 2;
  }
  sharing.threads = std::max(sharing.team.size * together, std::min(most_threads, 128));
  if (rows_adjoin) sharing.team.distance = sharing.teams();

  constexpr int64_t kQuickWorkgroup = 8192;
  const bool leaves_device_idle = sharing.elements_in_thread() * sharing.threads > kQuickWorkgroup &&
                                  ceil_div(rows, sharing.teams()) < target.processors / 8;
  const int most_elements = wants_short_kernels(target) ? 8 : kMostElementsInThread;
  if (sharing.elements_in_thread() > most_elements || leaves_device_idle) return std::nullopt;
  return sharing;
}

/// What one thread does. Each load is made once, however many statistics use it.
class RowThread {
 public:
  RowThread(kernel::Writer& writer, const RowSharing& sharing) : w_(writer), sharing_(sharing) {
    const Team& team = sharing.team;
    member_ = w_.thread() / team.distance % team.size;
    const Expr row = w_.group() * sharing.teams() +
                     (team.distance > 1 ? w_.thread() % team.distance : w_.thread() / team.size);
    const Expr rows = sharing.rows.tile_count();
    const Expr tiles = sharing.positions.tile_count();
    has_row_ = lt(row, rows);
    // Spare threads repeat the last row and the last tile, since all must reach the barriers.
    for (const ir::Index& point : sharing.rows.points(w_, w_.let_below(min(row, rows - 1), rows)))
      rows_.push_back({point});
    for (int64_t turn = 0; turn < sharing.turns(); ++turn) {
      const Expr tile = member_ + turn * team.size;
      for (ir::Index point : sharing.positions.points(w_, w_.let_below(min(tile, tiles - 1), tiles))) {
        for (Row& own : rows_) {
          for (const int axis : sharing.rows.order) point[axis] = own.point[axis];
          own.elements.push_back({point, lt(tile, tiles)});
        }
      }
    }
  }

  /// Issues the loads in `exprs` that have not been made, or only those of constants.
  void fetch(const std::vector<Expr>& exprs, bool only_constants = false) {
    std::vector<Expr> wanted;
    for (const Expr& expr : exprs) {
      for (const Expr& load : loads_in(expr)) {
        const auto is_constant = [&](const Expr& part) { return w_.buffer(part.id()).is_constant; };
        if (only_constants && !std::ranges::all_of(loads_in(load), is_constant)) continue;
        for (const Row& row : rows_) {
          for (const Element& element : row.elements) {
            const Expr placed = substitute(load, ir::Variable::axis, element.point);
            if (placed.op() == ir::Op::load && loaded_.emplace(placed, Expr()).second)
              wanted.push_back(placed);
          }
        }
      }
    }
    const std::vector<Expr> values = load_together(w_, wanted);
    for (size_t i = 0; i < wanted.size(); ++i) loaded_[wanted[i]] = w_.let(values[i]);
  }

  void take(const Target& target, const ir::Reduce& statistic) {
    fetch(statistic.elements);
    std::vector<Expr> tuples;
    for (const Row& row : rows_) {
      std::vector<std::vector<Expr>> terms;
      for (const Element& element : row.elements) {
        std::vector<Expr>& term = terms.emplace_back();
        for (size_t i = 0; i < statistic.elements.size(); ++i)
          term.push_back(
              select(element.exists, at(statistic.elements[i], row, element.point), statistic.identities[i]));
      }
      // In pairs, which keeps the chain of dependent operations short.
      for (size_t i = 0; i + 1 < terms.size(); i += 2)
        terms.push_back(combined(statistic, terms[i], terms[i + 1]));
      std::ranges::copy(terms.back(), std::back_inserter(tuples));
    }
    tuples = combine_in_team(w_, target, sharing_.team, statistic, std::move(tuples));
    for (size_t i = 0; i < tuples.size(); ++i)
      rows_[i / statistic.elements.size()].results.push_back(tuples[i]);
  }

  void store(const RowWork& work) const {
    std::vector<ir::Store> all;
    const auto add = [&](const std::vector<ir::Store>& stores, const Row& row, const Element& element) {
      for (const ir::Store& store : stores) {
        all.push_back({store.value,
                       {at(store.index[0], row, element.point)},
                       with_row_parts_settled(at(store.element, row, element.point), row),
                       has_row_ & element.exists});
      }
    };
    for (const Row& row : rows_) {
      add(work.row_stores, row, {row.point, eq(member_, 0)});
      for (const Element& element : row.elements) add(work.element_stores, row, element);
    }
    store_together(w_, all);
  }

 private:
  struct Element {
    ir::Index point;
    Expr exists;
  };
  struct Row {
    ir::Index point;
    std::vector<Element> elements;
    std::vector<Expr> results;
  };

  Expr at(const Expr& expr, const Row& row, const ir::Index& point) const {
    const Expr known =
        replace(substitute(expr, ir::Variable::axis, point), [&](const Expr& part) -> std::optional<Expr> {
          if (!part.has_load()) return part;
          const auto found = loaded_.find(part);
          return found == loaded_.end() ? std::nullopt : std::optional(found->second);
        });
    return substitute(known, ir::Variable::result, row.results);
  }

  /// Computes what depends on the statistics alone now, and not again under each store's condition.
  Expr with_row_parts_settled(const Expr& expr, const Row& row) const {
    return replace(expr, [&](const Expr& part) -> std::optional<Expr> {
      bool is_of_row = !part.has_load();
      visit(part, [&](const Expr& leaf) {
        if (leaf.op() == ir::Op::variable && std::ranges::count(row.results, leaf) == 0) is_of_row = false;
      });
      return is_of_row ? std::optional(w_.let(part)) : std::nullopt;
    });
  }

  kernel::Writer& w_;
  const RowSharing& sharing_;
  Expr member_;
  Expr has_row_;
  std::vector<Row> rows_;
  std::unordered_map<Expr, Expr> loaded_;
};

bool try_rows_step(plan::Builder& builder, RowWork work, int wanted_elements) {
  Step step(builder);
  for (ir::Reduce& statistic : work.statistics) {
    for (Expr& element : statistic.elements) element = step.flatten(element);
  }
  work.row_stores = step.flatten(work.row_stores);
  work.element_stores = step.flatten(work.element_stores);
  const auto sharing = share_rows(step, work, wanted_elements);
  if (!sharing) return false;

  kernel::Writer w =
      step.begin("rows", ceil_div(sharing->rows.tile_count(), sharing->teams()), sharing->threads);
  RowThread thread(w, *sharing);
  // With registers to spare, all loads are in flight at once, and constants need not wait for the step
  // before.
  if (sharing->elements_in_thread() <= kMostElementsInThread / 2) {
    std::vector<Expr> all;
    for (const Expr* expr : work.exprs()) all.push_back(*expr);
    thread.fetch(all, true);
    thread.fetch(all);
  }
  for (const ir::Reduce& statistic : work.statistics) thread.take(step.target(), statistic);
  thread.store(work);
  step.finish(std::move(w));
  return true;
}

std::optional<plan::Decline> check_row_work(const Target& target, RowWork& work) {
  std::set<ir::ValueId> buffers;
  bool has_float64 = false;
  for (const Expr* expr : work.exprs()) {
    visit(*expr, [&](const Expr& part) {
      has_float64 = has_float64 || part.type() == DataType::f64;
      if (part.op() == ir::Op::load) buffers.insert(part.id());
    });
  }
  for (const ir::Reduce& statistic : work.statistics) {
    const auto is_other_type = [](const Expr& element) { return element.type() != DataType::f32; };
    if (has_float64 || std::ranges::any_of(statistic.elements, is_other_type))
      return plan::Decline{"needs float32 statistics"};
  }
  if (buffers.size() + work.row_stores.size() + work.element_stores.size() > optimize::kMostBuffers)
    return plan::Decline{"needs too many buffers"};
  const ir::Interval length = ir::element_count({work.space.begin() + work.rank, work.space.end()}).bounds();
  if (!length.within(1, int64_t{kMostElementsInThread} * target.max_workgroup_size))
    return plan::Decline{"a row may be empty, or too long for a workgroup's registers"};
  return std::nullopt;
}

}  // namespace

plan::Answer offer_rows(plan::Site& site) {
  if (site.node().as<ir::Reduce>() == nullptr) return plan::Decline{"takes only Reduce"};
  const auto chain = optimize::RowChain::from(site.graph, site.uses, site.id);
  if (!chain || chain->nodes().size() < 2) return plan::Decline{"nothing after it goes over the same rows"};
  RowWork work = {chain->space(), chain->row_rank(), chain->statistics()};
  for (const auto& [store, is_per_row] : chain->formulas()) {
    if (chain->is_needed_outside(site.uses, store.value))
      (is_per_row ? work.row_stores : work.element_stores).push_back(store);
  }
  if (auto decline = check_row_work(site.target, work)) return *std::move(decline);

  // Few elements are quickest spread over many threads.
  const int64_t for_processor = element_count(work.space).bounds().max / site.target.processors;
  const int usual = wants_short_kernels(site.target) ? 8 : floor_to_power_of_two(for_processor / 512, 8, 32);
  const auto elements = static_cast<int>(site.knob("elements", usual, {4, 8, 16, 32}));
  const auto build = [work, elements, nodes = chain->nodes()](plan::Builder& builder) {
    if (try_rows_step(builder, work, elements)) return;
    for (const ir::NodeId id : nodes) builder.add_node(builder.graph().nodes[id]);
  };
  return plan::Offer{.also_covers = {chain->nodes().begin() + 1, chain->nodes().end()}, .build = build};
}

}  // namespace nnpass::backends::shared
