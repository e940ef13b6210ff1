#include "backends/shared/subgroup_sums.h"

#include <algorithm>
#include <numeric>

#include "backends/shared/early_loads.h"
#include "backends/shared/step.h"
#include "backends/shared/tiling.h"
#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernel/coalesce.h"

namespace nnpass::backends::shared {
namespace {

constexpr int kWords = 4;
constexpr int kRowAxis = 3;
constexpr int kColumnAxis = 4;

int sums_pitch(const MatrixBlock& block) {
  return static_cast<int>(odd_pitch(block.column_tiles * block.tile.columns / kWords));
}

}  // namespace

int64_t SubgroupSums::vectors_needed(const MatrixBlock& block) {
  return int64_t{block.subgroups()} * block.tile.rows * sums_pitch(block);
}

SubgroupSums::SubgroupSums(kernel::Writer& writer, const MatrixBlock& block, int subgroup_size)
    : w_(writer),
      block_(block),
      lanes_(subgroup_size),
      strip_(std::gcd(lanes_for(block.tile), block.column_tiles * block.tile.columns)),
      subgroup_(w_.let_below(w_.thread() / lanes_, block.subgroups())),
      first_row_tile_(subgroup_ / block.subgroups_deep / block.subgroups_across * block.row_tiles),
      first_column_(subgroup_ / block.subgroups_deep % block.subgroups_across * block.column_tiles *
                    block.tile.columns),
      right_(w_.tile(kernel::Tile::Role::right, block.tile)),
      sums_(block.row_tiles) {
  for (std::vector<kernel::Tile>& row : sums_) {
    lefts_.push_back(w_.tile(kernel::Tile::Role::left, block.tile));
    for (int i = 0; i < block.column_tiles; ++i) row.push_back(w_.tile(kernel::Tile::Role::sum, block.tile));
  }
}

void SubgroupSums::add_round(const BlockedProduct& product, const Slab& left, const Slab& right) const {
  const int own_depth = block_.depth / block_.subgroups_deep;
  // The taps down come last: each then needs only one left tile that the one before did not load.
  const ir::Shape steps = {product.taps[1], own_depth / block_.tile.depth, product.taps[0]};
  const auto multiply = [&](const ir::Expr& step) {
    const ir::Index at = unravel(step, steps);
    const ir::Expr shift = at[2] * product.lines_between_taps[0] + at[0] * product.lines_between_taps[1];
    const ir::Expr depth = subgroup_ % block_.subgroups_deep * own_depth + at[1] * block_.tile.depth;
    for (int i = 0; i < block_.row_tiles; ++i)
      left.load(lefts_[i], (first_row_tile_ + i) * product.lines_between_tiles + shift, depth, false);
    for (int j = 0; j < block_.column_tiles; ++j) {
      right.load(right_, first_column_ + j * block_.tile.columns,
                 (at[2] * product.taps[1] + at[0]) * block_.depth + depth, true);
      for (int i = 0; i < block_.row_tiles; ++i) w_.multiply(sums_[i][j], lefts_[i], right_);
    }
  };
  w_.loop(element_count(steps), multiply, true);
}

std::vector<SubgroupSums::Strip> SubgroupSums::own_strips(bool rows_are_adjacent) const {
  const int rows = block_.tile.rows / window();
  const int in_row = block_.column_tiles * block_.tile.columns / strip_;
  const int sharers = lanes_ * block_.subgroups_deep;
  const ir::Expr sharer = w_.let_below(w_.thread() % sharers, sharers);
  std::vector<Strip> strips;
  for (int first = 0; first < rows * in_row; first += sharers) {
    const ir::Expr number = min(sharer + first, rows * in_row - 1);
    strips.push_back({.row = (rows_are_adjacent ? number % rows : number / in_row) * window(),
                      .column = (rows_are_adjacent ? number / rows : number % in_row) * strip_,
                      .exists = lt(sharer + first, rows * in_row)});
  }
  return strips;
}

void SubgroupSums::publish(kernel::Memory memory, const ir::Expr& row_tile) const {
  const int pitch = sums_pitch(block_);
  for (int i = 0; i < block_.row_tiles; ++i) {
    w_.when(eq(row_tile, i), [&] {
      for (int j = 0; j < block_.column_tiles; ++j) {
        const ir::Expr first = subgroup_ * block_.tile.rows * pitch + j * block_.tile.columns / kWords;
        w_.store_tile(sums_[i][j], {memory, first, kVectorBytes}, pitch);
      }
    });
  }
}

std::vector<ir::Expr> SubgroupSums::read(kernel::Memory memory, const ir::Expr& row,
                                         const ir::Expr& column) const {
  std::vector<ir::Expr> sums(strip_);
  for (int part = 0; part < block_.subgroups_deep; ++part) {
    const ir::Expr subgroup = subgroup_ / block_.subgroups_deep * block_.subgroups_deep + part;
    const ir::Expr start = (subgroup * block_.tile.rows + row) * sums_pitch(block_) * kWords;
    for (int i = 0; i < strip_; i += kWords) {
      const auto four = w_.load(memory, block_.tile.sum_type(), start + column + i, kWords);
      for (int j = 0; j < kWords; ++j) sums[i + j] = part == 0 ? four[j] : sums[i + j] + four[j];
    }
  }
  return sums;
}

void SubgroupSums::wait_for_sharers() const {
  block_.subgroups_deep > 1 ? w_.barrier() : w_.subgroup_barrier();
}

/// The thread's sums in the tiles of one window: by place in the window, then strip, then column.
std::vector<ir::Expr> SubgroupSums::take(kernel::Memory memory, const ir::Expr& row_tile,
                                         const std::vector<Strip>& strips) const {
  std::vector<ir::Expr> sums;
  for (int down = 0; down < window(); ++down) {
    publish(memory, row_tile + down);
    wait_for_sharers();
    for (int across = 0; across < window(); ++across) {
      for (const Strip& strip : strips)
        std::ranges::move(read(memory, strip.row + across, strip.column), std::back_inserter(sums));
    }
    wait_for_sharers();
  }
  return sums;
}

void SubgroupSums::store(const std::vector<ir::Store>& stores, kernel::Memory memory,
                         const ir::Index& at) const {
  const std::vector<Strip> strips =
      own_strips(mean_stride(stores[0].index[0], ir::Shape(at.size(), 3), kRowAxis) <= strip_);
  const int points = static_cast<int>(strips.size()) * strip_;
  const int together = std::gcd(block_.stores_together, block_.row_tiles / window());
  const auto store_some = [&](const ir::Expr& turn) {
    const auto row_tile = [&](int number) { return (turn * together + number) * window(); };
    // A result's number stands for its place among what `take` gives, so that loads can start before that.
    std::vector<ir::Store> all;
    for (int number = 0; number < together; ++number) {
      for (int i = 0; i < points; ++i) {
        const Strip& strip = strips[i / strip_];
        ir::Index point = at;
        point[kRowAxis] = (first_row_tile_ + row_tile(number)) * block_.tile.rows + strip.row;
        point[kColumnAxis] = at[kColumnAxis] + first_column_ + strip.column + i % strip_;
        std::vector<ir::Expr> results;
        for (int j = 0; j < window() * window(); ++j)
          results.push_back(ir::result(j * points + i, block_.tile.sum_type()));
        append_stores_at(all, stores, point, results, strip.exists);
      }
    }
    if (can_load_ahead(stores)) load_ahead(w_, all);
    const ptrdiff_t each = std::ssize(all) / together;
    for (int number = 0; number < together; ++number) {
      const std::vector<ir::Expr> sums = take(memory, row_tile(number), strips);
      std::vector<ir::Store> some(all.begin() + number * each, all.begin() + (number + 1) * each);
      for (ir::Expr* expr : exprs_of(some)) *expr = substitute(*expr, ir::Variable::result, sums);
      store_together(w_, some);
    }
  };
  w_.loop(block_.row_tiles / window() / together, store_some, block_.unrolls_stores);
}

}  // namespace nnpass::backends::shared
