// shared.rows: a norm or a softmax in one pass. A team of threads keeps a row in registers while it takes one
// statistic after another, so memory is read once and written once.
#include <algorithm>
#include <unordered_map>

#include "backends/shared/kernels.h"
#include "backends/shared/row_sharing.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernel/coalesce.h"
#include "optimize/row_chain.h"

namespace nnpass::backends::shared {
namespace {

using ir::Expr;

/// What one thread does. Each load is made once, however many statistics use it.
class RowThread {
 public:
  RowThread(kernel::Writer& writer, const RowSharing& sharing) : w_(writer), sharing_(sharing) {
    const Team& team = sharing.team;
    member_ = w_.thread() / team.distance % team.size;
    const Expr row = w_.group() * sharing.teams() +
                     w_.thread() / (team.size * team.distance) * team.distance + w_.thread() % team.distance;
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
    const Expr known = kernel::with_loaded(substitute(expr, ir::Variable::axis, point), loaded_);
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

std::optional<plan::Decline> check_row_work(const Target& target, const RowWork& work) {
  ir::Reduce all;
  for (const ir::Reduce& statistic : work.statistics)
    std::ranges::copy(statistic.elements, std::back_inserter(all.elements));
  if (std::ranges::any_of(all.elements, [](const Expr& element) { return element.type() != DataType::f32; }))
    return plan::Decline{"needs float32 statistics"};
  ir::Node whole = {all, {}, work.row_stores};
  std::ranges::copy(work.element_stores, std::back_inserter(whole.stores));
  if (!optimize::suits_any_device(whole)) return plan::Decline{"needs float64, or too many buffers"};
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
  const int usual = wants_short_kernels(site.target) ? 8 : for_processor < 8192 ? 16 : 32;
  const auto elements = static_cast<int>(site.knob("elements", usual, {4, 8, 16, 32}));
  const auto build = [work, elements, nodes = chain->nodes()](plan::Builder& builder) {
    if (try_rows_step(builder, work, elements)) return;
    for (const ir::NodeId id : nodes) builder.add_node(builder.graph().nodes[id]);
  };
  return plan::Offer{.also_covers = {chain->nodes().begin() + 1, chain->nodes().end()}, .build = build};
}

}  // namespace nnpass::backends::shared
