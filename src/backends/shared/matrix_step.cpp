// While the subgroups multiply one round's slabs out of shared memory, the next round's are on their way into
// registers. The sums leave through the same memory, which gives each thread eight neighbouring columns.
#include "backends/shared/matrix_step.h"

#include <algorithm>

#include "backends/shared/products.h"
#include "backends/shared/step.h"
#include "backends/shared/tiling.h"
#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernel/coalesce.h"

namespace nnpass::backends::shared {
namespace {

using ir::Expr;

// Everything moves in vectors of 16 bytes.
constexpr int kVectorBytes = 16;
constexpr int kHalves = 8;
constexpr int kFloats = 4;

constexpr int kRoundAxis = 3;
constexpr int kLineAxis = 4;
constexpr int kDepthAxis = 5;

/// An odd number of vectors between lines puts any eight lines in different banks.
int64_t odd_pitch(int64_t vectors) { return vectors | 1; }

/// Whichever way round it lies.
int64_t slab_vectors(int64_t lines, int64_t depth) {
  return std::max(lines * odd_pitch(depth / kHalves), depth * odd_pitch(ceil_div(lines, kHalves)));
}

int sums_pitch(const MatrixBlock& block) {
  return static_cast<int>(odd_pitch(block.column_tiles * block.tile.columns / kFloats));
}

/// One round of an operand, in shared memory. Its vectors run the way that they do in the buffer.
class HalfSlab {
 public:
  /// `operand` is flattened. It may lie across its lines only if tiles start at multiples of 8 of them.
  HalfSlab(kernel::Writer& writer, const ir::Operand& operand, bool may_turn, kernel::Memory memory,
           int start)
      : w_(writer), element_(operand.element), memory_(memory), start_(start) {
    bool outer_is_adjacent = false;
    if (const auto load = largest_load({&element_}, operand.shape)) {
      const auto run = [&](int axis) { return run_length(load->arg(1), operand.shape, axis, kHalves); };
      is_turned_ = may_turn && run(kLineAxis) > run(kDepthAxis);
      const ir::Shape two_of_each(operand.shape.size(), 2);
      outer_is_adjacent = mean_stride(load->arg(1), two_of_each, outer_axis()) <= kHalves;
    }
    const int64_t outers = *operand.shape[outer_axis()].as_int();
    const int64_t inners = *operand.shape[inner_axis()].as_int() / kHalves;
    pitch_ = static_cast<int>(odd_pitch(inners));
    for (int64_t first = 0; first < outers * inners; first += w_.threads()) {
      const Expr wanted = w_.thread() + first;
      const Expr number = w_.let_below(min(wanted, outers * inners - 1), outers * inners);
      Vector& vector = vectors_.emplace_back();
      vector.exists = lt(wanted, outers * inners);
      vector.outer = w_.let_below(outer_is_adjacent ? number % outers : number / inners, outers);
      vector.inner = w_.let_below(outer_is_adjacent ? number / outers : number % inners, inners);
      for (kernel::Variable& word : vector.words) word = w_.variable(ir::number(DataType::u32, 0));
    }
  }

  /// Into registers.
  void fetch(ir::Index at, const Expr& round) const {
    at.resize(kDepthAxis + 1, round);
    for (const Vector& vector : vectors_) {
      std::vector<Expr> elements;
      at[outer_axis()] = vector.outer;
      for (int i = 0; i < kHalves; ++i) {
        at[inner_axis()] = vector.inner * kHalves + i;
        elements.push_back(substitute(element_, ir::Variable::axis, at));
      }
      const std::vector<Expr> words = load_packed(w_, DataType::f16, std::move(elements));
      for (size_t i = 0; i < words.size(); ++i) w_.set(vector.words.at(i), words[i]);
    }
  }

  /// From registers into shared memory.
  void publish() const {
    for (const Vector& vector : vectors_) {
      w_.when(vector.exists, [&] {
        std::vector<Expr> words;
        for (const kernel::Variable word : vector.words) words.push_back(w_.get(word));
        w_.store_words(piece(vector.outer, vector.inner), words);
      });
    }
  }

  void load(kernel::Tile tile, const Expr& line, const Expr& depth, bool lines_are_columns) const {
    const kernel::Piece first = is_turned_ ? piece(depth, line / kHalves) : piece(line, depth / kHalves);
    w_.load_tile(tile, first, pitch_, lines_are_columns != is_turned_);
  }

 private:
  struct Vector {
    Expr exists;
    Expr outer;
    Expr inner;
    std::array<kernel::Variable, 4> words;
  };

  int outer_axis() const { return is_turned_ ? kDepthAxis : kLineAxis; }
  int inner_axis() const { return is_turned_ ? kLineAxis : kDepthAxis; }
  kernel::Piece piece(const Expr& outer, const Expr& inner) const {
    return {memory_, outer * pitch_ + inner + start_, kVectorBytes};
  }

  kernel::Writer& w_;
  Expr element_;
  kernel::Memory memory_;
  int start_;
  int pitch_ = 0;
  bool is_turned_ = false;
  std::vector<Vector> vectors_;
};

/// Issues the loads of all the stores now, where store_together would wait for each condition's in turn.
void load_ahead(kernel::Writer& writer, std::vector<ir::Store>& stores) {
  std::vector<Expr> elements;
  for (const ir::Store& store : stores) {
    elements.push_back(
        replace_loads(store.element, [&](const Expr& load) { return guarded(store.when, load); }));
  }
  elements = load_together(writer, std::move(elements));
  for (size_t i = 0; i < stores.size(); ++i) stores[i].element = elements[i];
}

/// The tiles of sums that one subgroup holds.
class SubgroupSums {
 public:
  SubgroupSums(kernel::Writer& writer, const MatrixBlock& block, int subgroup_size)
      : w_(writer),
        block_(block),
        lanes_(subgroup_size),
        subgroup_(w_.let_below(w_.thread() / lanes_, block.subgroups())),
        first_row_tile_(subgroup_ / block.subgroups_across * block.row_tiles),
        first_column_(subgroup_ % block.subgroups_across * block.column_tiles * block.tile.columns),
        right_(w_.tile(kernel::Tile::Role::right)),
        sums_(block.row_tiles) {
    for (std::vector<kernel::Tile>& row : sums_) {
      lefts_.push_back(w_.tile(kernel::Tile::Role::left));
      for (int i = 0; i < block.column_tiles; ++i) row.push_back(w_.tile(kernel::Tile::Role::sum));
    }
  }

  void add_round(const BlockedProduct& product, const HalfSlab& left, const HalfSlab& right) const {
    const ir::Shape steps = {product.taps[0], product.taps[1], block_.depth / block_.tile.depth};
    const auto multiply = [&](const Expr& step) {
      const ir::Index at = unravel(step, steps);
      const Expr shift = at[0] * product.lines_between_taps[0] + at[1] * product.lines_between_taps[1];
      for (int i = 0; i < block_.row_tiles; ++i) {
        const Expr line = (first_row_tile_ + i) * product.lines_between_tiles + shift;
        left.load(lefts_[i], line, at[2] * block_.tile.depth, false);
      }
      for (int j = 0; j < block_.column_tiles; ++j) {
        right.load(right_, first_column_ + j * block_.tile.columns, step * block_.tile.depth, true);
        for (int i = 0; i < block_.row_tiles; ++i) w_.multiply(sums_[i][j], lefts_[i], right_);
      }
    };
    w_.loop(element_count(steps), multiply, true);
  }

  /// `at` is the block, and `first_column` is its first.
  void store(const std::vector<ir::Store>& stores, kernel::Memory memory, const ir::Index& at,
             const Expr& first_column, const Expr& piece, bool rows_are_adjacent) const {
    const int rows = block_.tile.rows;
    const int pitch = sums_pitch(block_);
    const int eights = block_.column_tiles * block_.tile.columns / kHalves;
    const Expr start = subgroup_ * rows * pitch;
    // As loops, the stores are written out only once.
    w_.loop(block_.row_tiles, [&](const Expr& row_tile) {
      for (int i = 0; i < block_.row_tiles; ++i) {
        w_.when(eq(row_tile, i), [&] {
          for (int j = 0; j < block_.column_tiles; ++j)
            w_.store_tile(sums_[i][j], {memory, start + j * block_.tile.columns / kFloats, kVectorBytes},
                          pitch);
        });
      }
      w_.subgroup_barrier();
      const int turns = static_cast<int>(ceil_div(rows * eights, lanes_));
      const int together = std::min(block_.stores_together, turns);
      w_.loop(ceil_div(turns, together), [&](const Expr& turn) {
        std::vector<ir::Store> all;
        for (int next = 0; next < together; ++next) {
          const Expr wanted = (turn * together + next) * lanes_ + w_.thread() % lanes_;
          const Expr item = min(wanted, rows * eights - 1);
          const Expr row = w_.let_below(rows_are_adjacent ? item % rows : item / eights, rows);
          const Expr eight = w_.let_below(rows_are_adjacent ? item / rows : item % eights, eights);
          const Expr row_in_block = w_.let_below((first_row_tile_ + row_tile) * rows + row, block_.rows());
          for (int i = 0; i < kHalves; i += kFloats) {
            const Expr column = eight * kHalves + i;
            const auto sums =
                w_.load(memory, DataType::f32, (start + row * pitch) * kFloats + column, kFloats);
            for (int j = 0; j < kFloats; ++j) {
              append_stores_at(
                  all, stores,
                  {at[0], at[1], at[2], row_in_block, first_column + first_column_ + column + j, piece},
                  {sums[j]}, lt(wanted, rows * eights));
            }
          }
        }
        if (together > 1) load_ahead(w_, all);
        store_together(w_, all);
      });
      w_.subgroup_barrier();
    });
  }

 private:
  kernel::Writer& w_;
  const MatrixBlock& block_;
  int lanes_;
  Expr subgroup_;
  Expr first_row_tile_;
  Expr first_column_;
  kernel::Tile right_;
  std::vector<kernel::Tile> lefts_;
  std::vector<std::vector<kernel::Tile>> sums_;
};

}  // namespace

int64_t matrix_step_bytes(const MatrixBlock& block, int64_t lines, int64_t taps) {
  const int64_t slabs = slab_vectors(lines, block.depth) + slab_vectors(block.columns(), taps * block.depth);
  return kVectorBytes * std::max<int64_t>(slabs, block.subgroups() * block.tile.rows * sums_pitch(block));
}

void add_matrix_step(plan::Builder& builder, BlockedProduct product, const MatrixBlock& block) {
  if (builder.graph().is_constant(product.right.element) && fixed_sizes(product.right.shape)) {
    const ir::ValueId packed =
        builder.materialize(product.right, plan::Arrangement::row_major(kDepthAxis + 1));
    product.right = builder.graph().operand(packed);
  }
  Step step(builder);
  product.left.element = step.flatten(product.left.element);
  product.right.element = step.flatten(product.right.element);
  const std::vector<ir::Store> stores = step.flatten(product.stores);

  // Workgroups that read the same rows run side by side.
  const ir::Shape& blocks = product.left.shape;
  const ir::Shape grid = {blocks[0], blocks[1], blocks[2], block.pieces, product.right.shape[1]};
  const int subgroup_size = step.target().subgroup_size;
  kernel::Writer w = step.begin("matrix_product", element_count(grid), block.subgroups() * subgroup_size);
  ir::Index group = unravel(w.group(), grid);
  for (size_t i = 0; i < grid.size(); ++i) group[i] = w.let_below(group[i], grid[i]);
  const ir::Index left_block(group.begin(), group.begin() + kRoundAxis);

  const int64_t lines = *blocks[kLineAxis].as_int();
  const int taps = product.taps[0] * product.taps[1];
  const kernel::Memory memory = w.shared(static_cast<int>(matrix_step_bytes(block, lines, taps)));
  const HalfSlab left(w, product.left, taps == 1, memory, 0);
  const HalfSlab right(w, product.right, true, memory, static_cast<int>(slab_vectors(lines, block.depth)));
  const Expr rounds = blocks[kRoundAxis] / block.pieces;
  const auto fetch = [&](const Expr& own_round) {
    const Expr round = w.let_below(group[3] * rounds + own_round, blocks[kRoundAxis]);
    left.fetch(left_block, round);
    right.fetch({group[0], group[4], 0}, round);
  };

  const SubgroupSums sums(w, block, subgroup_size);
  const auto publish = [&] {
    left.publish();
    right.publish();
  };
  pipeline_rounds(w, rounds, fetch, publish, [&] { sums.add_round(product, left, right); });
  const bool rows_are_adjacent = mean_stride(stores[0].index[0], ir::Shape(6, 2), 3) <= kHalves;
  sums.store(stores, memory, left_block, group[4] * block.columns(), group[3], rows_are_adjacent);
  step.finish(std::move(w));
}

}  // namespace nnpass::backends::shared
