// shared.matrix_product: Conv and MatMul of float16 on the device's matrix tiles, with sums in float32.
//
// A picture's convolution with a stride of 1 is direct: a workgroup loads the pixels under its windows once,
// and each tap multiplies them at another offset. With few channels, and then with any stride, the taps
// across are folded into the depth, which would otherwise be mostly padding. Anything else gathers its rows
// as a plain product.
#include <algorithm>

#include "backends/shared/kernels.h"
#include "backends/shared/matrix_step.h"
#include "backends/shared/products.h"
#include "backends/shared/sources.h"
#include "backends/shared/step.h"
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

/// For what `as_batched_product` gave.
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
      .left = {DataType::f16, left,
               zero_outside(product.a, {a[0], a[2] * block.rows() + a[4], a[3] * block.depth + a[5]})},
      .right = {DataType::f16, right,
                zero_outside(product.b, {b[0], b[3] * block.depth + b[5], b[1] * block.columns() + b[4]})},
      .lines_between_tiles = block.tile.rows,
      .stores = blocked_stores(node, point, block)};
}

enum class Form : uint8_t { gathered, direct, folded };

/// The pixels that the windows of a block cover. The block itself is one tile wide.
struct Halo {
  Halo(const ir::Conv& conv, const MatrixBlock& block, Form form)
      : taps_down(*conv.weights.shape[2].as_int()),
        taps_across(form == Form::folded ? 1 : *conv.weights.shape[3].as_int()),
        depth(conv.weights.shape[1] * conv.weights.shape[3] / taps_across),
        height((block.tiles_down() - 1) * conv.strides[0] + (taps_down - 1) * conv.dilations[0] + 1),
        width(block.tile.rows + (taps_across - 1) * conv.dilations[1]) {}

  int64_t taps_down;
  int64_t taps_across;
  Expr depth;  ///< Of one tap.
  int64_t height;
  int64_t width;
};

BlockedProduct direct_product(const ir::Node& node, const MatrixBlock& block, Form form) {
  const ir::Conv& conv = *node.as<ir::Conv>();
  const Halo halo(conv, block, form);
  const int height = block.tiles_down();
  const int width = block.tile.rows;
  const Expr rounds = rounds_for(halo.depth, block);
  const Expr column_blocks = ceil_div(node.domain[1], block.columns());
  const ir::Shape left = {node.domain[0], ceil_div(node.domain[2], height), ceil_div(node.domain[3], width),
                          rounds,         halo.height * halo.width,         block.depth};
  const ir::Shape right = {1,      column_blocks,   1,
                           rounds, block.columns(), halo.taps_down * halo.taps_across * block.depth};
  const Expr& channels = conv.weights.shape[1];
  const auto channel_at = [&](const Expr& depth) { return form == Form::folded ? depth % channels : depth; };
  const auto folded_tap_at = [&](const Expr& depth) {
    return form == Form::folded ? depth / channels : Expr(0);
  };

  const ir::Index a = axes(left);
  const Expr left_depth = a[3] * block.depth + a[5];
  const ir::Index pixel = {a[0], channel_at(left_depth),
                           a[1] * height * conv.strides[0] + a[4] / halo.width - conv.pads_before[0],
                           (a[2] * width + a[4] % halo.width) * conv.strides[1] +
                               folded_tap_at(left_depth) * conv.dilations[1] - conv.pads_before[1]};
  const Expr input = zero_outside(conv.input(), pixel);

  const ir::Index b = axes(right);
  const ir::Index tap = unravel(b[5], {halo.taps_down, halo.taps_across, block.depth});
  const Expr right_depth = b[3] * block.depth + tap[2];
  const ir::Index weight = {b[1] * block.columns() + b[4], channel_at(right_depth), tap[0],
                            tap[1] + folded_tap_at(right_depth)};

  const Expr row = ir::axis(3, block.rows());
  const ir::Index point = {a[0], ir::axis(4, column_blocks * block.columns()), a[1] * height + row / width,
                           a[2] * width + row % width};
  return {{DataType::f16, left, form == Form::folded ? guarded(lt(left_depth, halo.depth), input) : input},
          {DataType::f16, right, zero_outside(conv.weights, weight)},
          static_cast<int>(conv.strides[0] * halo.width),
          {static_cast<int>(halo.taps_down), static_cast<int>(halo.taps_across)},
          {static_cast<int>(conv.dilations[0] * halo.width), static_cast<int>(conv.dilations[1])},
          blocked_stores(node, point, block)};
}

/// The form other than the gathered one that suits the node, if any does.
Form direct_form_for(const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  if (conv == nullptr || conv->groups != 1 || conv->strides.size() != 2) return Form::gathered;
  if (conv->weights.shape[1].bounds().max < 8)
    return conv->weights.shape[2].is(1) ? Form::gathered : Form::folded;
  const bool has_taps = !(conv->weights.shape[2] * conv->weights.shape[3]).is(1);
  return has_taps && conv->strides == std::vector<int64_t>{1, 1} ? Form::direct : Form::gathered;
}

/// One narrow source would have all of a convolution's sources read an element at a time.
bool has_wide_source_among_others(const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  if (conv == nullptr || conv->groups != 1 || conv->sources.size() < 2) return false;
  const auto channels = [](const ir::Operand& source) { return source.shape[1].as_int().value_or(0); };
  return std::ranges::all_of(conv->sources, channels) &&
         channels(std::ranges::max(conv->sources, {}, channels)) >= 32;
}

/// One way to compute a node, and the block that suits it.
class MatrixPlan {
 public:
  MatrixPlan(const Target& target, const ir::Node& node, Form form)
      : target_(&target),
        original_(node),
        form_(form),
        node_(is_direct() ? node : as_batched_product(node)),
        sizes_(largest_sizes(node_.domain)) {
    choose_small_block();
    if (!wants_short_kernels(target)) prefer_tall_tiles();
  }

  MatrixBlock block;

  bool is_direct() const { return form_ != Form::gathered; }
  int column_axis() const { return is_direct() ? 1 : 2; }
  int64_t depth() const {
    return (is_direct() ? Halo(*node_.as<ir::Conv>(), block, form_).depth
                        : node_.as<ir::MatMul>()->a.shape[2])
        .bounds()
        .max;
  }
  int64_t groups() const {
    return saturating_mul(row_blocks(), ceil_div(sizes_[column_axis()], block.columns()));
  }

  /// Of the rows that are computed.
  double useful_share() const {
    const int64_t rows = element_count(node_.domain).bounds().max / sizes_[column_axis()];
    return static_cast<double>(rows) / static_cast<double>(row_blocks()) / block.rows();
  }

  bool fits() const {
    if (block.subgroups() * target_->subgroup_size > target_->max_workgroup_size) return false;
    if (!is_direct()) return matrix_step_bytes(block, block.rows(), 1) <= target_->max_shared_bytes;
    const Halo halo(*node_.as<ir::Conv>(), block, form_);
    const int64_t lines = saturating_mul(halo.height, halo.width);
    return lines < target_->max_shared_bytes &&
           matrix_step_bytes(block, lines, halo.taps_down * halo.taps_across) <= target_->max_shared_bytes;
  }

  void build(plan::Builder& builder) const {
    ir::Node node = original_;
    if (has_wide_source_among_others(node)) read_in_vectors(builder, std::get<ir::Conv>(node.core), 8);
    if (!is_direct()) node = as_batched_product(node);
    const auto add_step = [&](const ir::Node& part) {
      add_matrix_step(
          builder, is_direct() ? direct_product(part, block, form_) : gathered_product(part, block), block);
    };
    if (block.pieces == 1) return add_step(node);
    const PartialSums partial(builder, node.domain, column_axis(), block.pieces);
    const Expr piece = ir::axis(static_cast<int>(node.domain.size()), block.pieces);
    add_step({node.core, node.domain, {partial.store(piece)}});
    partial.add_last_step(node.stores);
  }

 private:
  int64_t column_tiles() const { return ceil_div(sizes_[column_axis()], target_->matrix_tile.columns); }

  /// The largest block, up to two tiles by four for a subgroup, that still gives every processor one.
  void choose_small_block() {
    const bool is_short = wants_short_kernels(*target_);
    const int64_t parts = ceil_div(column_tiles(), is_short ? 1 : 4);
    block = {.tile = target_->matrix_tile,
             .row_tiles = is_short ? 1 : 2,
             .column_tiles = static_cast<int>(ceil_div(column_tiles(), parts)),
             .subgroups_across = !is_direct() && !is_short && parts % 2 == 0 ? 2 : 1,
             .depth = target_->matrix_tile.depth,
             .stores_together = is_short ? 1 : 2};
    if (!is_direct() && !is_short && depth() > block.depth) block.depth *= 2;
    block.subgroups_down = 8 / block.subgroups_across;
    while (!fits() || groups() < target_->processors || useful_share() < 0.5) {
      if (block.subgroups_down > 4 || (block.subgroups_down > 1 && block.row_tiles == 1 && !fits())) {
        block.subgroups_down /= 2;
      } else if (block.subgroups_across > 1) {
        block.subgroups_across = 1;
      } else if (block.row_tiles > 1) {
        block.row_tiles = 1;
      } else {
        break;
      }
    }
  }

  /// On an H200, large products run up to a third faster with four tiles by two for a subgroup.
  void prefer_tall_tiles() {
    constexpr int64_t kLargeProduct = 800'000'000;
    const ir::Operand& right = is_direct() ? node_.as<ir::Conv>()->weights : node_.as<ir::MatMul>()->b;
    const int64_t columns = sizes_[column_axis()];
    const int64_t rows = element_count(node_.domain).bounds().max / columns / (is_direct() ? 1 : sizes_[0]);
    const bool is_large = saturating_mul(rows, element_count(right.shape).bounds().max) >= kLargeProduct;
    if (!is_large || (column_tiles() != 2 && column_tiles() % 4 != 0)) return;

    const MatrixBlock small = block;
    const double small_share = useful_share();
    block.row_tiles = form_ == Form::folded ? 2 : 4;
    block.column_tiles = 2;
    block.subgroups_across = column_tiles() == 2 ? 1 : 2;
    block.subgroups_down = (is_direct() ? 8 : 4) / block.subgroups_across;
    if (!fits() || useful_share() < 0.9 * small_share) block = small;
  }

  int64_t row_blocks() const {
    return saturating_mul(sizes_[0], is_direct() ? saturating_mul(ceil_div(sizes_[2], block.tiles_down()),
                                                                  ceil_div(sizes_[3], block.tile.rows))
                                                 : ceil_div(sizes_[1], block.rows()));
  }

  const Target* target_;
  ir::Node original_;
  Form form_;
  ir::Node node_;
  std::vector<int64_t> sizes_;
};

void apply_knobs(plan::Site& site, MatrixPlan& plan) {
  const auto knob = [&](const char* name, int& value, std::vector<int64_t> choices) {
    value = static_cast<int>(site.knob(name, value, std::move(choices)));
  };
  MatrixBlock& block = plan.block;
  knob("row_tiles", block.row_tiles, {1, 2, 4});
  knob("column_tiles", block.column_tiles, {1, 2, 3, 4});
  knob("subgroups_down", block.subgroups_down, {1, 2, 4, 8});
  knob("subgroups_across", block.subgroups_across, {1, 2});
  knob("depth", block.depth, {block.tile.depth, 2 * block.tile.depth, 4 * block.tile.depth});
  const int64_t rounds = ceil_div(plan.depth(), block.depth);
  // Tall tiles come in workgroups of half the usual size.
  const int64_t groups = block.row_tiles == 4 && block.subgroups() <= 4 ? plan.groups() / 2 : plan.groups();
  block.pieces = static_cast<int>(usual_depth_pieces(site.target, groups, rounds, plan.is_direct() ? 2 : 4));
  knob("stores_together", block.stores_together, {1, 2, 4});
  knob("depth_pieces", block.pieces, {1, 2, 4, 8, 16});
}

}  // namespace

plan::Answer offer_matrix_product(plan::Site& site) {
  const ir::Node& node = site.node();
  if (node.as<ir::Conv>() == nullptr && node.as<ir::MatMul>() == nullptr)
    return plan::Decline{"takes only Conv and MatMul"};
  if (site.target.matrix_tile.rows == 0) return plan::Decline{"the device has no cooperative matrices"};
  const ir::Node product = as_batched_product(node);
  const ir::MatMul& factors = *product.as<ir::MatMul>();
  if (factors.a.type != DataType::f16 || factors.b.type != DataType::f16)
    return plan::Decline{"takes only float16"};
  if (auto decline = is_too_thin(product)) return *std::move(decline);
  if (auto decline = lacks_types_for(site)) return *std::move(decline);

  MatrixPlan plan(site.target, node, Form::gathered);
  if (const Form form = direct_form_for(node); form != Form::gathered) {
    const MatrixPlan direct(site.target, node, form);
    if (site.knob("direct", direct.fits() && direct.useful_share() > 0.7 ? 1 : 0, {0, 1}) == 1) plan = direct;
  }
  apply_knobs(site, plan);
  if (!plan.fits()) return plan::Decline{"needs more threads or shared memory than a workgroup has"};
  return plan::Offer{.wishes = wishes_of_product(site),
                     .build = [plan](plan::Builder& builder) { plan.build(builder); }};
}

}  // namespace nnpass::backends::shared
