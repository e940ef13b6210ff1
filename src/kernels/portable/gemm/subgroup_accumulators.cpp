#include "kernels/portable/gemm/subgroup_accumulators.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/integers.h"
#include "codegen/coalesce.h"
#include "codegen/mma_layout.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/portable/parts/early_loads.h"
#include "kernels/portable/parts/step_builder.h"
#include "kernels/portable/parts/tiling.h"

namespace nnpass::portable {
namespace {

namespace mma = codegen::mma;

constexpr int kWords = 4;
constexpr int kRowAxis = 3;

int accumulator_pitch(const MatrixBlock& block) {
  return static_cast<int>(odd_pitch(block.column_tiles * block.tile.columns / kWords));
}

/// The consecutive channels that a lane gets: a vector of the operands' type, if its columns allow.
int channel_run(const MatrixBlock& block) {
  return block.column_tiles % 2 == 0 ? vector_width_for(block.tile) : 4;
}

}  // namespace

ir::Operand SubgroupAccumulators::with_permuted_columns(ir::Operand right, const MatrixBlock& block) {
  ir::Index at = axes(right.shape);
  at[SharedTile::kLineAxis] = mma::channel_of_column(at[SharedTile::kLineAxis], channel_run(block));
  right.element = right.at(at);
  return right;
}

int64_t SubgroupAccumulators::vectors_needed(const MatrixBlock& block) {
  if (block.stores_from_registers()) return 0;
  return int64_t{block.subgroups()} * block.tile.rows * accumulator_pitch(block);
}

SubgroupAccumulators::SubgroupAccumulators(const BlockContext& context)
    : context_(context),
      w_(context.writer),
      block_(context.block),
      subgroup_(w_.let_below(w_.thread() / context.lanes, block_.subgroups())),
      first_row_tile_(subgroup_ / block_.k_slices / block_.subgroups_across * block_.row_tiles),
      first_column_(subgroup_ / block_.k_slices % block_.subgroups_across * block_.column_tiles *
                    block_.tile.columns),
      accumulators_(block_.row_tiles),
      strip_(std::gcd(vector_width_for(block_.tile), block_.column_tiles * block_.tile.columns)) {
  for (std::vector<codegen::Fragment>& row : accumulators_) {
    for (int i = 0; i < block_.column_tiles; ++i)
      row.push_back(new_fragment(codegen::Fragment::Role::accumulator));
  }
}

codegen::Fragment SubgroupAccumulators::new_fragment(codegen::Fragment::Role role) const {
  Target::MatrixTile shape = block_.tile;
  if (block_.arithmetic == Arithmetic::split_matrices) shape.type = DataType::bf16;
  return w_.fragment(role, shape);
}

void SubgroupAccumulators::multiply_k_tile(const ir::Expr& /*k_tile*/) {
  const auto multiply = [&](const ir::Expr& number) {
    const KStep step(context_.product, block_, number, k_slice());
    std::vector<codegen::Fragment> lefts;
    for (int i = 0; i < block_.row_tiles; ++i) {
      lefts.push_back(new_fragment(codegen::Fragment::Role::left));
      context_.left.load(lefts[i], (first_row_tile_ + i) * context_.product.lines_between_tiles + step.shift,
                         step.left_k, false);
    }
    const codegen::Fragment right = new_fragment(codegen::Fragment::Role::right);
    for (int j = 0; j < block_.column_tiles; ++j) {
      context_.right->load(right, first_column_ + j * block_.tile.columns, step.right_k, true);
      for (int i = 0; i < block_.row_tiles; ++i) w_.multiply(accumulators_[i][j], lefts[i], right);
    }
  };
  w_.loop(element_count(KStep::all_in(context_.product, block_)), multiply, true);
}

std::vector<SubgroupAccumulators::Strip> SubgroupAccumulators::own_strips(bool rows_are_adjacent) const {
  const int rows = block_.tile.rows / window();
  const int in_row = block_.column_tiles * block_.tile.columns / strip_;
  const int epilogue_threads = context_.lanes * block_.k_slices;
  const ir::Expr epilogue_thread = w_.let_below(w_.thread() % epilogue_threads, epilogue_threads);
  std::vector<Strip> strips;
  for (int first = 0; first < rows * in_row; first += epilogue_threads) {
    const ir::Expr number = min(epilogue_thread + first, rows * in_row - 1);
    strips.push_back({.row = (rows_are_adjacent ? number % rows : number / in_row) * window(),
                      .column = (rows_are_adjacent ? number / rows : number % in_row) * strip_,
                      .exists = lt(epilogue_thread + first, rows * in_row)});
  }
  return strips;
}

void SubgroupAccumulators::stage(codegen::Memory memory, const ir::Expr& row_tile) const {
  const int pitch = accumulator_pitch(block_);
  for (int i = 0; i < block_.row_tiles; ++i) {
    w_.when(eq(row_tile, i), [&] {
      for (int j = 0; j < block_.column_tiles; ++j) {
        const ir::Expr first = subgroup_ * block_.tile.rows * pitch + j * block_.tile.columns / kWords;
        w_.store_fragment(accumulators_[i][j], {memory, first, kVectorBytes}, pitch);
      }
    });
  }
}

std::vector<ir::Expr> SubgroupAccumulators::read(codegen::Memory memory, const ir::Expr& row,
                                                 const ir::Expr& column) const {
  std::vector<ir::Expr> sums(strip_);
  for (int slice = 0; slice < block_.k_slices; ++slice) {
    const ir::Expr subgroup = subgroup_ / block_.k_slices * block_.k_slices + slice;
    const ir::Expr start = (subgroup * block_.tile.rows + row) * accumulator_pitch(block_) * kWords;
    for (int i = 0; i < strip_; i += kWords) {
      const auto four = w_.load(memory, block_.tile.sum_type(), start + column + i, kWords);
      for (int j = 0; j < kWords; ++j) sums[i + j] = slice == 0 ? four[j] : sums[i + j] + four[j];
    }
  }
  return sums;
}

void SubgroupAccumulators::sync_epilogue_threads() const {
  block_.k_slices > 1 ? w_.barrier() : w_.subgroup_barrier();
}

/// Passes one row of fragments (two when pooling) through shared memory, and returns this thread's
/// accumulators in the order (position in the pooling window, strip, column).
std::vector<ir::Expr> SubgroupAccumulators::exchange(codegen::Memory memory, const ir::Expr& row_tile,
                                                     const std::vector<Strip>& strips) const {
  std::vector<ir::Expr> sums;
  for (int down = 0; down < window(); ++down) {
    stage(memory, row_tile + down);
    sync_epilogue_threads();
    for (int across = 0; across < window(); ++across) {
      for (const Strip& strip : strips)
        std::ranges::move(read(memory, strip.row + across, strip.column), std::back_inserter(sums));
    }
    sync_epilogue_threads();
  }
  return sums;
}

void SubgroupAccumulators::store_from_registers() const {
  const ir::Expr lane = w_.thread() % mma::kLanes;
  const std::vector<ir::Store>& stores = context_.product.stores;
  std::vector<ir::Store> all;
  for (int i = 0; i < block_.row_tiles; ++i) {
    for (int j = 0; j < block_.column_tiles; ++j) {
      const std::vector<ir::Expr> sums = w_.sums_of(accumulators_[i][j]);
      for (int number = 0; number < mma::kSums; ++number) {
        const ir::Expr row = (first_row_tile_ + i) * mma::kSide + mma::row_of_sum(lane, number);
        const ir::Expr column =
            mma::channel_of_column(j * mma::kSide + mma::column_of_sum(0, number), channel_run(block_)) +
            lane % mma::kQuad * channel_run(block_);
        append_stores_at(all, stores, context_.point(row, first_column_ + column), {sums[number]});
      }
    }
    if ((i + 1) % block_.stores_together != 0 && i + 1 < block_.row_tiles) continue;
    if (can_load_ahead(stores)) load_ahead(w_, all);
    store_together(w_, std::exchange(all, {}));
  }
}

void SubgroupAccumulators::store() {
  block_.stores_from_registers() ? store_from_registers() : store_by_exchange();
}

void SubgroupAccumulators::store_by_exchange() const {
  const std::vector<ir::Store>& stores = context_.product.stores;
  const std::vector<Strip> strips = own_strips(
      mean_stride(stores[0].index[0], ir::Shape(context_.point(0, 0).size(), 3), kRowAxis) <= strip_);
  const int points = static_cast<int>(strips.size()) * strip_;
  const int together = std::gcd(block_.stores_together, block_.row_tiles / window());
  const auto store_some = [&](const ir::Expr& iteration) {
    const auto row_tile = [&](int number) { return (iteration * together + number) * window(); };
    // Result i is a placeholder for element i of what `exchange` returns, so that the epilogue's loads can be
    // issued before the exchange.
    std::vector<ir::Store> all;
    for (int number = 0; number < together; ++number) {
      for (int i = 0; i < points; ++i) {
        const Strip& strip = strips[i / strip_];
        const ir::Index point =
            context_.point((first_row_tile_ + row_tile(number)) * block_.tile.rows + strip.row,
                           first_column_ + strip.column + i % strip_);
        std::vector<ir::Expr> results;
        for (int j = 0; j < window() * window(); ++j)
          results.push_back(ir::result(j * points + i, block_.tile.sum_type()));
        append_stores_at(all, stores, point, results, strip.exists);
      }
    }
    if (can_load_ahead(stores)) load_ahead(w_, all);
    const ptrdiff_t each = std::ssize(all) / together;
    for (int number = 0; number < together; ++number) {
      const std::vector<ir::Expr> sums = exchange(context_.memory, row_tile(number), strips);
      std::vector<ir::Store> some(all.begin() + number * each, all.begin() + (number + 1) * each);
      for (ir::Expr* expr : exprs_of(some)) *expr = substitute(*expr, ir::Variable::result, sums);
      store_together(w_, some);
    }
  };
  w_.loop(block_.row_tiles / window() / together, store_some, block_.unrolls_stores);
}

}  // namespace nnpass::portable
