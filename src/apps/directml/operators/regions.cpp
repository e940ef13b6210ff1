// Regions of interest. Each is cut into bins, and a bin's value comes from a grid of samples.
#include <algorithm>
#include <cmath>

#include "apps/directml/operators/resampling.h"
#include "apps/directml/operators/table.h"

namespace nnpass::directml {
namespace {

using Step = std::function<Expr(const Expr& i, const Expr& so_far)>;

Expr float_of(const Expr& x) { return ir::cast(DataType::f32, x); }

/// A fold whose number of steps comes from data, and is at most `most`.
Expr fold_first(const Expr& count, const Expr& most, const Expr& initial, const Step& step) {
  return ir::fold(most, initial, [&](const Expr& i, const Expr& so_far) {
    return ir::select(ir::lt(ir::cast(DataType::i32, i), ir::cast(DataType::i32, count)), step(i, so_far),
                      so_far);
  });
}

/// Unlike ONNX's MaxRoiPool, it rounds halves to even, and finds the bins' ends in integers.
void roi_pool(Node& node) {
  const Operand x = node.input("Input", 4);
  const Operand regions = node.shaped("ROI", {node.input("ROI", 2).shape[0], 5});
  const Shape shape =
      ops::joined({regions.shape[0], x.shape[1]}, ir::to_shape(node.integers("PooledSize", 2, 1)));
  node.graph.check_shape(shape);
  const Index at = ir::axes(shape);
  const auto edge = [&](int i) {
    const Expr place = regions.at({at[0], i}) * ir::number(DataType::f32, node.real("SpatialScale"));
    return ops::clamped_position(ops::round_even(place), -(1 << 24), 1 << 24);
  };
  Index first;
  Shape count;
  for (int i = 2; i < 4; ++i) {
    const Expr start = edge(4 - i);
    const Expr size = ir::max(edge(6 - i) - start + 1, 1);
    first.push_back(ir::clamp(start + at[i] * size / shape[i], 0, x.shape[i]));
    count.push_back(ir::clamp(start + ir::ceil_div((at[i] + 1) * size, shape[i]), 0, x.shape[i]) -
                    first.back());
  }
  const Expr batch = ops::clamped_position(regions.at({at[0], 0}), 0, x.shape[0] - 1);
  const Expr largest =
      fold_first(count[0], x.shape[2], ops::lowest(x.type), [&](const Expr& row, const Expr& before) {
        return fold_first(count[1], x.shape[3], before, [&](const Expr& column, const Expr& so_far) {
          return ir::max(so_far, x.at({batch, at[1], ir::min(first[0] + row, x.shape[2] - 1),
                                       ir::min(first[1] + column, x.shape[3] - 1)}));
        });
      });
  node.output({x.type, shape, ir::select(ir::lt(0, count[0]) & ir::lt(0, count[1]), largest, 0)});
}

/// The samples of one bin along one of the picture's two axes.
class Samples {
 public:
  /// The picture has `extent` pixels, and the region `bins`.
  Samples(const Node& node, const Operand& edges, const Expr& region, int along, const Expr& extent,
          const Expr& bins, const Expr& bin)
      : extent_(extent),
        interpolates_(interpolates(node)),
        to_corners_(node.has("AlignRegionsToCorners") && node.flag("AlignRegionsToCorners")) {
    const auto setting = [&](std::string_view field, double usual = 0) {
      return ir::number(DataType::f32, node.has(field) ? node.real(field) : usual);
    };
    const int64_t fewest = node.positive("MinimumSamplesPerOutput");
    const int64_t limit = node.integer("MaximumSamplesPerOutput");
    require(fewest <= limit, "MaximumSamplesPerOutput is less than the minimum");
    const Expr scale = setting(along == 0 ? "SpatialScaleY" : "SpatialScaleX");
    const Expr start = edges.at({region, 1 - along}) * scale;
    const Expr size = edges.at({region, 3 - along}) * scale - start;
    count = fewest == limit ? float_of(fewest)
                            : ir::clamp(ops::ceil(ops::abs(size) / float_of(bins)), fewest, limit);

    const Expr gaps = float_of(bins) * count - (to_corners_ ? 1 : 0);
    const Expr is_lone = to_corners_ ? ir::eq(gaps, 0) : ir::boolean(false);
    const Expr half = ops::like(size, 0.5);
    spacing_ = size / ir::select(is_lone, 1, gaps);
    origin_ = start - setting("InputPixelOffset", 0.5);
    first_ = ir::select(is_lone, half, float_of(bin) * count - setting("OutputPixelOffset", -0.5));
    end_share = ir::select(is_lone, half, float_of(bin) / gaps);
    span = float_of(to_corners_ ? extent - 1 : extent);

    // Beyond the minimum, samples are nearly a pixel apart or more. So this many reach across the picture,
    // and the others of a bin that has more are all outside.
    most = std::clamp(*extent.as_int() + 6, fewest, limit);
    visited = ir::min(count, most);
    if (most.is(limit)) return;
    const Expr entry = ir::select(ir::lt(0, spacing_), -1, float_of(extent));
    const Expr outside = ops::floor((entry - position(0)) / spacing_) - 1;
    first_ = first_ + ir::select(ir::lt(visited, count), ir::clamp(outside, 0, count - visited), 0);
  }

  /// Over the samples that are visited.
  Expr fold(const Expr& initial, const Step& step) const { return fold_first(visited, most, initial, step); }

  /// As in Mask R-CNN, a sample less than a pixel beyond the edge takes the edge's value. Aligned to corners,
  /// as in TensorFlow, it is outside.
  Expr is_inside(const Expr& i) const {
    const Expr place = position(i);
    return to_corners_ ? ir::le(0, place) & ir::le(place, span) : ir::lt(-1, place) & ir::lt(place, span);
  }
  ops::Taps linear_taps(const Expr& i) const { return ops::clamped_taps(position(i), extent_); }
  ops::Taps taps(const Expr& i) const {
    if (interpolates_) return linear_taps(i);
    const Expr nearest = ops::floor(position(i) + ops::like(spacing_, 0.5));
    return {{ops::clamped_position(nearest, 0, extent_ - 1), float_of(1)}};
  }
  /// Those that give the picture's slope.
  ops::Taps slope_taps(const Expr& i) const {
    const ops::Taps around = linear_taps(i);
    const Expr weight = float_of(ir::le(0, position(i)));
    return {{around[0].pixel, -weight}, {around[1].pixel, weight}};
  }
  Expr share(const Expr& i, const Expr& pixel) const {
    return ir::select(is_inside(i), share_of(taps(i), pixel), 0);
  }

  Expr count;
  Expr visited;
  Expr most;
  /// The picture's size, or the distance between its corners. The gradient of a region's edges is for edges
  /// that are fractions of it.
  Expr span;
  /// For that gradient, how far the bin moves with the region's end.
  Expr end_share;

 private:
  Expr position(const Expr& i) const { return (first_ + float_of(i)) * spacing_ + origin_; }

  Expr extent_;
  bool interpolates_;
  bool to_corners_;
  Expr spacing_;
  Expr origin_;
  Expr first_;
};

/// What ROI_ALIGN and its gradient share. A bin's index is (region, channel, row, column).
struct Regions {
  /// By the fields of the tensors that have the sizes of ROI_ALIGN's input and output.
  Regions(const Node& given, std::string_view input, std::string_view output)
      : node(given), pictures(node.shape(input)), bins(node.shape(output)) {
    require(pictures.size() <= 4, "{}Tensor's DimensionCount must be 4", input);
    require(bins.size() == 4, "{}Tensor's DimensionCount must be 4", output);
    pictures = ops::joined(Shape(4 - pictures.size(), 1), pictures);
    edges = node.shaped("ROI", {node.input("ROI", 2).shape[0], 4});
    require(bins[0] == edges.shape[0] && bins[1] == pictures[1], "{}Tensor's Sizes must begin with {}",
            output, node.graph.text({edges.shape[0], pictures[1]}));
    const int64_t function = node.integer("ReductionFunction");
    averages = function == DML_REDUCE_FUNCTION_AVERAGE;
    require(averages || function == DML_REDUCE_FUNCTION_MAX, "ReductionFunction must be AVERAGE or MAX");
  }

  Samples along(int axis, const Expr& region, const Expr& bin) const {
    return {node, edges, region, axis, pictures[2 + axis], bins[2 + axis], bin};
  }
  Expr batch(const Expr& region) const {
    return ir::clamp(ir::cast(DataType::index, node.shaped("BatchIndices", {bins[0]}).at({region})), 0,
                     pictures[0] - 1);
  }

  const Node& node;
  Shape pictures;
  Shape bins;
  Operand edges;
  bool averages = false;
};

/// The grid of samples of one bin.
struct Bin {
  using Visit = std::function<Expr(const Expr& row, const Expr& column, const Expr& so_far)>;

  Bin(const Regions& all, const Index& index)
      : regions(all), at(index), rows(all.along(0, at[0], at[2])), columns(all.along(1, at[0], at[3])) {}

  Expr fold(const Expr& initial, const Visit& visit) const {
    return rows.fold(initial, [&](const Expr& row, const Expr& before) {
      return columns.fold(before,
                          [&](const Expr& column, const Expr& so_far) { return visit(row, column, so_far); });
    });
  }
  Expr count() const { return rows.count * columns.count; }
  Expr is_inside(const Expr& row, const Expr& column) const {
    return rows.is_inside(row) & columns.is_inside(column);
  }
  Expr mixed(const ops::Taps& down, const ops::Taps& across) const {
    const Operand x = regions.node.shaped("Input", regions.pictures);
    return ops::mix({down, across}, [&](const Index& pixel) {
      return x.at({regions.batch(at[0]), at[1], pixel[0], pixel[1]});
    });
  }
  Expr sample(const Expr& row, const Expr& column, const Expr& outside) const {
    return ir::select(is_inside(row, column), mixed(rows.taps(row), columns.taps(column)), outside);
  }

  const Regions& regions;
  Index at;
  Samples rows;
  Samples columns;
};

void roi_align(Node& node) {
  const Regions regions(node, "Input", "Output");
  const Bin bin(regions, ir::axes(regions.bins));
  const Expr outside = ir::number(DataType::f32, node.real("OutOfBoundsInputValue"));
  Expr y = bin.fold(ops::like(outside, regions.averages ? 0 : -INFINITY), [&](const Expr& row,
                                                                              const Expr& column,
                                                                              const Expr& so_far) {
    return ir::make(regions.averages ? ir::Op::add : ir::Op::max, {so_far, bin.sample(row, column, outside)});
  });
  if (regions.averages) {
    const Expr unvisited = bin.count() - bin.rows.visited * bin.columns.visited;
    y = (y + ir::select(ir::lt(0, unvisited), unvisited * outside, 0)) / bin.count();
  }
  node.output({node.type(), regions.bins, y});
}

/// For each bin, the number in its grid of the first of its largest samples.
Operand largest_samples(const Regions& regions) {
  const Bin bin(regions, ir::axes(regions.bins));
  // A fold carries one value, so that is the sample's bits, in their order as numbers, above its number.
  const Expr best =
      bin.fold(ir::number(DataType::u64, 0), [&](const Expr& row, const Expr& column, const Expr& so_far) {
        const Expr value = bin.sample(row, column, 0);
        const Expr bits = ir::bitcast(DataType::u32, value);
        const Expr rank = ir::select(ir::lt(value, 0), ~bits, bits | 0x80000000);
        const Expr number = ir::cast(DataType::u32, row * bin.columns.most + column);
        return ir::max(so_far, ir::make(ir::Op::shift_left, {ir::cast(DataType::u64, rank), 32}) |
                                   ir::cast(DataType::u64, ~number));
      });
  return regions.node.graph.store({DataType::u32, regions.bins, ~ir::cast(DataType::u32, best)});
}

class RegionGradients {
 public:
  explicit RegionGradients(const Node& node)
      : graph_(node.graph),
        regions_(node, node.has("OutputGradient") ? "OutputGradient" : "Input", "InputGradient"),
        gradient_(node.input("InputGradient")) {
    if (!regions_.averages) largest_ = largest_samples(regions_);
  }

  /// Each pixel gathers from the bins that read it, so that the sums have a fixed order.
  Operand of_pictures() const {
    const Index at = ir::axes(regions_.pictures);
    const Expr region = ir::axis(4, regions_.bins[0]);
    const Coverage down = coverage(0);
    const Coverage across = coverage(1);
    const auto term = [&](const Expr& row, const Expr& column) {
      const Bin bin(regions_, {region, at[1], row, column});
      Expr share =
          down.shares.at({region, at[2], row}) * across.shares.at({region, at[3], column}) / bin.count();
      if (!regions_.averages) {
        const Index sample = largest_of(bin);
        share = bin.rows.share(sample[0], at[2]) * bin.columns.share(sample[1], at[3]);
      }
      return ir::select(ir::ne(share, 0), share * gradient_.at(bin.at), 0);
    };
    const Expr sum = down.fold(region, at[2], float_of(0), [&](const Expr& row, const Expr& before) {
      return across.fold(region, at[3], before,
                         [&](const Expr& column, const Expr& so_far) { return so_far + term(row, column); });
    });
    return graph_.compute(
        ir::Reduce::sum({regions_.bins[0]}, ir::select(ir::eq(regions_.batch(region), at[0]), sum, 0)),
        {gradient_.type, regions_.pictures, ir::result(0, gradient_.type)});
  }

  Operand of_edges() const {
    const Shape over = ops::part_of(regions_.bins, 1);
    const Index at = ir::axes(regions_.edges.shape);
    const Bin bin(regions_, ops::joined({at[0]}, ir::axes(over, 2)));
    const Expr is_vertical = ir::eq(at[1] % 2, 1);
    const auto slope = [&](const Expr& row, const Expr& column) {
      const Expr down = bin.mixed(bin.rows.slope_taps(row), bin.columns.linear_taps(column));
      const Expr across = bin.mixed(bin.rows.linear_taps(row), bin.columns.slope_taps(column));
      return ir::select(bin.is_inside(row, column), ir::select(is_vertical, down, across), 0);
    };
    const auto add_slope = [&](const Expr& row, const Expr& column, const Expr& so_far) {
      return so_far + slope(row, column);
    };
    const Expr of_bin = regions_.averages ? bin.fold(float_of(0), add_slope) / bin.count()
                                          : slope(largest_of(bin)[0], largest_of(bin)[1]);
    const Expr end_share = ir::select(is_vertical, bin.rows.end_share, bin.columns.end_share);
    const Expr term = gradient_.at(bin.at) * of_bin * ir::select(ir::lt(at[1], 2), 1 - end_share, end_share);
    const Expr span = ir::select(is_vertical, bin.rows.span, bin.columns.span);
    return graph_.compute(ir::Reduce::sum(over, term),
                          ops::with_element(regions_.edges, ir::result(0, gradient_.type) * span));
  }

 private:
  /// Along one axis, which of a region's bins read a pixel.
  struct Coverage {
    Expr fold(const Expr& region, const Expr& pixel, const Expr& initial, const Step& step) const {
      const Expr start = first.at({region, pixel});
      const Expr& bins = shares.shape[2];
      return fold_first(last.at({region, pixel}) - start + 1, bins, initial,
                        [&](const Expr& i, const Expr& so_far) {
                          return step(ir::clamp(ir::cast(DataType::index, start) + i, 0, bins - 1), so_far);
                        });
    }

    /// By (region, pixel, bin), the pixel's share of all the bin's samples together.
    Operand shares;
    /// By (region, pixel), the ends of the bins in which that is not zero.
    Operand first;
    Operand last;
  };

  Coverage coverage(int axis) const {
    const Shape shape = {regions_.bins[0], regions_.pictures[2 + axis], regions_.bins[2 + axis]};
    const Index at = ir::axes(shape);
    const Samples samples = regions_.along(axis, at[0], at[2]);
    const Expr total = samples.fold(
        float_of(0), [&](const Expr& i, const Expr& so_far) { return so_far + samples.share(i, at[1]); });
    const Operand shares = graph_.store({DataType::f32, shape, total});
    const auto end = [&](ir::Op op, const Expr& otherwise) {
      const Expr bin = ir::cast(DataType::i32, ir::select(ir::ne(shares.element, 0), at[2], otherwise));
      return ops::Reduction(shape, {2}, false).apply(graph_, op, {DataType::i32, shape, bin});
    };
    return {shares, end(ir::Op::min, shape[2]), end(ir::Op::max, -1)};
  }

  /// Its row and column in the grid.
  Index largest_of(const Bin& bin) const {
    const Shape grid = {bin.rows.most, bin.columns.most};
    return ir::unravel(
        ir::clamp(ir::cast(DataType::index, largest_.at(bin.at)), 0, ir::element_count(grid) - 1), grid);
  }

  ops::Builder& graph_;
  Regions regions_;
  Operand gradient_;
  Operand largest_;
};

void roi_align_gradient(Node& node) {
  require(node.has("OutputGradient") || node.has("OutputROIGradient"),
          "OutputGradientTensor and OutputROIGradientTensor are both NULL");
  const RegionGradients gradients(node);
  if (node.has("OutputGradient")) node.output(gradients.of_pictures());
  if (node.has("OutputROIGradient")) node.output("OutputROIGradient", gradients.of_edges());
}

}  // namespace

Rules region_rules() {
  using enum Types;
  return {
      {DML_OPERATOR_ROI_POOLING, floats, roi_pool},
      {DML_OPERATOR_ROI_ALIGN, floats, roi_align},
      {DML_OPERATOR_ROI_ALIGN1, floats, roi_align},
      {DML_OPERATOR_ROI_ALIGN_GRAD, floats, roi_align_gradient},
  };
}

}  // namespace nnpass::directml
