// How shared.rows lays threads over rows.
#pragma once

#include <algorithm>
#include <iterator>
#include <optional>
#include <vector>

#include "backends/shared/step.h"
#include "backends/shared/teamwork.h"
#include "backends/shared/tiling.h"
#include "base/integers.h"

namespace nnpass::backends::shared {

inline constexpr int kMostElementsInThread = 32;

struct RowWork {
  ir::Shape space;
  int rank = 0;  ///< Of the rows.
  std::vector<ir::Reduce> statistics;
  std::vector<ir::Store> row_stores;
  std::vector<ir::Store> element_stores;

  std::vector<ir::Expr*> exprs() {
    std::vector<ir::Expr*> all;
    for (ir::Reduce& statistic : statistics) {
      for (ir::Expr& element : statistic.elements) all.push_back(&element);
    }
    for (auto* stores : {&row_stores, &element_stores})
      std::ranges::copy(exprs_of(*stores), std::back_inserter(all));
    return all;
  }

  /// The load that threads follow.
  std::optional<ir::Expr> guide() { return largest_load({statistics[0].elements.data()}, space); }
};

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

/// Nothing if a row does not fit a workgroup, or if so few would leave most of the device idle.
/// `work` is flattened, and may get further axes.
std::optional<RowSharing> share_rows(const Step& step, RowWork& work, int wanted_elements);

}  // namespace nnpass::backends::shared
