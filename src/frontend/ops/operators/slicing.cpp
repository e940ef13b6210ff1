// Operators that take parts of tensors, join them, or pad them.
#include <algorithm>

#include "frontend/ops/functions.h"
#include "frontend/ops/limits.h"
#include "frontend/ops/operator.h"

namespace nnpass::ops {
namespace {

/// From an input, or from the attribute that older opsets have in its place.
Shape listed_sizes(const Call& call, int input, const std::string& attribute) {
  if (call.has_input(input)) return call.sizes(input);
  Shape sizes;
  for (const int64_t size : call.integers(attribute))
    sizes.emplace_back(std::clamp(size, -2 * kMaxElements, 2 * kMaxElements));
  return sizes;
}

void concat(Call& call) {
  std::vector<Operand> parts;
  for (int i = 0; i < call.input_count(); ++i) parts.push_back(call.input_like(i));
  call.output(call.graph.concat(parts, call.axis(rank_of(parts[0]), std::nullopt)));
}

void split(Call& call) {
  const Operand& x = call.input(0);
  const int axis = call.axis(rank_of(x), 0);
  const int count = call.output_count();
  require(count > 0 && call.integer("num_outputs", count) == count, "num_outputs differs from its {} outputs",
          count);
  Shape sizes = listed_sizes(call, 1, "split");
  if (sizes.empty()) {
    sizes.assign(count, ir::ceil_div(x.shape[axis], count));
    if (call.opset >= 18) sizes.back() = x.shape[axis] - sizes[0] * (count - 1);
  }
  require(std::ssize(sizes) == count, "there are {} sizes for {} outputs", sizes.size(), count);
  Expr start = 0;
  for (int i = 0; i < count; ++i) {
    call.graph.expect(ir::le(0, sizes[i]),
                      [&] { return fmt::format("part {} has the size {}", i, call.graph.text(sizes[i])); });
    call.output(i, sliced(x, axis, start, sizes[i]));
    start = start + sizes[i];
  }
  call.graph.same(start, x.shape[axis], "the parts' total and the axis's size");
}

void slice(Call& call) {
  Operand x = call.input(0);
  require(call.has_input(1) || call.has("starts"), "the starts are missing");
  const Shape starts = listed_sizes(call, 1, "starts");
  const Shape ends = listed_sizes(call, 2, "ends");
  Integers axes = call.integers(3, "axes");
  axes = checked_axes(axes.empty() ? integers_between(0, std::ssize(starts)) : axes, rank_of(x));
  const Integers steps = call.has_input(4) ? call.integers(4) : Integers(starts.size(), 1);
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
          "starts, ends, axes and steps differ in length");
  for (size_t i = 0; i < axes.size(); ++i) {
    require(steps[i] != 0, "a step is zero");
    const auto axis = static_cast<int>(axes[i]);
    const Expr extent = x.shape[axis];
    const auto place = [&](const Expr& given, const Expr& low, const Expr& high) {
      return ir::clamp(ir::select(ir::lt(given, 0), given + extent, given), low, high);
    };
    const bool forward = steps[i] > 0;
    const Expr start = place(starts[i], 0, forward ? extent : extent - 1);
    const Expr distance =
        forward ? place(ends[i], 0, extent) - start : start - place(ends[i], -1, extent - 1);
    x = sliced(x, axis, start, ir::max(ir::ceil_div(distance, std::abs(steps[i])), 0), steps[i]);
  }
  call.output(x);
}

/// Where a position outside the tensor takes its element from.
Expr padded_source(const std::string& mode, const Expr& position, const Expr& extent) {
  if (mode == "edge") return ir::clamp(position, 0, extent - 1);
  if (mode == "wrap") return position % extent;
  const Expr last = extent - 1;
  const Expr distance = abs(position);
  const Expr within_period = ir::le(distance, 2 * last).is(1) ? distance : distance % ir::max(2 * last, 1);
  return ir::min(within_period, 2 * last - within_period);
}

Operand padded(const Operand& x, const Shape& before, const Shape& shape, const std::string& mode,
               const Expr& filler) {
  if (ir::element_count(x.shape).is(0)) return {x.type, shape, filler};
  return tabulate(x.type, shape, [&](Index at) {
    for (size_t i = 0; i < at.size(); ++i) {
      at[i] = at[i] - before[i];
      if (mode != "constant" && !ir::inside(at[i], x.shape[i]).is(1))
        at[i] = padded_source(mode, at[i], x.shape[i]);
    }
    return mode == "constant" ? ir::guarded(ir::inside(at, x.shape), x.at(at), filler) : x.at(at);
  });
}

void pad(Call& call) {
  Operand x = call.input(0);
  const std::string mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Shape pads = listed_sizes(call, 1, "pads");
  const Integers axes =
      call.has_input(3) ? checked_axes(call.integers(3), rank_of(x)) : integers_between(0, rank_of(x));
  require(pads.size() == 2 * axes.size(), "there must be {} pads, not {}", 2 * axes.size(), pads.size());
  Shape before(x.shape.size(), 0);
  Shape shape = x.shape;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    const Expr& after = pads[axes.size() + i];
    before[axis] = pads[i];
    shape[axis] = shape[axis] + pads[i] + after;
    if (mode == "constant") continue;
    // A negative pad crops first, and the others repeat what is left.
    x = sliced(x, axis, -ir::min(pads[i], 0), x.shape[axis] + ir::min(pads[i], 0) + ir::min(after, 0));
    before[axis] = ir::max(pads[i], 0);
    call.graph.expect(ir::lt(0, x.shape[axis]) | ir::eq(shape[axis], 0),
                      [&] { return fmt::format("axis {} is empty, so it has nothing to repeat", axis); });
  }
  Expr filler = ir::number(x.type, call.real("value", 0));
  if (call.has_input(2) && !ir::element_count(call.input_like(2).shape).is(0)) filler = call.scalar(2);
  call.output(padded(x, before, shape, mode, filler));
}

void center_crop_pad(Call& call) {
  const Operand& x = call.input(0);
  const Shape sizes = call.sizes(1);
  const Integers axes =
      call.has("axes") ? checked_axes(call.integers("axes"), rank_of(x)) : integers_between(0, rank_of(x));
  require(sizes.size() == axes.size(), "there are {} sizes for {} axes", sizes.size(), axes.size());
  Shape before(x.shape.size(), 0);
  Shape shape = x.shape;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr growth = sizes[i] - x.shape[axes[i]];
    before[axes[i]] = ir::select(ir::lt(growth, 0), -(-growth / 2), growth / 2);
    shape[axes[i]] = sizes[i];
  }
  call.output(padded(x, before, shape, "constant", ir::number(x.type, 0)));
}

/// Of Windows ML's models. `border` is left, top, right and bottom, and `scale` a height and a width.
void crop(Call& call) {
  Operand x = call.input(0, 4);
  const Shape border = listed_sizes(call, 1, "border");
  const Shape sizes = listed_sizes(call, 1, "scale");
  require(border.size() == 4 && (sizes.empty() || sizes.size() == 2), "border needs 4 entries, and scale 2");
  for (const int side : {0, 1}) {
    const Expr extent = x.shape[2 + side];
    const Expr& start = border[1 - side];
    const Expr size = sizes.empty() ? extent - start - border[3 - side] : sizes[side];
    call.graph.expect(ir::le(0, start) & ir::le(0, size) & ir::le(start + size, extent), [&] {
      return fmt::format("the part does not lie within {}", call.graph.text(call.input(0).shape));
    });
    x = sliced(x, 2 + side, start, size);
  }
  call.output(x);
}

void triangle(Call& call) {
  const Operand& x = call.input_of_rank_from(0, 2);
  const int last = rank_of(x) - 1;
  if (call.has_input(1)) call.indices(1);
  const Expr diagonal = call.has_input(1) ? ir::cast(DataType::index, call.scalar(1)) : 0;
  const Expr k = ir::clamp(diagonal, -x.shape[last - 1], x.shape[last]);
  const Index at = ir::axes(x.shape);
  const Expr offset = at[last] - at[last - 1];
  call.output(with_element(
      x, ir::select(call.flag("upper", true) ? ir::le(k, offset) : ir::le(offset, k), x.element, 0)));
}

}  // namespace

Operators slicing_operators() {
  using enum Types;
  return {
      {"Concat", 1, kMany, any, "axis", concat},
      {"Split", 1, 2, any, "axis num_outputs split", split},
      {"Slice", 1, 5, any, "axes ends starts", slice},
      {"Pad", 1, 4, any, "mode pads value", pad},
      {"CenterCropPad", 2, 2, any, "axes", center_crop_pad},
      {"Crop", 1, 1, any, "border scale", crop},
      {"Trilu", 1, 2, any, "upper", triangle},
  };
}

}  // namespace nnpass::ops
