// shared.tiled_product: Conv and MatMul for devices and types without matrix tiles: in float32 arithmetic, or
// as dot products of four bytes.
//
// A workgroup walks the depth in rounds. While it multiplies one slab of each operand out of shared memory,
// the next is on its way into registers.
#include <algorithm>
#include <bit>

#include "backends/shared/kernels.h"
#include "backends/shared/products.h"
#include "backends/shared/signed_bytes.h"
#include "backends/shared/step.h"
#include "backends/shared/tiling.h"
#include "backends/shared/word_slab.h"
#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernel/coalesce.h"
#include "optimize/levels.h"

namespace nnpass::backends::shared {
namespace {

using ir::Expr;

struct TiledShape {
  int rows;  ///< Of a workgroup.
  int columns;
  int depth;   ///< Of a round, in words.
  int pieces;  ///< Of the whole depth.
  int rows_per_thread;

  int columns_per_thread() const { return columns >= 32 ? 8 : 4; }
  int threads() const { return rows / rows_per_thread * (columns / columns_per_thread()); }
  /// Of a thread's row number `i` from its first. Neighbouring threads read neighbouring vectors.
  int row_offset(int i) const {
    return i / kSideBySide * (rows / rows_per_thread * kSideBySide) + i % kSideBySide;
  }
};

/// The operand over a larger shape, with zeros beyond its own.
ir::Operand padded_with_zeros(const ir::Operand& operand, const ir::Shape& shape) {
  return {operand.type, shape, guarded(inside(axes(shape), operand.shape), operand.at(axes(shape)))};
}

DataType sum_type_of(const ir::Node& product) {
  return optimize::is_byte(product.as<ir::MatMul>()->a.type) ? DataType::i32 : DataType::f32;
}

Expr multiply_and_add(kernel::Writer& w, const Expr& a, const Expr& b, const Expr& sum) {
  return sum.type() == DataType::f32 ? sum + a * b : w.add_dot_product(a, b, sum);
}

void multiply_slabs(kernel::Writer& w, const TiledShape& tile, const WordSlab& left, const WordSlab& right,
                    const Expr& row, const Expr& column, const std::vector<kernel::Variable>& sums) {
  const int columns = tile.columns_per_thread();
  const auto at_depth = [&](const Expr& depth) {
    const std::vector<Expr> a = left.read(depth, row, tile.rows_per_thread, tile.row_offset(kSideBySide));
    const std::vector<Expr> b = right.read(depth, column, columns, kSideBySide);
    for (size_t i = 0; i < sums.size(); ++i)
      w.set(sums[i], multiply_and_add(w, a[i / columns], b[i % columns], w.get(sums[i])));
  };
  w.loop(tile.depth, at_depth, true);
}

/// In `node.stores`, axis 3 is the piece of the depth.
void add_tiled_step(plan::Builder& builder, const ir::Node& node, const TiledShape& tile) {
  const ir::MatMul& product = *node.as<ir::MatMul>();
  const int in_word = elements_in_word(product.a.type);
  const Expr rounds = ceil_div(product.a.shape[2], tile.depth * in_word * tile.pieces);
  const ir::Shape grid = {node.domain[0], tile.pieces, ceil_div(node.domain[1], tile.rows),
                          ceil_div(node.domain[2], tile.columns)};
  const Expr depth = rounds * tile.depth * in_word * tile.pieces;
  ir::Operand a = padded_with_zeros(product.a, {grid[0], grid[2] * tile.rows, depth});
  ir::Operand b = padded_with_zeros(product.b, {grid[0], depth, grid[3] * tile.columns});
  if (builder.graph().is_constant(b.element) && fixed_sizes(b.shape)) {
    const ir::ValueId packed = builder.materialize(b, {.order = {0, 1, 2}, .block = in_word});
    b = builder.graph().operand(packed);
  }
  Step step(builder);
  a.element = step.flatten(a.element);
  b.element = step.flatten(b.element);
  const std::vector<ir::Store> stores = step.flatten(node.stores);

  kernel::Writer w = step.begin("tiled_product", element_count(grid), tile.threads());
  ir::Index group = unravel(w.group(), grid);
  for (size_t i = 0; i < grid.size(); ++i) group[i] = w.let_below(group[i], grid[i]);
  const WordSlab left(w, a, 2, tile.depth, tile.rows);
  const WordSlab right(w, b, 1, tile.depth, tile.columns);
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
  for (kernel::Variable& sum : sums) sum = w.variable(ir::number(sum_type_of(node), 0));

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

void add_tiled_steps(plan::Builder& builder, const ir::Node& product, const TiledShape& tile) {
  if (tile.pieces == 1) return add_tiled_step(builder, product, tile);
  const PartialSums partial(builder, product.domain, 2, tile.pieces, sum_type_of(product));
  add_tiled_step(builder, {product.core, product.domain, {partial.store(ir::axis(3, tile.pieces))}}, tile);
  partial.add_last_step(product.stores);
}

TiledShape tiled_shape_for(plan::Site& site, const ir::Node& product) {
  const std::vector<int64_t> sizes = largest_sizes(product.domain);
  const auto covering = [](int64_t size, int low, int high) {
    return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(size, low, high))));
  };
  const bool is_short = wants_short_kernels(site.target);
  const ir::Operand& left = product.as<ir::MatMul>()->a;
  const int64_t words = ceil_div(left.shape[2].bounds().max, elements_in_word(left.type));
  TiledShape tile = {.depth = static_cast<int>(covering(words, 4, is_short ? 4 : 16))};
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
  const int64_t rounds = ceil_div(words, tile.depth);
  const int64_t pieces = usual_depth_pieces(site.target, groups(tile.rows) / 2, rounds, 8);
  tile.pieces = static_cast<int>(site.knob("depth_pieces", pieces, {1, 2, 4, 8, 16}));
  return tile;
}

}  // namespace

plan::Answer offer_tiled_product(plan::Site& site) {
  const ir::Node& node = site.node();
  if (node.as<ir::Conv>() == nullptr && node.as<ir::MatMul>() == nullptr)
    return plan::Decline{"takes only Conv and MatMul"};
  const auto bytes = site.target.has_byte_dot_product ? optimize::as_byte_product(node) : std::nullopt;
  const ir::Node product = as_batched_product(bytes ? bytes->node : node);
  if (!bytes && product.as<ir::MatMul>()->a.element.type() != DataType::f32)
    return plan::Decline{
        "takes only floats of up to 32 bits, or bytes where the device has dot products of those"};
  if (auto decline = is_too_thin(product)) return *std::move(decline);
  if (auto decline = lacks_types_for(site)) return *std::move(decline);
  const TiledShape tile = tiled_shape_for(site, product);
  if (tile.threads() > site.target.max_workgroup_size)
    return plan::Decline{"needs more threads than a workgroup has"};

  const auto build = [product, bytes, tile](plan::Builder& builder) {
    if (!bytes) return add_tiled_steps(builder, product, tile);
    add_tiled_steps(builder, as_batched_product(on_signed_bytes(builder, *bytes), padding_of(*bytes)), tile);
  };
  return plan::Offer{.wishes = wishes_of_product(site), .build = build};
}

}  // namespace nnpass::backends::shared
