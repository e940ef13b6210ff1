// Operators that read a picture between its pixels, at places given by data.
#include <array>
#include <numeric>

#include "frontend/ops/functions.h"
#include "frontend/ops/operator.h"
#include "frontend/ops/sampler.h"
#include "frontend/ops/window.h"

namespace nnpass::ops {
namespace {

/// `plane` has the batch and the channel. Pixels outside the picture are zero.
Expr mixed(const Operand& x, const Index& plane, const std::vector<Taps>& taps) {
  return mix(taps, [&](const Index& pixel) {
    const Index at = joined(plane, pixel);
    return ir::guarded(ir::inside(at, x.shape), x.at(at));
  });
}

Expr reflected(const Expr& x, const Expr& low, const Expr& high) {
  const Expr span = high - low;
  const Expr distance = abs(x - low);
  const Expr within_period = distance - floor(distance / (2 * span)) * (2 * span);
  return ir::select(ir::lt(0, span), low + ir::min(within_period, 2 * span - within_period), low);
}

Taps grid_taps(const Call& call, const Expr& coordinate, const Expr& extent) {
  const std::string mode = call.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const std::string padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const Expr size = ir::cast(coordinate.type(), extent);
  const bool aligned = call.flag("align_corners");
  const Expr margin = like(size, aligned ? 0 : 0.5);
  const auto padded = [&](const Expr& x) {
    if (padding == "zeros") return x;
    return ir::clamp(padding == "border" ? x : reflected(x, -margin, size - 1 + margin), 0, size - 1);
  };
  const Expr place = aligned ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  if (mode == "nearest") return {{clamped_position(round_even(padded(place)), -1, extent), like(size, 1)}};
  if (mode.ends_with("linear")) return linear_taps(padded(place), extent);
  Taps taps;
  for (int i = -1; i <= 2; ++i) {
    taps.push_back({clamped_position(padded(floor(place) + i), -1, extent),
                    cubic_weight(place - floor(place) - i, -0.75)});
  }
  return taps;
}

void grid_sample(Call& call) {
  const DataType type = call.input(0).type;
  const Operand x = converted(call.input_of_rank_from(0, 3), is_float(type) ? type : DataType::f32);
  const int rank = rank_of(x) - 2;
  require(rank <= 3, "it samples in at most 3 dimensions, not {}", rank);
  const Shape picture = part_of(call.input(1, rank + 2).shape, 1, rank + 1);
  const Operand grid =
      call.graph.shaped(call.input(1), joined(inserted(picture, 0, x.shape[0]), {rank}), "the grid");
  call.output(tabulate(type, joined(part_of(x.shape, 0, 2), picture), [&](const Index& at) {
    std::vector<Taps> taps;
    for (int i = 0; i < rank; ++i) {
      taps.push_back(grid_taps(
          call, ir::cast(x.element.type(), grid.at(joined(erased(at, 1), {rank - 1 - i}))), x.shape[i + 2]));
    }
    return ir::cast(compute_type(type), mixed(x, part_of(at, 0, 2), taps));
  }));
}

void affine_grid(Call& call) {
  const Shape size = call.sizes(1);
  require(size.size() == 4 || size.size() == 5, "size must have 4 or 5 entries, not {}", size.size());
  const int rank = static_cast<int>(size.size()) - 2;
  const Operand theta = call.graph.shaped(call.input(0), {size[0], rank, rank + 1}, "theta");
  const DataType real = compute_type(theta.type);
  call.output(tabulate(theta.type, joined(erased(size, 1), {rank}), [&](const Index& at) {
    Expr sum = ir::number(real, 0);
    for (int i = 0; i < rank; ++i) {
      const Expr& extent = size[rank + 1 - i];
      const Expr span = call.flag("align_corners") ? extent - 1 : extent;
      const Expr coordinate =
          ir::cast(real, 2 * at[rank - i] + 1 - extent) / ir::cast(real, ir::max(span, 1));
      sum = sum + theta.at({at[0], at.back(), i}) * ir::select(ir::lt(0, span), coordinate, -1);
    }
    return sum + theta.at({at[0], at.back(), rank});
  }));
}

/// The samples are stored, so that what is left is an ordinary convolution with one tap. Their channels are
/// ordered (group, tap, channel in the group). Neighbours then have the same coordinates and come from one
/// vector, and a group's input is still in the cache for its next tap.
void deform_conv(Call& call) {
  const Integers sizes = weight_sizes(call, call.input(0), call.input_like(1));
  const int64_t groups = call.positive("group", 1);
  const int64_t offset_groups = call.positive("offset_group", 1);
  const Expr channels = Expr(sizes[1]) * groups;
  const Operand x = call.graph.shaped(call.input(0), replaced(call.input(0).shape, 1, channels),
                                      "for these weights the input");
  require(rank_of(x) <= 5 && sizes[1] > 0 && sizes[0] % groups == 0 && (channels % offset_groups).is(0),
          "it takes up to 3 spatial dimensions, and channels that divide into its groups");
  const Window window = Window::over(call, part_of(x.shape, 2), {sizes.begin() + 2, sizes.end()});
  const Shape kernel = ir::to_shape(window.taps);
  const Expr count = ir::element_count(kernel);
  const auto over_output = [&](const Expr& depth) { return joined({x.shape[0], depth}, window.output); };
  const Operand offsets = call.graph.shaped(
      call.input_like(2), over_output(offset_groups * count * window.rank()), "the offsets");
  const int64_t together = std::gcd(sizes[1], sizes[1] * groups / offset_groups);
  const Operand samples =
      call.graph.store(tabulate(x.type, over_output(channels * count), [&](const Index& at) {
        const Expr channel = at[1] / (count * together) * together + at[1] % together;
        const Expr place = at[1] / together % count;
        const Expr tap = channel / (channels / offset_groups) * count + place;
        const Index source = window.source(part_of(at, 2), ir::unravel(place, kernel));
        std::vector<Taps> taps;
        for (int i = 0; i < window.rank(); ++i) {
          const Expr offset = offsets.at(replaced(at, 1, tap * window.rank() + i));
          taps.push_back(linear_taps(ir::cast(offset.type(), source[i]) + offset, x.shape[i + 2]));
        }
        Expr sample = mixed(x, {at[0], channel}, taps);
        if (!call.has_input(4)) return sample;
        return sample * call.graph.shaped(call.input_like(4), over_output(offset_groups * count), "the mask")
                            .at(replaced(at, 1, tap));
      }));
  const Integers ones(kernel.size(), 1);
  const Operand by_group = reshaped(call.input(1), {sizes[0], sizes[1] / together, together, count});
  const Operand weights =
      reshaped(with_axis_moved(by_group, 2, 3), joined({sizes[0], sizes[1] * count}, ir::to_shape(ones)));
  Expr y = ir::result(0, x.type);
  if (call.has_input(3))
    y = y + call.graph.shaped(call.input_like(3), {sizes[0]}, "the bias").at({ir::axis(1, sizes[0])});
  call.output(call.graph.compute(ir::Conv{{samples}, weights, groups, ones, ones, Shape(ones.size(), 0)},
                                 {x.type, over_output(sizes[0]), y}));
}

/// One side of the regions, as expressions of axis 0.
struct RegionSide {
  RegionSide(const Call& call, const Operand& regions, int side, int64_t bins) {
    const bool centres = call.opset >= 16 || call.has("coordinate_transformation_mode");
    const bool shifts = centres && call.choice("coordinate_transformation_mode",
                                               {"half_pixel", "output_half_pixel"}) == "half_pixel";
    const auto edge = [&](int i) {
      const Expr given = picked(regions, 1, i).element;
      return given * like(given, call.real("spatial_scale", 1)) - like(given, shifts ? 0.5 : 0);
    };
    start = edge(1 - side);
    const Expr length = edge(3 - side) - start;
    bin = (shifts ? length : ir::max(length, 1)) / bins;
    const bool is_fixed = call.integer("sampling_ratio", 0) > 0;
    most = is_fixed ? call.positive("sampling_ratio") : 0;
    samples = is_fixed ? ir::cast(bin.type(), most) : ir::max(ceil(bin), 0);
    if (is_fixed) return;
    const Operand counts = {DataType::i32, {regions.shape[0]}, ir::cast(DataType::i32, samples)};
    most = ir::max(call.graph.size(Reduction(counts.shape, {0}).apply(call.graph, Op::max, counts),
                                   "with no sampling_ratio, the number of samples"),
                   0);
    constexpr int64_t kMostSamples = 4096;
    require(most.bounds().max <= kMostSamples, "a bin spans more than {} pixels", kMostSamples);
  }

  Expr start;
  Expr bin;
  Expr samples;
  Expr most;
};

void roi_align(Call& call) {
  const Operand& x = call.input(0, 4);
  const Operand regions =
      call.graph.shaped(call.input_like(1), {call.input(1, 2).shape[0], 4}, "the regions");
  const Operand batches = call.graph.shaped(call.indices(2), {regions.shape[0]}, "batch_indices");
  call.graph.expect_indices(batches, 0, x.shape[0] - 1, "the batch index");
  const Integers bins = {call.positive("output_height", 1), call.positive("output_width", 1)};
  const std::array sides = {RegionSide(call, regions, 0, bins[0]), RegionSide(call, regions, 1, bins[1])};
  const Shape shape = {regions.shape[0], x.shape[1], bins[0], bins[1]};
  const Shape over = {sides[0].most, sides[1].most};
  const Index at = ir::axes(joined(shape, over));
  const auto real = [&](const Expr& integer) { return ir::cast(x.element.type(), integer); };
  Expr exists = ir::boolean(true);
  Expr is_near = ir::boolean(true);
  std::vector<Taps> taps;
  for (int i = 0; i < 2; ++i) {
    const RegionSide& side = sides[i];
    const Expr place = side.start + real(at[i + 2]) * side.bin +
                       (real(at[i + 4]) + like(side.bin, 0.5)) * side.bin / side.samples;
    exists = exists & ir::lt(real(at[i + 4]), side.samples);
    is_near = is_near & ir::le(-1, place) & ir::le(place, real(x.shape[i + 2]));
    taps.push_back(linear_taps(ir::clamp(place, 0, real(x.shape[i + 2] - 1)), x.shape[i + 2]));
  }
  const Index plane = {ir::clamp(ir::cast(DataType::index, batches.element), -1, x.shape[0]), at[1]};
  const Expr count = sides[0].samples * sides[1].samples;
  if (call.choice("mode", {"avg", "max"}) == "avg") {
    const Expr sample = ir::select(exists & is_near, mixed(x, plane, taps), 0);
    return call.output(call.graph.compute(ir::Reduce::sum(over, sample),
                                          {x.type, shape, ir::result(0, x.type) / ir::max(count, 1)}));
  }
  // ONNX takes the largest of the weighted corners, not of the interpolated samples.
  Expr corner = lowest(x.type);
  for (int i = 0; i < 4; ++i) corner = ir::max(corner, mixed(x, plane, {{taps[0][i / 2]}, {taps[1][i % 2]}}));
  const Expr sample = ir::select(exists, ir::select(is_near, corner, 0), lowest(x.type));
  call.output(call.graph.compute(ir::Reduce::maximum(over, sample),
                                 {x.type, shape, ir::select(ir::lt(0, count), ir::result(0, x.type), 0)}));
}

void max_roi_pool(Call& call) {
  const Operand& x = call.input(0, 4);
  const Operand regions =
      call.graph.shaped(call.input_like(1), {call.input(1, 2).shape[0], 5}, "the regions");
  const Integers bins = window_attribute(call, "pooled_shape", 2, 1);
  const Shape shape = {regions.shape[0], x.shape[1], bins[0], bins[1]};
  const Shape picture = part_of(x.shape, 2);
  const Index at = ir::axes(joined(shape, picture));
  const auto real = [&](const Expr& integer) { return ir::cast(x.element.type(), integer); };
  const auto edge = [&](int i) {
    const Expr place = picked(regions, 1, i).element * like(x.element, call.real("spatial_scale", 1));
    return ir::select(ir::lt(place, 0), ceil(place - like(place, 0.5)), floor(place + like(place, 0.5)));
  };
  call.graph.expect_indices(converted(picked(regions, 1, 0), DataType::i32), 0, x.shape[0] - 1,
                            "the batch index");
  const Expr batch = clamped_position(picked(regions, 1, 0).element, -1, x.shape[0]);
  Expr is_in_bin = ir::inside(batch, x.shape[0]);
  for (int i = 0; i < 2; ++i) {
    const Expr bin = ir::max(edge(4 - i) - edge(2 - i) + 1, 1) / bins[i];
    const Expr pixel = real(at[i + 4]) - edge(2 - i);
    is_in_bin = is_in_bin & ir::le(floor(real(at[i + 2]) * bin), pixel) &
                ir::lt(pixel, ceil(real(at[i + 2] + 1) * bin));
  }
  const Expr largest = ir::result(0, x.type);
  call.output(call.graph.compute(
      ir::Reduce::maximum(picture,
                          ir::guarded(is_in_bin, x.at({batch, at[1], at[4], at[5]}), lowest(x.type))),
      {x.type, shape, ir::select(ir::eq(largest, lowest(x.type)), 0, largest)}));
}

}  // namespace

Operators sampling_operators() {
  using enum Types;
  return {
      {"GridSample", 2, 2, numbers, "align_corners mode padding_mode", grid_sample,
       "Up to 3 spatial dimensions."},
      {"AffineGrid", 2, 2, floats, "align_corners", affine_grid},
      {"DeformConv", 3, 5, floats, "dilations group kernel_shape offset_group pads strides", deform_conv,
       "Up to 3 spatial dimensions."},
      {"RoiAlign", 3, 3, floats,
       "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
       roi_align, "If sampling_ratio is 0, it runs in stages, and a bin may span 4096 pixels."},
      {"MaxRoiPool", 2, 2, floats, "pooled_shape spatial_scale", max_roi_pool,
       "Each bin looks at the whole picture, which is slow."},
  };
}

}  // namespace nnpass::ops
