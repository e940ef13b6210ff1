#include <algorithm>
#include <array>
#include <memory>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/product/epilogue.h"
#include "backends/cpu/kernels/product/product_step.h"
#include "backends/cpu/kernels/product/sharing.h"
#include "backends/cpu/kernels/product/window.h"
#include "backends/cpu/kernels/simd/winograd_transforms.h"
#include "base/bytes.h"
#include "base/integers.h"
#include "eval/eval.h"
#include "ir/rewrite.h"
#include "ir/shape.h"

namespace nnpass::cpu {
namespace {

/// What each tap's weight counts for along one side of the planes: the tap's power of the plane's point, over
/// that point's distances from the others.
constexpr auto kTapFactors = [] {
  constexpr std::array<double, 5> kPoints = {0, kNearPoint, -kNearPoint, kFarPoint, -kFarPoint};
  std::array<std::array<double, 3>, kWinogradIn> factors = {};
  for (size_t i = 0; i < kPoints.size(); ++i) {
    double distances = 1;
    for (const double other : kPoints) distances *= other == kPoints[i] ? 1 : kPoints[i] - other;
    factors[i] = {1 / distances, kPoints[i] / distances, kPoints[i] * kPoints[i] / distances};
  }
  factors.back() = {0, 0, 1};
  return factors;
}();

/// One panel, from 9 taps to 36 planes of `count` weights each.
void transform_panel(const float* taps, float* planes, int64_t count) {
  std::vector<double> half(3 * count);
  for (const auto& down : kTapFactors) {
    for (int64_t i = 0; i < 3 * count; ++i) {
      half[i] = down[0] * taps[i] + down[1] * taps[3 * count + i] + down[2] * taps[6 * count + i];
    }
    for (const auto& across : kTapFactors) {
      for (int64_t i = 0; i < count; ++i) {
        *planes++ = static_cast<float>(across[0] * half[i] + across[1] * half[count + i] +
                                       across[2] * half[2 * count + i]);
      }
    }
  }
}

/// (panel, plane, channel, column in the panel)
ir::ValueId add_transformed(plan::Builder& builder, const ir::Operand& weights, int64_t width) {
  const int64_t panels = ceil_div(weights.shape[0].bounds().max, width);
  const ir::Shape shape = {panels, 3, 3, weights.shape[1], width};
  const ir::Index at = ir::axes(shape);
  const ir::Expr column = at[0] * width + at[4];
  const ir::Expr weight = guarded(lt(column, weights.shape[0]), weights.at({column, at[3], at[1], at[2]}));
  const Bytes taps = eval::fold(builder.graph(), ir::Operand{DataType::f32, shape, weight});

  const int64_t count = weights.shape[1].bounds().max * width;
  const Bytes planes = Bytes::allocate(panels * kWinogradPlanes * count * sizeof(float));
  for (int64_t panel = 0; panel < panels; ++panel) {
    transform_panel(&taps.as<float>()[panel * 9 * count],
                    &planes.as<float>()[panel * kWinogradPlanes * count], count);
  }
  return builder.add_constant(DataType::f32, {panels, kWinogradPlanes, weights.shape[1], width}, planes);
}

int64_t tiles_along(int64_t pixels) { return ceil_div(pixels, kWinogradOut); }
int64_t tiles_in(std::span<const int64_t> box) { return box[0] * tiles_along(box[1]) * tiles_along(box[2]); }

std::vector<int64_t> in_whole_tiles(std::vector<int64_t> box) {
  for (size_t axis = 1; axis <= 2; ++axis) box[axis] = round_up(box[axis], kWinogradOut);
  return box;
}

Patches in_whole_tiles(Patches patches) {
  for (size_t axis = 1; axis <= 2; ++axis) {
    patches.axes[axis].positions = ir::ceil_div(patches.axes[axis].positions, kWinogradOut) * kWinogradOut;
  }
  return patches;
}

/// A piece is one box of tiles times some of the panels.
class WinogradTask final : public plan::HostTask {
 public:
  WinogradTask(Isa isa, plan::Builder& builder, plan::Signature& signature, const ir::Node& node,
               const Patches& patches)
      : kernels_(micro_kernels(isa)),
        transforms_(winograd_transforms(isa)),
        channels_(patches.channels().bounds().max),
        columns_(node.domain[1].bounds().max),
        sharing_(builder.target(), kernels_,
                 ir::ceil_div(element_count(patches.positions()), kWinogradOut * kWinogradOut), 1, columns_,
                 channels_ * kWinogradPlanes),
        width_(sharing_.panel_width()),
        panels_(ceil_div(columns_, width_)),
        boxes_(patches, box_limits()),
        window_(isa, builder, signature, patches,
                {in_whole_tiles(patches), in_whole_tiles(boxes_.extents()), channels_}),
        epilogue_(isa, builder, signature, node, 1),
        weights_(signature.read(add_transformed(builder, node.as<ir::Conv>()->weights, width_))) {
    const int64_t tiles = tiles_in(boxes_.extents());
    const int64_t pitch = round_up(channels_, kernels_.lanes);
    for (int64_t tile = 0; tile < tiles; ++tile) tile_offsets_.push_back(tile * pitch);
    input_plane_ = plane_floats(tiles * pitch);
    sum_plane_ = plane_floats(tiles * width_);
    line_floats_ = plane_floats(round_up(boxes_.extents()[2], kWinogradOut) * width_);
  }

  int64_t pieces(std::span<const int64_t> sizes) const override {
    return sharing_.pieces(boxes_.count(sizes), panels_);
  }

  int64_t thread_bytes() const override {
    const int64_t floats = kWinogradPlanes * (input_plane_ + sum_plane_) + kWinogradOut * line_floats_;
    return window_.thread_bytes() + epilogue_.thread_bytes() + floats * int64_t{sizeof(float)};
  }

  void run(const Call& call, int64_t piece) const override {
    const Sharing::Piece share = sharing_.piece(boxes_.count(call.sizes), panels_, piece);
    const Box box = boxes_.at(call.sizes, share.box);
    std::byte* memory = call.thread_memory + window_.thread_bytes();
    Epilogue::Writer writer(epilogue_, call, memory);
    auto* inputs = reinterpret_cast<float*>(memory + epilogue_.thread_bytes());
    float* sums = inputs + kWinogradPlanes * input_plane_;

    transform_input(call, box, inputs);
    for (int64_t panel = share.first_panel; panel < share.end_panel; ++panel) {
      multiply_planes(call, inputs, panel, tiles_in(box.extents), sums);
      transform_output(box, sums, panel, writer);
    }
  }

 private:
  /// An odd number of cache lines, so that the planes do not compete for one set of the cache.
  static int64_t plane_floats(int64_t least) { return round_up(least, 2 * kWidestVector) + kWidestVector; }

  BoxGrid::Limits box_limits() const {
    // The planes of a box stay in the second-level cache, unless that leaves too few tiles for each weight.
    constexpr int64_t kPlanesFloats = 64 * 1024;
    constexpr int64_t kFewestTiles = 3 * kBlockRows;
    const int64_t most_tiles =
        std::max(kPlanesFloats / (kWinogradPlanes * (channels_ + width_)), kFewestTiles);
    const int64_t boxes_wanted = sharing_.boxes_wanted();
    const auto is_too_large = [=](const std::vector<int64_t>& box, int64_t /*rows*/, int64_t boxes) {
      return tiles_in(box) > (boxes < boxes_wanted ? 2 * kBlockRows : most_tiles);
    };
    return {.multiples = {1, kWinogradOut, kWinogradOut}, .is_too_large = is_too_large};
  }

  void transform_input(const Call& call, Box box, float* planes) const {
    for (size_t axis = 1; axis <= 2; ++axis) box.extents[axis] = round_up(box.extents[axis], kWinogradOut);
    // The transform reads whole vectors, which only a window has room for in every case.
    const auto [window, strides] = channels_ % kernels_.lanes == 0
                                       ? window_.find_or_fill(call, call.thread_memory, box)
                                       : window_.fill(call, call.thread_memory, box);
    const int64_t* offset = tile_offsets_.data();
    for (int64_t n = 0; n < box.extents[0]; ++n) {
      for (int64_t y = 0; y < box.extents[1]; y += kWinogradOut) {
        for (int64_t x = 0; x < box.extents[2]; x += kWinogradOut) {
          transforms_.input(
              {window + n * strides[0] + y * strides[1] + x * strides[2], strides[1], strides[2]},
              {planes + *offset++, kWinogradIn * input_plane_, input_plane_}, channels_);
        }
      }
    }
  }

  int64_t columns_of(int64_t panel) const { return std::min(width_, columns_ - panel * width_); }

  void multiply_planes(const Call& call, const float* inputs, int64_t panel, int64_t tiles,
                       float* sums) const {
    const auto* weights = reinterpret_cast<const float*>(call.buffers[weights_]);
    const int64_t start = 0;
    Product product = {
        .row_offsets = tile_offsets_.data(), .segment_offsets = &start, .depth = channels_, .width = width_};
    Finish finish = {
        .rows = tiles, .columns = round_up(columns_of(panel), kernels_.lanes), .out_stride = width_};
    for (int64_t plane = 0; plane < kWinogradPlanes; ++plane) {
      const int64_t number = panel * kWinogradPlanes + plane;
      product.input = inputs + plane * input_plane_;
      product.panel = weights + number * channels_ * width_;
      product.next_panel =
          number + 1 < panels_ * kWinogradPlanes ? product.panel + channels_ * width_ : weights;
      finish.out = sums + plane * sum_plane_;
      kernels_.dense(product, finish);
    }
  }

  /// Four lines of pixels at a time, which lie behind the planes.
  void transform_output(const Box& box, float* planes, int64_t panel, Epilogue::Writer& writer) const {
    float* lines = planes + kWinogradPlanes * sum_plane_;
    BlockRange range = {.rows = box.extents[2], .column = panel * width_, .columns = columns_of(panel)};
    for (int64_t n = box.origin[0]; n < box.origin[0] + box.extents[0]; ++n) {
      for (int64_t y = 0; y < box.extents[1]; y += kWinogradOut) {
        for (int64_t x = 0; x < box.extents[2]; x += kWinogradOut, planes += width_) {
          transforms_.output({planes, kWinogradIn * sum_plane_, sum_plane_},
                             {lines + x * width_, line_floats_, width_}, range.columns);
        }
        for (int64_t line = 0; line < std::min(kWinogradOut, box.extents[1] - y); ++line) {
          range.row = (n * box.positions[1] + box.origin[1] + y + line) * box.positions[2] + box.origin[2];
          writer.write(lines + line * line_floats_, width_, range);
        }
      }
    }
  }

  const MicroKernels& kernels_;
  const WinogradTransforms& transforms_;
  int64_t channels_;
  int64_t columns_;
  Sharing sharing_;
  int64_t width_;
  int64_t panels_;
  BoxGrid boxes_;
  Window window_;
  Epilogue epilogue_;
  int weights_;
  std::vector<int64_t> tile_offsets_;
  int64_t input_plane_ = 0;
  int64_t sum_plane_ = 0;
  int64_t line_floats_ = 0;
};

}  // namespace

plan::Answer offer_winograd(plan::Site& site) {
  const ir::Node& node = site.node();
  const ir::Conv* conv = as_float_conv(node);
  const std::vector<int64_t> ones = {1, 1};
  if (conv == nullptr || conv->groups != 1 || conv->strides != ones || conv->dilations != ones ||
      !conv->weights.shape[2].is(3) || !conv->weights.shape[3].is(3)) {
    return plan::Decline{"the node is not a plain 3x3 convolution in float32"};
  }
  if (!site.graph.is_constant(conv->weights.element)) return plan::Decline{"the weights are not constant"};
  if (suits_pairs(site.target, node)) return plan::Decline{"integer instructions are exact, and as quick"};
  const std::vector<int64_t> pixels = ir::largest_sizes({node.domain[0], node.domain[2], node.domain[3]});
  if (conv->weights.shape[1].bounds().max < 8 || tiles_in(pixels) < 2 * kBlockRows ||
      std::min(pixels[1], pixels[2]) < 3) {
    return plan::Decline{"too few channels or pixels to pay for the transforms"};
  }
  const auto build = [node](plan::Builder& builder) {
    plan::Signature signature(builder);
    const auto task =
        std::make_shared<WinogradTask>(parse_isa(builder.target().architecture), builder, signature, node,
                                       Patches::of(*node.as<ir::Conv>(), node.domain));
    builder.add_step(signature, task);
  };
  return plan::Offer{.wishes = channels_last_wishes(site, node), .build = build};
}

}  // namespace nnpass::cpu
