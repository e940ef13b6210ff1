#include "backends/shared/matrix_forms.h"

#include "backends/shared/products.h"
#include "backends/shared/slab.h"
#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::backends::shared {
namespace {

using ir::Expr;

Expr zero_outside(const ir::Operand& operand, const ir::Index& at) {
  return guarded(inside(at, operand.shape), operand.at(at));
}

Expr rounds_for(const Expr& depth, const MatrixBlock& block) {
  return ceil_div(depth, block.depth * block.pieces) * block.pieces;
}

/// Stores over the node's domain and a piece, moved to a BlockedProduct's axes, in which `point` is given.
std::vector<ir::Store> blocked_stores(const ir::Node& node, ir::Index point, const MatrixBlock& block) {
  const Expr is_wanted = inside(point, node.domain);
  point.push_back(ir::axis(5, block.pieces));
  return moved_stores(node.stores, point, is_wanted);
}

BlockedProduct gathered_product(const ir::Node& node, const MatrixBlock& block) {
  const ir::MatMul& product = *node.as<ir::MatMul>();
  const Expr rounds = rounds_for(product.a.shape[2], block);
  const Expr column_blocks = ceil_div(node.domain[2], block.columns());
  const ir::Shape left = {node.domain[0], 1,          ceil_div(node.domain[1], block.rows()), rounds,
                          block.rows(),   block.depth};
  const ir::Shape right = {node.domain[0], column_blocks, 1, rounds, block.columns(), block.depth};
  const ir::Index a = axes(left);
  const ir::Index b = axes(right);
  const ir::Index point = {a[0], a[2] * block.rows() + ir::axis(3, block.rows()),
                           ir::axis(4, column_blocks * block.columns())};
  return {
      .left = {product.a.type, left,
               zero_outside(product.a, {a[0], a[2] * block.rows() + a[4], a[3] * block.depth + a[5]})},
      .right = {product.b.type, right,
                zero_outside(product.b, {b[0], b[3] * block.depth + b[5], b[1] * block.columns() + b[4]})},
      .lines_between_tiles = block.tile.rows,
      .stores = blocked_stores(node, point, block)};
}

/// How the pixels of a picture become lines and rows. Outside the overlapped form, each is one.
struct Packing {
  Packing(const ir::Conv& conv, Form form)
      : in_line(form == Form::overlapped && conv.weights.shape[1].bounds().max <= kHalves / 2 ? 2 : 1),
        in_row(in_line / conv.strides[1]) {}

  /// The results of a row's pixels take turns in its columns, a vector of channels each.
  int64_t columns(const ir::Conv& conv) const {
    const int64_t channels = *conv.weights.shape[0].as_int();
    return in_row == 1 ? channels : in_row * round_up(channels, kHalves);
  }
  Expr channel_of(const Expr& column) const {
    return column / (kHalves * in_row) * kHalves + column % kHalves;
  }
  Expr pixel_of(const Expr& column) const { return column / kHalves % in_row; }

  int64_t in_line;  ///< Of the input.
  int64_t in_row;   ///< Of the result.
};

/// The lines that the windows of a block cover. The block itself is one tile wide.
struct Halo {
  Halo(const ir::Conv& conv, Form form, const MatrixBlock& block)
      : taps_down(*conv.weights.shape[2].as_int()),
        taps_across(*conv.weights.shape[3].as_int()),
        between_taps(conv.dilations[1]),
        height((block.tiles_down() - 1) * conv.strides[0] + (taps_down - 1) * conv.dilations[0] + 1),
        width(block.tile.rows + (taps_across - 1) * between_taps) {
    if (form != Form::overlapped) return;
    const Packing packing(conv, form);
    const int64_t pixels = (packing.in_row - 1) * conv.strides[1] + (taps_across - 1) * between_taps + 1;
    between_taps = block.depth / kHalves;
    taps_across = ceil_div(pixels, packing.in_line * between_taps);
    width = block.tile.rows + taps_across * between_taps - 1;
  }

  int64_t taps_down;
  int64_t taps_across;
  int64_t between_taps;  ///< Across, in lines.
  int64_t height;
  int64_t width;
};

BlockedProduct direct_product(const ir::Node& node, Form form, const MatrixBlock& block,
                              const Expr& padding) {
  const ir::Conv& conv = *node.as<ir::Conv>();
  const Packing packing(conv, form);
  const Halo halo(conv, form, block);
  const bool overlaps = form == Form::overlapped;
  const int height = block.tiles_down();
  const int width = block.tile.rows;
  const Expr rounds = overlaps ? Expr(1) : rounds_for(conv.weights.shape[1], block);
  const Expr column_blocks = ceil_div(packing.columns(conv), block.columns());
  const int window = block.pools ? 2 : 1;
  const ir::Shape left = {node.domain[0],
                          ceil_div(node.domain[2] * window, height),
                          ceil_div(node.domain[3] * window, width * packing.in_row),
                          rounds,
                          halo.height * halo.width,
                          overlaps ? kHalves : block.depth};
  const ir::Shape right = {1,      column_blocks,   1,
                           rounds, block.columns(), halo.taps_down * halo.taps_across * block.depth};
  const int64_t in_pixel = overlaps ? kHalves / packing.in_line : block.depth;

  const ir::Index a = axes(left);
  const ir::Index pixel = {
      a[0], a[3] * block.depth + a[5] % in_pixel,
      a[1] * height * conv.strides[0] + a[4] / halo.width - conv.pads_before[0],
      (a[2] * width + a[4] % halo.width) * packing.in_line + a[5] / in_pixel - conv.pads_before[1]};

  const ir::Index b = axes(right);
  const Expr column = b[1] * block.columns() + b[4];
  const ir::Index tap = unravel(b[5], {halo.taps_down, halo.taps_across * block.depth / in_pixel, in_pixel});
  const Expr across = tap[1] - packing.pixel_of(column) * conv.strides[1];
  const int64_t spacing = overlaps ? conv.dilations[1] : 1;
  const ir::Index weight = {packing.channel_of(column), b[3] * block.depth + tap[2], tap[0],
                            across / spacing};

  const Expr row = ir::axis(3, block.rows());
  const Expr any_column = ir::axis(4, column_blocks * block.columns());
  const ir::Index point = {
      a[0], packing.channel_of(any_column), (a[1] * height + row / width) / window,
      (a[2] * width + row % width) / window * packing.in_row + packing.pixel_of(any_column)};
  const ir::Operand input = conv.input();
  return {{input.type, left, guarded(inside(pixel, input.shape), input.at(pixel), padding)},
          {conv.weights.type, right, guarded(eq(across % spacing, 0), zero_outside(conv.weights, weight))},
          static_cast<int>(conv.strides[0] * halo.width),
          {static_cast<int>(halo.taps_down), static_cast<int>(halo.taps_across)},
          {static_cast<int>(conv.dilations[0] * halo.width), static_cast<int>(halo.between_taps)},
          blocked_stores(node, point, block),
          static_cast<int>(halo.width)};
}

}  // namespace

Form direct_form_for(const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  if (conv == nullptr || conv->groups != 1 || conv->strides.size() != 2) return Form::gathered;
  if ((conv->weights.shape[2] * conv->weights.shape[3]).is(1)) return Form::gathered;
  if (conv->weights.type == DataType::f16 && conv->weights.shape[1].bounds().max <= kHalves &&
      Packing(*conv, Form::overlapped).in_row > 0)
    return Form::overlapped;
  return conv->strides == std::vector<int64_t>{1, 1} ? Form::direct : Form::gathered;
}

ProductSizes product_sizes(const ir::Node& node, Form form) {
  const std::vector<int64_t> sizes = largest_sizes(node.domain);
  if (form == Form::gathered)
    return {sizes[0], sizes[1], 1, sizes[2], node.as<ir::MatMul>()->a.shape[2].bounds().max};
  const ir::Conv& conv = *node.as<ir::Conv>();
  const Packing packing(conv, form);
  return {sizes[0], sizes[2], ceil_div(sizes[3], packing.in_row), packing.columns(conv),
          conv.weights.shape[1].bounds().max};
}

SlabSizes slab_sizes(const ir::Node& node, Form form, const MatrixBlock& block) {
  if (form == Form::gathered) return {block.rows(), block.depth, 1};
  const Halo halo(*node.as<ir::Conv>(), form, block);
  return {saturating_mul(halo.height, halo.width), form == Form::overlapped ? kHalves : block.depth,
          halo.taps_down * halo.taps_across};
}

BlockedProduct blocked_product(const ir::Node& node, Form form, const MatrixBlock& block,
                               const Expr& padding) {
  return form == Form::gathered ? gathered_product(node, block) : direct_product(node, form, block, padding);
}

}  // namespace nnpass::backends::shared
