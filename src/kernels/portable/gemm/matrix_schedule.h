// The cost model of the GEMM kernel, and the search for the block with the lowest estimated time.
#pragma once

#include <array>
#include <vector>

#include "kernels/portable/gemm/matrix_forms.h"
#include "target/profile.h"

namespace nnpass::portable {

inline constexpr std::array kSplitKChoices = {1, 2, 3, 4, 6, 8, 12, 16};
inline constexpr std::array kBlocksPerWorkgroupChoices = {1, 2, 4, 8};

/// The coefficients of the cost model, in cycles of one processor.
struct MatrixCosts {
  Coefficients read;
  double tile_product = read("tile_product");
  double tile_load = read("tile_load");
  double share_of_left_loads =
      read("share_of_left_loads");  ///< The other loads reuse a fragment of the tap above.
  double stage_vector = read("stage_vector");
  double fetch = read("fetch");
  double gather_taps = read("gather_taps");
  double gather_pixels = read("gather_pixels");
  double gather_elements = read("gather_elements");
  double tile_store = read("tile_store");
  double crowded_tile_store = read("crowded_tile_store");
  double start_latency = read("start_latency");
  double block_latency = read("block_latency");
  double k_tile_latency = read("k_tile_latency");
  double multiply_latency = read("multiply_latency");
  double vector_latency = read("vector_latency");
  double row_of_tiles_latency = read("row_of_tiles_latency");
  double tile_store_latency = read("tile_store_latency");
  double residual_latency = read("residual_latency");
  double bytes_in_cycle = read("bytes_in_cycle");
  double split_k_reduction = read("split_k_reduction");
  double partial_sum = read("partial_sum");
  // With float32 in parts.
  double part_product = read("part_product");
  double part_latency = read("part_latency");
  double streamed_tile = read("streamed_tile");
  double split_tile = read("split_tile");
  double unstaged_latency = read("unstaged_latency");
  double parts_start = read("parts_start");
  // Without matrices, for one thread.
  double thread_instruction = read("thread_instruction");
  double thread_load = read("thread_load");
  double thread_store = read("thread_store");
  double instruction_latency = read("instruction_latency");
};

/// The widths of a block without matrices.
inline constexpr std::array kThreadColumnChoices = {4, 8, 12, 16, 24, 32, 48, 64};

/// Divides that many columns among a block's threads, which take up to `most_each`.
void set_thread_columns(MatrixBlock& block, int columns, int most_each = 8);

/// A node in one form.
class MatrixProblem {
 public:
  /// With `pools`, a 2x2 max pool is fused into the epilogue.
  MatrixProblem(const plan::Site& site, const Multiplier& multiplier, Form form, bool pools);

  Form form() const { return form_; }
  bool pools() const { return pools_; }

  /// Sets the members of the block that are derived from its other members.
  void complete(MatrixBlock& block) const;
  bool fits(const MatrixBlock& block) const;
  /// In cycles.
  double estimate(const MatrixBlock& block) const;
  plan::Work work(const MatrixBlock& block) const;
  /// Otherwise the best block is the short one.
  bool searches() const;
  /// The block with the lowest estimate. If no block fits the device, neither does this one.
  MatrixBlock best_block() const;
  /// A minimal block, which needs few threads and little shared memory.
  MatrixBlock short_block() const;

 private:
  struct Best {
    MatrixBlock block;
    double time;
  };
  struct Cycles {
    double k_tile;
    double stores;
  };

  /// One subgroup's, for one K step: how long they occupy a multiprocessor, and how long they take alone.
  struct StepCycles {
    double multiplying;
    double loading;
    double alone;
  };

  StepCycles step_cycles(const MatrixBlock& block, const SharedTileSizes& tile_sizes) const;
  Cycles throughput_cycles(const MatrixBlock& block, const SharedTileSizes& tile_sizes) const;
  Cycles latency_cycles(const MatrixBlock& block, const SharedTileSizes& tile_sizes) const;
  int64_t row_blocks(const MatrixBlock& block) const;
  int64_t column_blocks(const MatrixBlock& block) const;
  int64_t k_tiles(const MatrixBlock& block) const;
  double estimate(const MatrixBlock& block, const SharedTileSizes& tile_sizes) const;
  std::vector<MatrixBlock> shapes_of_matrices() const;
  std::vector<MatrixBlock> shapes_of_threads() const;
  void consider(MatrixBlock block, Best& best) const;

  const Target* target_;
  MatrixCosts costs_;
  Multiplier multiplier_;
  Form form_;
  bool pools_;
  ir::Node node_;
  GemmSizes sizes_;
  double gather_cycles_;
  bool has_residual_ = false;
  double bytes_ = 0;  ///< The memory traffic of the node's inputs and outputs.
};

}  // namespace nnpass::portable
