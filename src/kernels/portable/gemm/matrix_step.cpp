// The main loop is software-pipelined: while the subgroups multiply one K tile out of shared memory, the next
// is loaded into registers.
#include "kernels/portable/gemm/matrix_step.h"

#include <algorithm>

#include "ir/shape.h"
#include "kernels/portable/gemm/shared_tile.h"
#include "kernels/portable/gemm/subgroup_accumulators.h"
#include "kernels/portable/parts/step_builder.h"

namespace nnpass::portable {
namespace {

using ir::Expr;

/// Offsets in shared memory, in vectors. The epilogue reuses the input tiles' shared memory; resident weights
/// are kept.
struct SharedMemoryPlan {
  SharedMemoryPlan(const MatrixBlock& block, const SharedTileSizes& sizes)
      : vector_width(vector_width_for(block.tile)),
        may_transpose(sizes.taps == 1 && sizes.lines == block.rows() && sizes.line_k == block.tile_k &&
                      std::min(block.tile.rows, block.tile.columns) >= vector_width),
        right(std::max(shared_tile_vectors(sizes.lines, sizes.line_k, vector_width, may_transpose),
                       block.right_is_resident ? SubgroupAccumulators::vectors_needed(block) : 0)),
        end(std::max(right + shared_tile_vectors(block.columns(), sizes.taps * block.tile_k, vector_width,
                                                 may_transpose),
                     SubgroupAccumulators::vectors_needed(block))) {}

  int vector_width;
  bool may_transpose;
  int64_t right;
  int64_t end;
};

SharedTileSizes shared_tile_sizes_of(const BlockedGemm& product) {
  return {*product.left.shape[SharedTile::kLineAxis].as_int(),
          *product.left.shape[SharedTile::kKAxis].as_int(), int64_t{product.taps[0]} * product.taps[1]};
}

/// The fewest blocks per workgroup that need no more waves than the scheduled number does. A small size of a
/// dynamic shape then still uses the whole device.
Expr balanced_blocks_per_workgroup(const Target& target, const MatrixBlock& block,
                                   const SharedTileSizes& tile_sizes, const Expr& blocks) {
  if (block.blocks_per_workgroup == 1) return 1;
  const int64_t wave =
      int64_t{target.processors} * std::max(resident_workgroups(target, block, tile_sizes), 1);
  return clamp(ceil_div(blocks, max(ceil_div(blocks, wave * block.blocks_per_workgroup), 1) * wave), 1,
               block.blocks_per_workgroup);
}

/// The work of one workgroup.
class BlockWriter {
 public:
  /// `product` is flattened. `rows` is the left operand's block axes, followed by the splits of K.
  BlockWriter(codegen::Writer& writer, const BlockedGemm& product, const MatrixBlock& block, ir::Shape rows,
              const Expr& blocks_per_workgroup, int subgroup_size)
      : w_(writer),
        product_(product),
        block_(block),
        rows_(std::move(rows)),
        subgroup_size_(subgroup_size),
        shared_plan_(block, shared_tile_sizes_of(product)),
        k_tiles_(product.left.shape[SharedTile::kKTileAxis] / block.k_splits),
        // Consecutive workgroups read the same rows.
        columns_(w_.let_below(w_.group() % product.right.shape[1], product.right.shape[1])),
        first_(w_.let(w_.group() / product.right.shape[1] * blocks_per_workgroup)),
        count_(blocks_per_workgroup.is(1)
                   ? Expr(1)
                   : w_.let(min(element_count(rows_) - first_,
                                min(blocks_per_workgroup, block.blocks_per_workgroup)))),
        memory_(w_.shared(static_cast<int>(shared_plan_.end * kVectorBytes))),
        left_(w_, product.left, {shared_plan_.vector_width, shared_plan_.may_transpose, product.lines_in_row},
              memory_),
        right_(w_, product.right,
               {shared_plan_.vector_width, shared_plan_.may_transpose, 0, shared_plan_.right}, memory_) {}

  void write() {
    const ir::Index start = block_at(0);
    fetch(start, 0);
    if (block_.right_is_resident) {
      right_.fetch({0, columns_, 0}, 0);
      right_.stage();
    }
    stage();
    w_.loop(count_,
            [&](const Expr& iteration) { compute(iteration, count_.is(1) ? start : block_at(iteration)); });
  }

 private:
  ir::Index block_at(const Expr& iteration) const {
    ir::Index at = unravel(first_ + iteration, rows_);
    for (size_t i = 0; i < at.size(); ++i) at[i] = w_.let_below(at[i], rows_[i]);
    return at;
  }

  void fetch(const ir::Index& at, const Expr& k_tile_in_split) {
    const Expr k_tile = w_.let_below(at[3] * k_tiles_ + k_tile_in_split, k_tiles_ * block_.k_splits);
    left_.fetch({at[0], at[1], at[2]}, k_tile);
    if (!block_.right_is_resident) right_.fetch({at[0], columns_, 0}, k_tile);
  }

  void stage() const {
    left_.stage();
    if (!block_.right_is_resident) right_.stage();
  }

  /// The first barrier also keeps the compiler from moving the fetch before it into the multiplication.
  void multiply(const SubgroupAccumulators& accumulators) const {
    w_.barrier();
    accumulators.multiply_k_tile(product_, left_, right_);
    w_.barrier();
  }

  // This code avoids branches. Around a branch, NVIDIA's compiler keeps two copies of the accumulators, or
  // waits for each load so that it can copy the value.
  void compute(const Expr& iteration, const ir::Index& at) {
    const SubgroupAccumulators accumulators(w_, block_, subgroup_size_);
    w_.loop(k_tiles_ - 1, [&](const Expr& k_tile) {
      fetch(at, k_tile + 1);
      multiply(accumulators);
      stage();
    });
    const bool has_more_blocks = !count_.is(1);
    if (has_more_blocks) fetch(block_at(min(iteration + 1, count_ - 1)), 0);
    multiply(accumulators);
    accumulators.store(product_.stores, memory_,
                       {at[0], at[1], at[2], 0, columns_ * block_.columns(), at[3]});
    if (!has_more_blocks) return;
    w_.barrier();
    stage();
  }

  codegen::Writer& w_;
  const BlockedGemm& product_;
  const MatrixBlock& block_;
  ir::Shape rows_;
  int subgroup_size_;
  SharedMemoryPlan shared_plan_;
  Expr k_tiles_;
  Expr columns_;  ///< The index of this workgroup's block of columns.
  Expr first_;    ///< The first of this workgroup's blocks of rows.
  Expr count_;
  codegen::Memory memory_;
  SharedTile left_;
  SharedTile right_;
};

}  // namespace

int64_t fetched_vectors(const MatrixBlock& block, const SharedTileSizes& sizes) {
  const int64_t right = block.right_is_resident ? 0 : block.columns() * sizes.taps * block.tile_k;
  return (sizes.lines * sizes.line_k + right) / vector_width_for(block.tile);
}

int64_t matrix_step_bytes(const MatrixBlock& block, const SharedTileSizes& sizes) {
  return kVectorBytes * SharedMemoryPlan(block, sizes).end;
}

int resident_workgroups(const Target& target, const MatrixBlock& block, const SharedTileSizes& sizes) {
  constexpr int kMostRegisters = 260;
  const int64_t threads = int64_t{block.subgroups()} * target.subgroup_size;
  const int64_t registers = 30 + 8 * block.row_tiles * block.column_tiles +
                            6 * (block.row_tiles + block.column_tiles) +
                            5 * fetched_vectors(block, sizes) / threads;
  if (registers > kMostRegisters) return 0;
  return static_cast<int>(std::min(profile_of(target).registers / registers / threads,
                                   target.max_shared_bytes / matrix_step_bytes(block, sizes)));
}

void add_matrix_step(plan::Builder& builder, BlockedGemm product, const MatrixBlock& block) {
  if ((getenv("NNPASS_SCRATCH") || builder.graph().is_constant(product.right.element)) && fixed_sizes(product.right.shape)) {  // EXPERIMENT
    const ir::ValueId packed =
        builder.materialize(product.right, plan::MemoryFormat::row_major(product.right.shape.size()));
    product.right = builder.graph().operand(packed);
  }
  StepBuilder step(builder);
  product.left.element = step.flatten(product.left.element);
  product.right.element = step.flatten(product.right.element);
  product.stores = step.flatten(product.stores);

  const ir::Shape& blocks = product.left.shape;
  const ir::Shape rows = {blocks[0], blocks[1], blocks[2], block.k_splits};
  const Expr blocks_per_workgroup = balanced_blocks_per_workgroup(
      step.target(), block, shared_tile_sizes_of(product), element_count(rows) * product.right.shape[1]);
  const int subgroup_size = step.target().subgroup_size;
  codegen::Writer w = step.begin("matrix_product",
                                 ceil_div(element_count(rows), blocks_per_workgroup) * product.right.shape[1],
                                 block.subgroups() * subgroup_size);
  BlockWriter(w, product, block, rows, blocks_per_workgroup, subgroup_size).write();
  step.finish(std::move(w));
}

}  // namespace nnpass::portable
