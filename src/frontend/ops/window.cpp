#include "frontend/ops/window.h"

namespace nnpass::ops {

Integers window_attribute(const Call& call, const std::string& name, size_t count, int64_t least) {
  Integers values = call.integers(name);
  if (values.empty()) values.resize(count, least);
  require(values.size() == count, "{} must have {} entries, not {}", name, count, values.size());
  for (const int64_t value : values) {
    require(least <= value && value <= INT32_MAX, "{} must be from {} to {}, not {}", name, least, INT32_MAX,
            value);
  }
  return values;
}

Window Window::from_attributes(const Call& call, const Integers& taps) {
  const size_t rank = taps.size();
  for (const int64_t count : taps)
    require(0 < count && count <= INT32_MAX, "a window cannot have {} taps", count);
  const Shape pads = ir::to_shape(window_attribute(call, "pads", 2 * rank, 0));
  return {taps, window_attribute(call, "strides", rank, 1), window_attribute(call, "dilations", rank, 1),
          part_of(pads, 0, rank), part_of(pads, rank)};
}

Window Window::over(const Call& call, const Shape& picture, const Integers& taps) {
  Window window = from_attributes(call, taps);
  const std::string padding = call.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  for (int i = 0; i < window.rank(); ++i) {
    const int64_t stride = window.strides[i];
    Expr& before = window.pads_before[i];
    Expr& after = window.pads_after[i];
    if (padding.starts_with("SAME")) {
      window.output.push_back(ir::ceil_div(picture[i], stride));
      const Expr total = ir::max((window.output[i] - 1) * stride + window.reach(i) - picture[i], 0);
      before = padding == "SAME_UPPER" ? total / 2 : (total + 1) / 2;
      after = total - before;
      continue;
    }
    if (padding == "VALID") before = after = 0;
    const Expr room = picture[i] + before + after - window.reach(i);
    const bool rounds_up = call.flag("ceil_mode");
    call.graph.expect(ir::le(rounds_up ? 1 - stride : 0, room), [&] {
      return fmt::format("a window of {} does not fit in a size of {}", window.reach(i),
                         call.graph.text(picture[i] + before + after));
    });
    Expr count = room / stride + 1;
    if (rounds_up) {
      // A last window that would start beyond the picture is left out.
      const Expr last = ir::ceil_div(room, stride);
      count = ir::select(ir::lt(last * stride, picture[i] + before), last + 1, last);
    }
    window.output.push_back(count);
  }
  return window;
}

Index Window::source(const Index& output_at, const Index& tap) const {
  Index index;
  for (int i = 0; i < rank(); ++i)
    index.push_back(output_at[i] * strides[i] + tap[i] * dilations[i] - pads_before[i]);
  return index;
}

Integers weight_sizes(const Call& call, const Operand& x, const Operand& weights) {
  require(rank_of(x) >= 3 && rank_of(weights) == rank_of(x), "cannot convolve {} with weights of {}",
          call.graph.text(x.shape), call.graph.text(weights.shape));
  const auto sizes = ir::fixed_sizes(weights.shape);
  if (!sizes) call.graph.await_sizes("the shape of the weights", weights.shape);
  const Shape stated = ir::to_shape(call.integers("kernel_shape"));
  require(stated.empty() || stated == part_of(weights.shape, 2), "kernel_shape is {}, but the weights are {}",
          call.graph.text(stated), call.graph.text(weights.shape));
  return *sizes;
}

Operand convolve(const Call& call, const Operand& x, const Operand& weights, DataType type,
                 const Epilogue& epilogue) {
  const Integers sizes = weight_sizes(call, x, weights);
  const int64_t groups = call.positive("group", 1);
  require(sizes[0] % groups == 0, "{} output channels do not divide into {} groups", sizes[0], groups);
  const Expr channels = Expr(sizes[1]) * groups;
  call.graph.expect(ir::eq(x.shape[1], channels), [&] {
    return fmt::format("the input has {} channels, but the weights take {}", call.graph.text(x.shape[1]),
                       call.graph.text(channels));
  });
  const Window window = Window::over(call, part_of(x.shape, 2), {sizes.begin() + 2, sizes.end()});
  const Expr sum = channels.is(0) ? ir::number(x.type, 0) : ir::result(0, x.type);
  const Operand stored = tabulate(type, joined({x.shape[0], sizes[0]}, window.output),
                                  [&](const Index& at) { return epilogue(sum, at); });
  if (channels.is(0)) return call.graph.store(stored);
  const Operand source = broadcast(x, replaced(x.shape, 1, channels));
  return call.graph.compute(
      ir::Conv{{source}, weights, groups, window.strides, window.dilations, window.pads_before}, stored);
}

}  // namespace nnpass::ops
