#include "apps/directml/operators/resampling.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "apps/directml/operators/table.h"

namespace nnpass::directml {
namespace {

/// Output pixel i lies at (i * step + start) / unit in the input. In integers, every device picks the same
/// pixels, and a whole factor becomes a plain division that a convolution can read through.
struct Mapping {
  /// The simplest that is as near as the float32 arguments can tell.
  Mapping(double scale, double input_offset, double output_offset) {
    require(std::isfinite(scale) && scale >= 0x1p-20, "Scales cannot hold {}", scale);
    const double slope = 1 / scale;
    const double shift = -output_offset / scale - input_offset;
    require(std::abs(shift) < 0x1p30, "InputPixelOffsets or OutputPixelOffsets is out of range");
    for (unit = 1;; ++unit) {
      const auto units = static_cast<double>(unit);
      step = std::llround(slope * units);
      start = std::llround(shift * units);
      if (unit == 1 << 22 ||
          (std::abs(static_cast<double>(step) / units - slope) <= 0x1p-23 * slope + 0x1p-40 &&
           std::abs(static_cast<double>(start) / units - shift) <= 0x1p-22 * (1 + std::abs(shift))))
        return;
    }
  }

  int64_t step = 0;
  int64_t start = 0;
  int64_t unit = 1;
};

/// The pixel nearest to `numerator / unit`.
Expr nearest_pixel(const Node& node, const Expr& numerator, int64_t unit) {
  if (!node.has("RoundingDirection")) return (2 * numerator + unit) / (2 * unit);
  const bool rounds_up = node.integer("RoundingDirection") == DML_AXIS_DIRECTION_INCREASING;
  return rounds_up ? ir::ceil_div(numerator, unit) : numerator / unit;
}

/// Along one axis, at that scale.
Mapping mapping_of(const Node& node, int axis, double scale) {
  if (!node.has("InputPixelOffsets")) return {scale, 0.5, -0.5};
  const size_t rank = node.shape().size();
  const double of_input = node.reals("InputPixelOffsets", rank)[axis];
  const double of_output = node.reals("OutputPixelOffsets", rank)[axis];
  // A gradient's offsets are named for its own tensors, whose input is the resampling's output.
  return node.has("InputGradient") ? Mapping(scale, of_output, of_input)
                                   : Mapping(scale, of_input, of_output);
}

/// Beyond the input's edges its last pixels repeat.
Operand resampled_along(const Node& node, const Operand& x, int axis, const Expr& size, const Mapping& map) {
  return ops::tabulate(x.type, ops::replaced(x.shape, axis, size), [&](const Index& at) {
    const auto pixel = [&](const Expr& i) {
      return x.at(ops::replaced(at, axis, ir::clamp(i, 0, x.shape[axis] - 1)));
    };
    const Expr position = at[axis] * map.step + map.start;
    if (!interpolates(node)) return pixel(nearest_pixel(node, position, map.unit));
    if (map.unit == 1) return pixel(position);
    return ops::interpolate(x, at, axis, ops::between_pixels({position, map.unit}, DataType::f32), {});
  });
}

/// One step along one axis.
struct Pass {
  int axis = 0;
  int64_t size = 0;
  double scale = 1;
};

/// Antialiasing goes down through the powers of two, so that no step skips a pixel. It takes the scales of
/// all axes from the sizes.
std::vector<Pass> passes_of(const Node& node, const std::vector<double>& scales, const Integers& sizes) {
  const bool antialiases = node.has("Antialiased") && node.flag("Antialiased") && interpolates(node) &&
                           std::ranges::min(scales) < 0.5;
  std::vector<Pass> passes;
  for (int i = 0; i < std::ssize(sizes); ++i) {
    int64_t size = node.tensor("Input").sizes[i];
    const auto go_to = [&](int64_t next) {
      passes.push_back(
          {i, next, antialiases ? static_cast<double>(next) / static_cast<double>(size) : scales[i]});
      size = next;
    };
    while (antialiases && size > 2 * sizes[i])
      go_to(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size - 1))));
    go_to(sizes[i]);
  }
  return passes;
}

void resample_by(Node& node, const std::vector<double>& scales, const Shape& shape) {
  const bool is_linear = interpolates(node);
  Operand x = is_linear ? ops::converted(node.input(), DataType::f32) : node.input();
  int mixes = 0;
  for (const Pass& pass : passes_of(node, scales, ir::largest_sizes(shape))) {
    const Mapping map = mapping_of(node, pass.axis, pass.scale);
    // Two linear passes read four pixels, which is less than storing between them would.
    if (is_linear && map.unit != 1 && ++mixes > 1 && mixes % 2 == 1) x = node.graph.store(x);
    x = resampled_along(node, x, pass.axis, pass.size, map);
  }
  if (is_linear)
    x = is_float(node.type()) ? Operand{node.type(), x.shape, x.element}
                              : ops::with_element(x, ops::round_even(x.element));
  node.output(x);
}

void resample(Node& node) {
  const Shape shape = node.shape();
  require(shape.size() == node.shape("Input").size(), "OutputTensor must have InputTensor's DimensionCount");
  resample_by(node, node.reals("Scales", shape.size()), shape);
}

/// What `resampled_along` reads for the pixel `i` of its result.
ops::Taps taps_of(const Node& node, const Mapping& map, const Expr& i, const Expr& extent) {
  const Expr position = i * map.step + map.start;
  const auto held = [&](const Expr& pixel) { return ir::clamp(pixel, 0, extent - 1); };
  if (!interpolates(node))
    return {{held(nearest_pixel(node, position, map.unit)), ir::number(DataType::f32, 1)}};
  const auto [whole, fraction] = ops::between_pixels({position, map.unit}, DataType::f32);
  return {{held(whole), 1 - fraction}, {held(whole + 1), fraction}};
}

/// Each pixel gathers from those that lie less than a pixel from it, and an edge also from all beyond it.
Operand gathered_along(const Node& node, const Operand& gradient, int axis, const Expr& size,
                       const Mapping& map) {
  const Expr& count = gradient.shape[axis];
  if (count == size && map.step == map.unit && map.start == 0) return gradient;
  // The number of the first that lies at this pixel or after it.
  const auto first_from = [&](const Expr& pixel) {
    return ir::clamp(ir::ceil_div(pixel * map.unit - map.start, std::max<int64_t>(map.step, 1)), 0, count);
  };
  const Expr most = size.is(1) || map.step == 0
                        ? count
                        : ir::clamp(ir::max(first_from(1), count - first_from(size - 2)),
                                    ir::min(2 * map.unit / map.step + 1, count), count);
  const Shape shape = ops::replaced(gradient.shape, axis, size);
  const Index at = ir::axes(shape);
  const Expr first = most == count ? 0 : ir::select(ir::eq(at[axis], 0), 0, first_from(at[axis] - 1));
  const Expr i = first + ir::axis(ops::rank_of(gradient), most);
  const Expr share = share_of(taps_of(node, map, i, size), at[axis]);
  const Expr term =
      ir::guarded(ir::lt(i, count) & ir::ne(share, 0), share * gradient.at(ops::replaced(at, axis, i)));
  return node.graph.compute(ir::Reduce::sum({most}, term),
                            {gradient.type, shape, ir::result(0, gradient.type)});
}

void resample_gradient(Node& node) {
  const Shape shape = node.shape();
  Operand gradient = ops::widened(node.input("InputGradient"));
  require(shape.size() == gradient.shape.size(),
          "OutputGradientTensor must have InputGradientTensor's DimensionCount");
  for (int i = 0; i < ops::rank_of(gradient); ++i)
    gradient = gathered_along(node, gradient, i, shape[i],
                              mapping_of(node, i, node.reals("Scales", shape.size())[i]));
  node.output(gradient);
}

void upsample(Node& node) {
  Shape shape = node.shape("Input");
  require(shape.size() >= 2, "InputTensor's DimensionCount must be 2 or more");
  std::vector<double> scales(shape.size() - 2, 1);
  for (const int64_t scale : node.integers("ScaleSize", 2, 1)) {
    shape[scales.size()] = shape[scales.size()] * scale;
    scales.push_back(static_cast<double>(scale));
  }
  resample_by(node, scales, shape);
}

}  // namespace

bool interpolates(const Node& node) {
  return node.integer("InterpolationMode") == DML_INTERPOLATION_MODE_LINEAR;
}

Expr share_of(const ops::Taps& taps, const Expr& pixel) {
  Expr share = ir::number(DataType::f32, 0);
  for (const ops::Tap& tap : taps)
    share = share + ir::select(tap.exists & ir::eq(tap.pixel, pixel), tap.weight, 0);
  return share;
}

Rules resampling_rules() {
  using enum Types;
  return {
      {DML_OPERATOR_UPSAMPLE_2D, numbers, upsample},
      {DML_OPERATOR_RESAMPLE, numbers, resample},
      {DML_OPERATOR_RESAMPLE1, numbers, resample},
      {DML_OPERATOR_RESAMPLE2, numbers, resample},
      {DML_OPERATOR_RESAMPLE3, numbers, resample},
      {DML_OPERATOR_RESAMPLE_GRAD, floats, resample_gradient},
      {DML_OPERATOR_RESAMPLE_GRAD1, floats, resample_gradient},
  };
}

}  // namespace nnpass::directml
