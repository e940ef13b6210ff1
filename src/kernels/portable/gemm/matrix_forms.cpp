#include "kernels/portable/gemm/matrix_forms.h"

#include "base/integers.h"
#include "ir/rewrite.h"
#include "ir/shape.h"
#include "kernels/portable/gemm/gemm.h"
#include "kernels/portable/gemm/shared_tile.h"

namespace nnpass::portable {
namespace {

using ir::Expr;

Expr zero_outside(const ir::Operand& operand, const ir::Index& at) {
  return guarded(inside(at, operand.shape), operand.at(at));
}

Expr k_tiles_for(const Expr& k_size, const MatrixBlock& block) {
  return ceil_div(k_size, block.tile_k * block.k_splits) * block.k_splits;
}

/// Rewrites the node's stores over a BlockedGemm's axes. `point` is the node's index in terms of those axes.
std::vector<ir::Store> blocked_stores(const ir::Node& node, ir::Index point, const MatrixBlock& block) {
  const Expr is_wanted = inside(point, node.domain);
  point.push_back(ir::axis(5, block.k_splits));
  return match::moved_stores(node.stores, point, is_wanted);
}

BlockedGemm blocked_implicit_gemm(const ir::Node& node, const MatrixBlock& block) {
  const ir::MatMul& product = *node.as<ir::MatMul>();
  const Expr k_tiles = k_tiles_for(product.a.shape[2], block);
  const Expr column_blocks = ceil_div(node.domain[2], block.columns());
  const ir::Shape left = {node.domain[0], 1,           ceil_div(node.domain[1], block.rows()), k_tiles,
                          block.rows(),   block.tile_k};
  const ir::Shape right = {node.domain[0], column_blocks, 1, k_tiles, block.columns(), block.tile_k};
  const ir::Index a = axes(left);
  const ir::Index b = axes(right);
  const ir::Index point = {a[0], a[2] * block.rows() + ir::axis(3, block.rows()),
                           ir::axis(4, column_blocks * block.columns())};
  return {
      .left = {product.a.type, left,
               zero_outside(product.a, {a[0], a[2] * block.rows() + a[4], a[3] * block.tile_k + a[5]})},
      .right = {product.b.type, right,
                zero_outside(product.b, {b[0], b[3] * block.tile_k + b[5], b[1] * block.columns() + b[4]})},
      .lines_between_tiles = block.tile.rows,
      .stores = blocked_stores(node, point, block)};
}

/// The input pixels that a block reads, halo included. The block is one matrix tile wide.
struct Halo {
  Halo(const ir::Conv& conv, const MatrixBlock& block)
      : taps_down(*conv.weights.shape[2].as_int()),
        taps_across(*conv.weights.shape[3].as_int()),
        height((block.tiles_down() - 1) * conv.strides[0] + (taps_down - 1) * conv.dilations[0] + 1),
        width(block.tile.rows + (taps_across - 1) * conv.dilations[1]) {}

  int64_t taps_down;
  int64_t taps_across;
  int64_t height;
  int64_t width;
};

BlockedGemm blocked_direct_conv(const ir::Node& node, Form form, const MatrixBlock& block,
                                const Expr& padding) {
  const ir::Conv& conv = *node.as<ir::Conv>();
  const Halo halo(conv, block);
  const int height = block.tiles_down();
  const int width = block.tile.rows;
  const Expr k_tiles = k_tiles_for(conv.weights.shape[1], block);
  const Expr column_blocks = ceil_div(conv.weights.shape[0], block.columns());
  const int window = block.pools ? 2 : 1;
  const ir::Shape left = {node.domain[0],
                          ceil_div(node.domain[2] * window, height),
                          ceil_div(node.domain[3] * window, width),
                          k_tiles,
                          halo.height * halo.width,
                          block.tile_k};
  const ir::Shape right = {1,       column_blocks,   1,
                           k_tiles, block.columns(), halo.taps_down * halo.taps_across * block.tile_k};

  const ir::Index a = axes(left);
  const ir::Index pixel = {a[0], a[3] * block.tile_k + a[5],
                           a[1] * height * conv.strides[0] + a[4] / halo.width - conv.pads_before[0],
                           a[2] * width + a[4] % halo.width - conv.pads_before[1]};

  const ir::Index b = axes(right);
  const ir::Index tap = unravel(b[5], {halo.taps_down, halo.taps_across, block.tile_k});
  const ir::Index weight = {b[1] * block.columns() + b[4], b[3] * block.tile_k + tap[2], tap[0], tap[1]};

  const Expr row = ir::axis(3, block.rows());
  const ir::Index point = {a[0], ir::axis(4, column_blocks * block.columns()),
                           (a[1] * height + row / width) / window, (a[2] * width + row % width) / window};
  const ir::Operand input = conv.input();
  return {{input.type, left, guarded(inside(pixel, input.shape), input.at(pixel), padding)},
          {conv.weights.type, right, zero_outside(conv.weights, weight)},
          static_cast<int>(conv.strides[0] * halo.width),
          {static_cast<int>(halo.taps_down), static_cast<int>(halo.taps_across)},
          {static_cast<int>(conv.dilations[0] * halo.width), static_cast<int>(conv.dilations[1])},
          blocked_stores(node, point, block),
          // When unfolded, a thread fetches whole lines, so each element's tap and channel are constants.
          form == Form::unfolded ? 0 : static_cast<int>(halo.width)};
}

/// The same convolution with a filter one tap wide, and a channel for each former (horizontal tap, channel).
ir::Node with_taps_across_as_channels(ir::Node node) {
  auto& conv = std::get<ir::Conv>(node.core);
  const ir::Operand input = conv.input();
  const Expr channels = conv.weights.shape[1];
  const Expr k_size = channels * conv.weights.shape[3];

  const ir::Shape pixels = {input.shape[0], k_size, input.shape[2], node.domain[3]};
  const ir::Index at = axes(pixels);
  const Expr x = at[3] * conv.strides[1] + at[1] / channels * conv.dilations[1] - conv.pads_before[1];
  conv.sources = {{input.type, pixels,
                   guarded(inside(x, input.shape[3]), input.at({at[0], at[1] % channels, at[2], x}))}};

  const ir::Shape filters = {conv.weights.shape[0], k_size, conv.weights.shape[2], 1};
  const ir::Index tap = axes(filters);
  conv.weights = {conv.weights.type, filters,
                  conv.weights.at({tap[0], tap[1] % channels, tap[2], tap[1] / channels})};
  conv.strides[1] = conv.dilations[1] = 1;
  conv.pads_before[1] = 0;
  return node;
}

}  // namespace

Form direct_form_for(const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  if (conv == nullptr || conv->groups != 1 || conv->strides.size() != 2) return Form::implicit_gemm;
  if ((conv->weights.shape[2] * conv->weights.shape[3]).is(1)) return Form::implicit_gemm;
  if (is_float(conv->weights.type) && conv->weights.shape[1].bounds().max <= kFloat16VectorWidth)
    return Form::unfolded;
  return conv->strides == std::vector<int64_t>{1, 1} ? Form::direct : Form::implicit_gemm;
}

ir::Node in_form(const ir::Node& node, Form form, const Expr& padding) {
  if (form == Form::implicit_gemm) return match::as_batched_gemm(node, padding);
  return form == Form::unfolded ? with_taps_across_as_channels(node) : node;
}

GemmSizes gemm_sizes(const ir::Node& node, Form form) {
  const std::vector<int64_t> sizes = largest_sizes(node.domain);
  if (form == Form::implicit_gemm)
    return {sizes[0], sizes[1], 1, sizes[2], node.as<ir::MatMul>()->a.shape[2].bounds().max};
  return {sizes[0], sizes[2], sizes[3], sizes[1], node.as<ir::Conv>()->weights.shape[1].bounds().max};
}

SharedTileSizes shared_tile_sizes(const ir::Node& node, Form form, const MatrixBlock& block) {
  if (form == Form::implicit_gemm) return {block.rows(), block.tile_k, 1};
  const Halo halo(*node.as<ir::Conv>(), block);
  return {saturating_mul(halo.height, halo.width), block.tile_k, halo.taps_down * halo.taps_across};
}

BlockedGemm blocked_gemm(const ir::Node& node, Form form, const MatrixBlock& block, const Expr& padding) {
  return form == Form::implicit_gemm ? blocked_implicit_gemm(node, block)
                                     : blocked_direct_conv(node, form, block, padding);
}

}  // namespace nnpass::portable
