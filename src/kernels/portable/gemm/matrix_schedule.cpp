#include "kernels/portable/gemm/matrix_schedule.h"

#include <algorithm>
#include <cmath>

#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/portable/gemm/gemm.h"
#include "kernels/portable/gemm/thread_accumulators.h"
#include "kernels/portable/parts/float32_parts.h"
#include "kernels/portable/parts/step_builder.h"
#include "plan/cost.h"

namespace nnpass::portable {
namespace {

/// The extra cycles to gather one vector of the left operand, compared with a plain load.
double gather_cycles(const ir::Node& node, Form form, int vector_width, const MatrixCosts& costs) {
  const auto* conv = node.as<ir::Conv>();
  if (conv == nullptr || form == Form::direct) return 0;
  if (form == Form::unfolded) return costs.gather_pixels;
  if (conv->weights.shape[1].bounds().max % vector_width != 0) return costs.gather_elements;
  return conv->is_pointwise(node.domain) ? 0 : costs.gather_taps;
}

double k_steps_per_tile(const MatrixBlock& block, const SharedTileSizes& tile_sizes) {
  return static_cast<double>(tile_sizes.taps) * block.tile_k / block.tile.depth / block.k_slices;
}

}  // namespace

void set_thread_columns(MatrixBlock& block, int columns, int most_each) {
  block.column_tiles = columns % most_each == 0 ? std::max(most_each / block.tile.columns, 1) : 1;
  block.subgroups_across =
      static_cast<int>(ceil_div(columns, int64_t{block.column_tiles} * block.tile.columns));
}

MatrixProblem::MatrixProblem(const plan::Site& site, const Multiplier& multiplier, Form form, bool pools)
    : target_(&site.target),
      costs_{{target_, "matrix_product"}},
      multiplier_(multiplier),
      form_(form),
      pools_(pools),
      node_(in_form(site.node(), form)),
      sizes_(gemm_sizes(node_, form)),
      gather_cycles_(gather_cycles(site.node(), form, vector_width_for(multiplier.tile), costs_)) {
  std::vector<ir::ValueId> values = inputs_of(site.node());
  for (const ir::Store& store : node_.stores) {
    values.push_back(store.value);
    has_residual_ = has_residual_ || std::ranges::any_of(loads_in(store.element), [&](const ir::Expr& load) {
                      return !site.graph.is_constant(load);
                    });
  }
  for (const ir::ValueId id : values) {
    const ir::Value& value = site.graph.values[id];
    bytes_ += static_cast<double>(element_count(value.shape).bounds().max) * byte_size(value.type);
  }
}

int64_t MatrixProblem::row_blocks(const MatrixBlock& block) const {
  if (form_ == Form::implicit_gemm)
    return saturating_mul(sizes_.pictures, ceil_div(sizes_.height, block.rows()));
  return saturating_mul(saturating_mul(sizes_.pictures, ceil_div(sizes_.height, block.tiles_down())),
                        ceil_div(sizes_.width, block.tile.rows));
}

int64_t MatrixProblem::column_blocks(const MatrixBlock& block) const {
  return ceil_div(sizes_.columns, block.columns());
}

int64_t MatrixProblem::k_tiles(const MatrixBlock& block) const {
  return ceil_div(sizes_.k, int64_t{block.tile_k} * block.k_splits);
}

void MatrixProblem::complete(MatrixBlock& block) const {
  const bool has_one_right = form_ != Form::implicit_gemm || sizes_.pictures == 1;
  block.right_is_resident = block.blocks_per_workgroup > 1 && block.k_splits == 1 && k_tiles(block) == 1 &&
                            has_one_right && block.stages_right();
  if (block.right_is_resident && !fits(block)) block.right_is_resident = false;
  block.pools = pools_;
  block.unrolls_stores = form_ != Form::implicit_gemm;
}

bool MatrixProblem::fits(const MatrixBlock& block) const {
  if (block.subgroups() * block.lanes(*target_) > target_->max_workgroup_size) return false;
  if (block.tile_k % (block.tile.depth * block.k_slices) != 0) return false;
  if (pools_ && (block.row_tiles % 2 != 0 || block.k_splits > 1)) return false;
  const SharedTileSizes tile_sizes = shared_tile_sizes(node_, form_, block);
  return tile_sizes.lines < target_->max_shared_bytes &&
         matrix_step_bytes(block, tile_sizes) <= target_->max_shared_bytes;
}

double MatrixProblem::estimate(const MatrixBlock& block) const {
  return fits(block) ? estimate(block, shared_tile_sizes(node_, form_, block)) : INFINITY;
}

MatrixProblem::StepCycles MatrixProblem::step_cycles(const MatrixBlock& block,
                                                     const SharedTileSizes& tile_sizes) const {
  const double tiles = block.row_tiles * block.column_tiles;
  if (block.arithmetic == Arithmetic::matrices) {
    const double left_loads = block.row_tiles * (tile_sizes.taps > 1 ? costs_.share_of_left_loads : 1);
    return {tiles * costs_.tile_product, (left_loads + block.column_tiles) * costs_.tile_load,
            tiles * costs_.multiply_latency};
  }
  if (block.arithmetic == Arithmetic::split_matrices) {
    const double products = tiles * kProductsOfParts.size();
    return {
        products * costs_.part_product + block.row_tiles * costs_.split_tile,
        2 * block.row_tiles * costs_.tile_load + kFloat32Parts * block.column_tiles * costs_.streamed_tile,
        products * costs_.part_latency + costs_.unstaged_latency};
  }
  const ThreadInstructions instructions(block, tile_sizes.taps > 1);
  const double all = instructions.arithmetic + instructions.loads;
  return {all * block.tile.rows * costs_.thread_instruction,
          instructions.loads * block.tile.rows * costs_.thread_load, all * costs_.instruction_latency};
}

/// The throughput bound: how long one K tile, and one block's epilogue, occupy a multiprocessor's units.
MatrixProblem::Cycles MatrixProblem::throughput_cycles(const MatrixBlock& block,
                                                       const SharedTileSizes& tile_sizes) const {
  const StepCycles step = step_cycles(block, tile_sizes);
  const double k_steps = k_steps_per_tile(block, tile_sizes) * block.subgroups();
  const double fetched = static_cast<double>(fetched_vectors(block, tile_sizes));
  const double shared = k_steps * step.loading + fetched * costs_.stage_vector;
  const double fetching = fetched * costs_.fetch + static_cast<double>(tile_sizes.lines * tile_sizes.line_k) /
                                                       vector_width_for(block.tile) * gather_cycles_;
  if (!block.uses_matrices()) {
    // The same units multiply, and compute addresses.
    return {std::hypot(k_steps * step.multiplying + fetching, shared),
            block.rows() * block.columns() * costs_.thread_store};
  }
  const double tiles = block.subgroups() * block.row_tiles * block.column_tiles;
  const bool is_crowded = has_residual_ && block.row_tiles * block.column_tiles > 12;
  return {std::hypot(k_steps * step.multiplying, shared, fetching),
          tiles * (is_crowded ? costs_.crowded_tile_store : costs_.tile_store)};
}

/// The latency bound: how long the same two take a workgroup that has a multiprocessor to itself.
MatrixProblem::Cycles MatrixProblem::latency_cycles(const MatrixBlock& block,
                                                    const SharedTileSizes& tile_sizes) const {
  const double vectors =
      static_cast<double>(fetched_vectors(block, tile_sizes)) / block.subgroups() / block.lanes(*target_);
  const double multiplying = k_steps_per_tile(block, tile_sizes) * step_cycles(block, tile_sizes).alone;
  const double tile = costs_.tile_store_latency + (has_residual_ ? costs_.residual_latency : 0);
  const double row = block.uses_matrices() ? costs_.row_of_tiles_latency + block.column_tiles * tile : tile;
  return {costs_.k_tile_latency + multiplying + vectors * costs_.vector_latency,
          costs_.block_latency + block.row_tiles * row};
}

double MatrixProblem::estimate(const MatrixBlock& block, const SharedTileSizes& tile_sizes) const {
  const double resident = resident_workgroups(*target_, block, tile_sizes);
  if (resident < 1) return INFINITY;
  const double blocks =
      static_cast<double>(row_blocks(block)) * static_cast<double>(column_blocks(block)) * block.k_splits;
  const double wave = target_->processors * resident;
  const double blocks_per_workgroup =
      std::ceil(blocks / std::ceil(blocks / wave / block.blocks_per_workgroup) / wave);
  const double each = std::ceil(std::ceil(blocks / blocks_per_workgroup) / target_->processors);
  const auto total = [&](const Cycles& one) {
    return blocks_per_workgroup * (static_cast<double>(k_tiles(block)) * one.k_tile + one.stores);
  };
  const double latency =
      std::ceil(each / resident) * (costs_.start_latency + total(latency_cycles(block, tile_sizes)));
  // Latency, arithmetic and memory traffic overlap, but not fully.
  const double time = std::hypot(latency, each * total(throughput_cycles(block, tile_sizes)),
                                 bytes_ / target_->processors / costs_.bytes_in_cycle);
  const double sums = blocks * block.rows() * block.columns() / target_->processors;
  const double start = block.arithmetic == Arithmetic::split_matrices ? costs_.parts_start : 0;
  return start + time + (block.k_splits > 1 ? costs_.split_k_reduction + sums * costs_.partial_sum : 0);
}

plan::Work MatrixProblem::work(const MatrixBlock& block) const {
  const SharedTileSizes sizes = shared_tile_sizes(node_, form_, block);
  const double blocks =
      static_cast<double>(row_blocks(block)) * static_cast<double>(column_blocks(block)) * block.k_splits;
  const double steps = plan::groups_per_processor(blocks, *target_) * static_cast<double>(k_tiles(block));
  const double padded_k = static_cast<double>(k_tiles(block) * sizes.taps) * block.tile_k;
  // A block that does not leave a thread its registers still runs, but spills them.
  const double cycles = estimate(block);
  // They are counted in the time of float16's.
  const int operations = block.arithmetic == Arithmetic::split_matrices ? 2 * std::ssize(kProductsOfParts)
                         : block.uses_matrices()                        ? byte_size(block.tile.type)
                                                                        : 0;
  return {.steps = block.k_splits > 1 ? 2 : 1,
          .matrix_operations = blocks * block.rows() * block.columns() * padded_k * operations,
          .counts = {{"schedule", std::isfinite(cycles) ? cycles : 1e4 * steps},
                     {"k_tiles", steps},
                     {"gathered", steps * static_cast<double>(sizes.lines) * block.tile_k * gather_cycles_}}};
}

std::vector<MatrixBlock> MatrixProblem::shapes_of_matrices() const {
  const int64_t column_tiles = ceil_div(sizes_.columns, multiplier_.tile.columns);
  std::vector<MatrixBlock> all;
  for (const int subgroups : {4, 8, 16}) {
    for (const int slices : {1, 2, 4}) {
      for (int across = 1; across <= 4 && across * slices <= subgroups && across <= column_tiles;
           across *= 2) {
        const int down = subgroups / slices / across;
        for (int columns = 1; columns <= 4 && (columns - 1) * across < column_tiles && down <= 8; ++columns) {
          for (const int rows : {1, 2, 4}) all.push_back({multiplier_, rows, columns, down, across, slices});
        }
      }
    }
  }
  return all;
}

std::vector<MatrixBlock> MatrixProblem::shapes_of_threads() const {
  const int most_columns = schedule_figure(*target_, "tiled_product/columns");
  const int most_rows = schedule_figure(*target_, "tiled_product/rows_per_thread");
  std::vector<MatrixBlock> all;
  MatrixBlock block = {multiplier_};
  block.unrolls_taps = schedule_figure(*target_, "unroll_outer_loops") != 0;
  for (const int columns : kThreadColumnChoices) {
    if (columns % block.tile.columns != 0) continue;
    set_thread_columns(block, columns, most_columns < 32 ? 4 : 8);
    for (block.subgroups_down = 1; block.subgroups() <= 16; block.subgroups_down *= 2) {
      if (block.subgroups() < 4) continue;
      for (block.row_tiles = 1; block.row_tiles <= most_rows; block.row_tiles *= 2) all.push_back(block);
    }
    if (columns >= std::min<int64_t>(sizes_.columns, most_columns)) break;
  }
  return all;
}

MatrixBlock MatrixProblem::short_block() const {
  MatrixBlock block = {multiplier_, pools_ ? 2 : 1, 1, 4};
  block.tile_k = block.tile.depth;
  while (block.subgroups_down > 1 && !fits(block)) block.subgroups_down /= 2;
  return block;
}

/// Tries the block with each useful number of K splits and of blocks per workgroup.
void MatrixProblem::consider(MatrixBlock block, Best& best) const {
  const SharedTileSizes tile_sizes = shared_tile_sizes(node_, form_, block);
  const int64_t blocks = saturating_mul(row_blocks(block), column_blocks(block));
  const auto consider_with = [&](int k_splits, int blocks_per_workgroup) {
    block.k_splits = k_splits;
    block.blocks_per_workgroup = blocks_per_workgroup;
    complete(block);
    const double time = estimate(block, tile_sizes);
    if (time < best.time) best = {block, time};
  };
  for (const int blocks_per_workgroup : kBlocksPerWorkgroupChoices) {
    if (blocks > int64_t{blocks_per_workgroup} / 2 * target_->processors)
      consider_with(1, blocks_per_workgroup);
    // Other arithmetic takes long enough to hide the start of a workgroup.
    if (block.arithmetic != Arithmetic::matrices) break;
  }
  if (pools_ || form_ == Form::unfolded || blocks > 2 * int64_t{target_->processors}) return;
  for (const int k_splits : kSplitKChoices) {
    if (int64_t{k_splits} * block.tile_k <= sizes_.k) consider_with(k_splits, 1);
  }
}

bool MatrixProblem::searches() const {
  return !multiplier_.uses_matrices() || schedule_figure(*target_, "matrix_product/search") != 0;
}

MatrixBlock MatrixProblem::best_block() const {
  Best best = {short_block(), INFINITY};
  if (!searches()) return best.block;
  const int most_k_steps = !multiplier_.uses_matrices()
                               ? schedule_figure(*target_, "tiled_product/tile_k") / 4
                           : multiplier_.stages_right() ? 16
                                                        : 4;
  for (MatrixBlock block : multiplier_.uses_matrices() ? shapes_of_matrices() : shapes_of_threads()) {
    const int k_step = block.tile.depth;
    const int64_t largest_tile_k = std::min<int64_t>(int64_t{most_k_steps} * k_step,
                                                     saturating_add(saturating_mul(sizes_.k, 2), k_step - 1));
    for (block.tile_k = k_step * block.k_slices; block.tile_k <= largest_tile_k && fits(block);
         block.tile_k *= 2)
      consider(block, best);
  }
  best.block.stores_together = form_ == Form::implicit_gemm ? 2 : 1;
  return best.block;
}

}  // namespace nnpass::portable
