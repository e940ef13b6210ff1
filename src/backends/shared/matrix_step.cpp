// While the subgroups multiply one round's slabs out of shared memory, the next round's are on their way
// into registers.
#include "backends/shared/matrix_step.h"

#include <algorithm>

#include "backends/shared/slab.h"
#include "backends/shared/step.h"
#include "backends/shared/subgroup_sums.h"
#include "ir/shape.h"

namespace nnpass::backends::shared {
namespace {

using ir::Expr;

/// Where things lie in shared memory, in vectors. The sums leave over the slabs, but spare weights that stay.
struct Places {
  Places(const MatrixBlock& block, const SlabSizes& sizes)
      : lanes(lanes_for(block.tile)),
        may_turn(sizes.taps == 1 && sizes.lines == block.rows() && sizes.line_depth == block.depth &&
                 std::min(block.tile.rows, block.tile.columns) >= lanes),
        right(std::max(slab_vectors(sizes.lines, sizes.line_depth, lanes, may_turn),
                       block.keeps_right ? SubgroupSums::vectors_needed(block) : 0)),
        end(std::max(right + slab_vectors(block.columns(), sizes.taps * block.depth, lanes, may_turn),
                     SubgroupSums::vectors_needed(block))) {}

  int lanes;
  bool may_turn;
  int64_t right;
  int64_t end;
};

SlabSizes slabs_of(const BlockedProduct& product) {
  return {*product.left.shape[Slab::kLineAxis].as_int(), *product.left.shape[Slab::kDepthAxis].as_int(),
          int64_t{product.taps[0]} * product.taps[1]};
}

/// No more than fill the same number of waves, so that a small size of a range still uses the whole device.
Expr blocks_in_turn(const Target& target, const MatrixBlock& block, const SlabSizes& slabs,
                    const Expr& blocks) {
  if (block.in_turn == 1) return 1;
  const int64_t wave = int64_t{target.processors} * std::max(resident_workgroups(target, block, slabs), 1);
  return clamp(ceil_div(blocks, max(ceil_div(blocks, wave * block.in_turn), 1) * wave), 1, block.in_turn);
}

/// The work of one workgroup.
class BlockWriter {
 public:
  /// `product` is flattened. `rows` numbers the left operand's blocks, and then the pieces.
  BlockWriter(kernel::Writer& writer, const BlockedProduct& product, const MatrixBlock& block, ir::Shape rows,
              const Expr& in_turn, int subgroup_size)
      : w_(writer),
        product_(product),
        block_(block),
        rows_(std::move(rows)),
        subgroup_size_(subgroup_size),
        places_(block, slabs_of(product)),
        rounds_(product.left.shape[Slab::kRoundAxis] / block.pieces),
        // Workgroups that read the same rows run side by side.
        columns_(w_.let_below(w_.group() % product.right.shape[1], product.right.shape[1])),
        first_(w_.let(w_.group() / product.right.shape[1] * in_turn)),
        count_(in_turn.is(1) ? Expr(1)
                             : w_.let(min(element_count(rows_) - first_, min(in_turn, block.in_turn)))),
        memory_(w_.shared(static_cast<int>(places_.end * kVectorBytes))),
        left_(w_, product.left, {places_.lanes, places_.may_turn, product.lines_in_row}, memory_),
        right_(w_, product.right, {places_.lanes, places_.may_turn, 0, places_.right}, memory_) {}

  void write() {
    const ir::Index start = block_at(0);
    const Round first = fetch(start, 0);
    if (block_.keeps_right) right_.publish(right_.fetch({0, columns_, 0}, 0));
    publish(first);
    w_.loop(count_, [&](const Expr& turn) { compute(turn, count_.is(1) ? start : block_at(turn)); });
  }

 private:
  struct Round {
    Slab::Fetched left;
    Slab::Fetched right;
  };

  ir::Index block_at(const Expr& turn) const {
    ir::Index at = unravel(first_ + turn, rows_);
    for (size_t i = 0; i < at.size(); ++i) at[i] = w_.let_below(at[i], rows_[i]);
    return at;
  }

  Round fetch(const ir::Index& at, const Expr& own_round) const {
    const Expr round = w_.let_below(at[3] * rounds_ + own_round, rounds_ * block_.pieces);
    Round fetched = {left_.fetch({at[0], at[1], at[2]}, round)};
    if (!block_.keeps_right) fetched.right = right_.fetch({at[0], columns_, 0}, round);
    return fetched;
  }

  void publish(const Round& fetched) const {
    left_.publish(fetched.left);
    if (!block_.keeps_right) right_.publish(fetched.right);
  }

  /// The first barrier also keeps the compiler from moving the fetch before it into the multiplication.
  void multiply(const SubgroupSums& sums) const {
    w_.barrier();
    sums.add_round(product_, left_, right_);
    w_.barrier();
  }

  // Nothing here is under a condition. Around one, NVIDIA's compiler keeps two copies of the sums, or waits
  // for each load in order to copy it.
  void compute(const Expr& turn, const ir::Index& at) const {
    const SubgroupSums sums(w_, block_, subgroup_size_);
    w_.loop(rounds_ - 1, [&](const Expr& round) {
      const Round next = fetch(at, round + 1);
      multiply(sums);
      publish(next);
    });
    const bool goes_on = !count_.is(1);
    const Round next = goes_on ? fetch(block_at(min(turn + 1, count_ - 1)), 0) : Round();
    multiply(sums);
    sums.store(product_.stores, memory_, {at[0], at[1], at[2], 0, columns_ * block_.columns(), at[3]});
    if (!goes_on) return;
    w_.barrier();
    publish(next);
  }

  kernel::Writer& w_;
  const BlockedProduct& product_;
  const MatrixBlock& block_;
  ir::Shape rows_;
  int subgroup_size_;
  Places places_;
  Expr rounds_;
  Expr columns_;  ///< Their block.
  Expr first_;    ///< Of this workgroup's blocks of rows.
  Expr count_;
  kernel::Memory memory_;
  Slab left_;
  Slab right_;
};

}  // namespace

int64_t fetched_vectors(const MatrixBlock& block, const SlabSizes& sizes) {
  const int64_t right = block.keeps_right ? 0 : block.columns() * sizes.taps * block.depth;
  return (sizes.lines * sizes.line_depth + right) / lanes_for(block.tile);
}

int64_t matrix_step_bytes(const MatrixBlock& block, const SlabSizes& sizes) {
  return kVectorBytes * Places(block, sizes).end;
}

int resident_workgroups(const Target& target, const MatrixBlock& block, const SlabSizes& sizes) {
  constexpr int kRegistersOfProcessor = 65536;
  constexpr int kMostRegisters = 260;
  const int64_t threads = int64_t{block.subgroups()} * target.subgroup_size;
  const int64_t registers = 30 + 8 * block.row_tiles * block.column_tiles +
                            6 * (block.row_tiles + block.column_tiles) +
                            5 * fetched_vectors(block, sizes) / threads;
  if (registers > kMostRegisters) return 0;
  return static_cast<int>(std::min(kRegistersOfProcessor / registers / threads,
                                   target.max_shared_bytes / matrix_step_bytes(block, sizes)));
}

void add_matrix_step(plan::Builder& builder, BlockedProduct product, const MatrixBlock& block) {
  if (builder.graph().is_constant(product.right.element) && fixed_sizes(product.right.shape)) {
    const ir::ValueId packed =
        builder.materialize(product.right, plan::Arrangement::row_major(product.right.shape.size()));
    product.right = builder.graph().operand(packed);
  }
  Step step(builder);
  product.left.element = step.flatten(product.left.element);
  product.right.element = step.flatten(product.right.element);
  product.stores = step.flatten(product.stores);

  const ir::Shape& blocks = product.left.shape;
  const ir::Shape rows = {blocks[0], blocks[1], blocks[2], block.pieces};
  const Expr in_turn =
      blocks_in_turn(step.target(), block, slabs_of(product), element_count(rows) * product.right.shape[1]);
  const int subgroup_size = step.target().subgroup_size;
  kernel::Writer w =
      step.begin("matrix_product", ceil_div(element_count(rows), in_turn) * product.right.shape[1],
                 block.subgroups() * subgroup_size);
  BlockWriter(w, product, block, rows, in_turn, subgroup_size).write();
  step.finish(std::move(w));
}

}  // namespace nnpass::backends::shared
