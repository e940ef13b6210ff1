// shared.tiled_product: Conv and MatMul in float32 arithmetic, for devices and types without matrix tiles.
//
// A workgroup walks the depth in rounds. While it multiplies one slab of each operand out of shared memory,
// the next is on its way into registers.
#include <algorithm>
#include <bit>

#include "backends/shared/kernels.h"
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

/// Rows and columns are read from shared memory in vectors of this many.
constexpr int kSideBySide = 4;

struct TiledShape {
  int rows;  ///< Of a workgroup.
  int columns;
  int depth;   ///< Of a round.
  int pieces;  ///< Of the whole depth.
  int rows_per_thread;

  int columns_per_thread() const { return columns >= 32 ? 8 : 4; }
  int threads() const { return rows / rows_per_thread * (columns / columns_per_thread()); }
  /// Of a thread's row number `i` from its first. Neighbouring threads read neighbouring vectors.
  int row_offset(int i) const {
    return i / kSideBySide * (rows / rows_per_thread * kSideBySide) + i % kSideBySide;
  }
};

/// `width` rows or columns of an operand, for one round. In shared memory it is [depth][width].
class Slab {
 public:
  /// `element` is flattened, and zero outside `shape`, of which `depth_axis` is 1 or 2.
  Slab(kernel::Writer& writer, Expr element, const ir::Shape& shape, int depth_axis, int depth, int width)
      : w_(writer),
        element_(std::move(element)),
        depth_axis_(depth_axis),
        depth_(depth),
        width_(width),
        memory_(writer.shared(depth_ * width * 4)) {
    const int share = std::max(depth_ * width / w_.threads(), 1);
    length_ = std::min(share, 4);
    if (const auto load = largest_load({&element_}, shape)) {
      const int widest = 16 / byte_size(w_.buffer(load->id()).type);
      const int run = run_length(load->arg(1), shape, depth_axis, std::min({widest, share, depth}));
      along_depth_ = run > 1;
      if (along_depth_) length_ = run;
      const bool is_whole =
          along_depth_ || run_length(load->arg(1), shape, 3 - depth_axis, length_) == length_;
      // Unpacking at once would wait for each load.
      if (length_ > 1 && is_whole && element_.op() == ir::Op::load &&
          w_.buffer(load->id()).type == DataType::f16)
        held_type_ = DataType::f16;
    }
    vectors_.resize(share / length_);
    for (std::vector<kernel::Variable>& words : vectors_) {
      words.resize(length_ * byte_size(held_type_) / 4);
      for (kernel::Variable& word : words) word = w_.variable(ir::number(DataType::u32, 0));
    }
  }

  /// Into registers.
  void fetch(const Expr& batch, const Expr& first, const Expr& first_depth) const {
    for (int number = 0; number < std::ssize(vectors_); ++number) {
      std::vector<Expr> elements;
      for (int i = 0; i < length_; ++i) {
        const auto [depth, across] = place(number * length_ + i);
        ir::Index index = {batch, first + across, first + across};
        index[depth_axis_] = first_depth + depth;
        elements.push_back(substitute(element_, ir::Variable::axis, index));
      }
      const std::vector<Expr> words = load_packed(w_, held_type_, std::move(elements));
      for (size_t i = 0; i < words.size(); ++i) w_.set(vectors_[number][i], words[i]);
    }
  }

  /// From registers into shared memory.
  void publish() const {
    const int count = along_depth_ ? 1 : length_;
    w_.when(lt(w_.thread(), depth_ * width_), [&] {
      for (int number = 0; number < std::ssize(vectors_); ++number) {
        std::vector<Expr> words;
        for (const kernel::Variable word : vectors_[number]) words.push_back(w_.get(word));
        const std::vector<Expr> values = w_.unpack(held_type_, words, length_);
        for (int i = 0; i < length_; i += count) {
          const auto [depth, across] = place(number * length_ + i);
          w_.store(memory_, DataType::f32, depth * width_ + across, std::span(values).subspan(i, count));
        }
      }
    });
  }

  int depth() const { return depth_; }

  std::vector<Expr> read(const Expr& depth, const Expr& first, int count, int between_vectors) const {
    std::vector<Expr> values;
    for (int i = 0; i < count; i += kSideBySide) {
      const Expr offset = depth * width_ + first + i / kSideBySide * between_vectors;
      const auto four = w_.load(memory_, DataType::f32, offset, kSideBySide);
      values.insert(values.end(), four.begin(), four.end());
    }
    return values;
  }

 private:
  /// Where in the slab a thread's element number `i` is.
  std::pair<Expr, Expr> place(int i) const {
    const Expr vector = (w_.thread() + i / length_ * w_.threads()) % (depth_ * width_ / length_);
    if (along_depth_) return {vector / width_ * length_ + i % length_, vector % width_};
    return {vector / (width_ / length_), vector % (width_ / length_) * length_ + i % length_};
  }

  kernel::Writer& w_;
  Expr element_;
  int depth_axis_;
  int depth_;
  int width_;
  kernel::Memory memory_;
  bool along_depth_ = false;
  int length_;  ///< Of the vectors that a thread fetches.
  DataType held_type_ = DataType::f32;
  std::vector<std::vector<kernel::Variable>> vectors_;
};

/// The operand over a larger shape, with zeros beyond its own.
ir::Operand padded_with_zeros(const ir::Operand& operand, const ir::Shape& shape) {
  return {operand.type, shape, guarded(inside(axes(shape), operand.shape), operand.at(axes(shape)))};
}

void multiply_slabs(kernel::Writer& w, const TiledShape& tile, const Slab& left, const Slab& right,
                    const Expr& row, const Expr& column, const std::vector<kernel::Variable>& sums) {
  const int columns = tile.columns_per_thread();
  const auto at_depth = [&](const Expr& depth) {
    const std::vector<Expr> a = left.read(depth, row, tile.rows_per_thread, tile.row_offset(kSideBySide));
    const std::vector<Expr> b = right.read(depth, column, columns, kSideBySide);
    for (size_t i = 0; i < sums.size(); ++i) w.set(sums[i], w.get(sums[i]) + a[i / columns] * b[i % columns]);
  };
  w.loop(left.depth(), at_depth, true);
}

/// In `node.stores`, axis 3 is the piece of the depth.
void add_tiled_step(plan::Builder& builder, const ir::Node& node, const TiledShape& tile) {
  const ir::MatMul& product = *node.as<ir::MatMul>();
  const Expr rounds = ceil_div(product.a.shape[2], tile.depth * tile.pieces);
  const ir::Shape grid = {node.domain[0], tile.pieces, ceil_div(node.domain[1], tile.rows),
                          ceil_div(node.domain[2], tile.columns)};
  const Expr depth = rounds * tile.depth * tile.pieces;
  const ir::Operand a = padded_with_zeros(product.a, {grid[0], grid[2] * tile.rows, depth});
  ir::Operand b = padded_with_zeros(product.b, {grid[0], depth, grid[3] * tile.columns});
  if (builder.graph().is_constant(b.element) && fixed_sizes(b.shape)) {
    const ir::ValueId packed = builder.materialize(b, plan::Arrangement::row_major(3));
    b = builder.graph().operand(packed);
  }
  Step step(builder);
  const Expr left_element = step.flatten(a.element);
  const Expr right_element = step.flatten(b.element);
  const std::vector<ir::Store> stores = step.flatten(node.stores);

  kernel::Writer w = step.begin("tiled_product", element_count(grid), tile.threads());
  ir::Index group = unravel(w.group(), grid);
  for (size_t i = 0; i < grid.size(); ++i) group[i] = w.let_below(group[i], grid[i]);
  const Slab left(w, left_element, a.shape, 2, tile.depth, tile.rows);
  const Slab right(w, right_element, b.shape, 1, tile.depth, tile.columns);
  const auto fetch = [&](const Expr& round) {
    const Expr first_depth = w.let_below(group[1] * rounds + round, rounds * tile.pieces) * tile.depth;
    left.fetch(group[0], group[2] * tile.rows, first_depth);
    right.fetch(group[0], group[3] * tile.columns, first_depth);
  };

  // Neighbouring threads take neighbouring outputs.
  const int columns = tile.columns_per_thread();
  const bool rows_first = mean_stride(stores[0].index[0], node.domain, 1) < 16;
  const int across = rows_first ? tile.rows / tile.rows_per_thread : tile.columns / columns;
  const Expr row = (rows_first ? w.thread() % across : w.thread() / across) * kSideBySide;
  const Expr column = (rows_first ? w.thread() / across : w.thread() % across) * columns;
  std::vector<kernel::Variable> sums(static_cast<size_t>(tile.rows_per_thread) * columns);
  for (kernel::Variable& sum : sums) sum = w.variable(ir::number(DataType::f32, 0));

  const auto publish = [&] {
    left.publish();
    right.publish();
  };
  pipeline_rounds(w, rounds, fetch, publish,
                  [&] { multiply_slabs(w, tile, left, right, row, column, sums); });

  std::vector<ir::Store> all;
  for (int i = 0; i < std::ssize(sums); ++i) {
    const ir::Index point = {group[0], group[2] * tile.rows + row + tile.row_offset(i / columns),
                             group[3] * tile.columns + column + i % columns};
    append_stores_at(all, stores, {point[0], point[1], point[2], group[1]}, {w.get(sums[i])},
                     inside(point, node.domain));
  }
  store_together(w, all);
  step.finish(std::move(w));
}

TiledShape tiled_shape_for(plan::Site& site, const ir::Node& product) {
  const std::vector<int64_t> sizes = largest_sizes(product.domain);
  const auto covering = [](int64_t size, int low, int high) {
    return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(size, low, high))));
  };
  const bool is_short = wants_short_kernels(site.target);
  TiledShape tile = {.depth = is_short ? 4 : 16};
  const bool wastes_columns = round_up(sizes[2], 64) > round_up(sizes[2], 32);
  tile.columns = static_cast<int>(site.knob("columns",
                                            covering(sizes[2], 4,
                                                     is_short         ? 16
                                                     : wastes_columns ? 32
                                                                      : 64),
                                            {4, 8, 16, 32, 64}));
  const auto groups = [&](int64_t rows) {
    return saturating_mul(saturating_mul(sizes[0], ceil_div(sizes[1], rows)),
                          ceil_div(sizes[2], tile.columns));
  };
  const bool fills_device =
      groups(128) >= 2 * int64_t{site.target.processors} && usual_threads(site.target) >= 256;
  tile.rows =
      static_cast<int>(site.knob("rows", covering(sizes[1], 32, fills_device ? 128 : 64), {32, 64, 128}));
  const bool is_large = tile.rows == 128 && tile.columns >= 32 && !is_short;
  tile.rows_per_thread = static_cast<int>(site.knob("rows_per_thread", is_large ? 8 : 4, {4, 8}));
  const int64_t rounds = ceil_div(product.as<ir::MatMul>()->a.shape[2].bounds().max, tile.depth);
  const int64_t pieces = usual_depth_pieces(site.target, groups(tile.rows) / 2, rounds, 8);
  tile.pieces = static_cast<int>(site.knob("depth_pieces", pieces, {1, 2, 4, 8, 16}));
  return tile;
}

}  // namespace

plan::Answer offer_tiled_product(plan::Site& site) {
  const ir::Node& node = site.node();
  if (node.as<ir::Conv>() == nullptr && node.as<ir::MatMul>() == nullptr)
    return plan::Decline{"takes only Conv and MatMul"};
  ir::Node product = as_batched_product(node);
  if (product.as<ir::MatMul>()->a.element.type() != DataType::f32)
    return plan::Decline{"takes only floats of up to 32 bits"};
  if (auto decline = is_too_thin(product)) return *std::move(decline);
  if (auto decline = lacks_types_for(site)) return *std::move(decline);
  const TiledShape tile = tiled_shape_for(site, product);
  if (tile.threads() > site.target.max_workgroup_size)
    return plan::Decline{"needs more threads than a workgroup has"};

  const auto build = [product = std::move(product), tile](plan::Builder& builder) {
    if (tile.pieces == 1) return add_tiled_step(builder, product, tile);
    const PartialSums partial(builder, product.domain, 2, tile.pieces);
    add_tiled_step(builder, {product.core, product.domain, {partial.store(ir::axis(3, tile.pieces))}}, tile);
    partial.add_last_step(product.stores);
  };
  return plan::Offer{.wishes = wishes_of_product(site), .build = build};
}

}  // namespace nnpass::backends::shared
