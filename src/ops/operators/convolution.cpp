#include "base/integers.h"
#include "ops/operator.h"
#include "ops/window.h"

namespace nnpass::ops {
namespace {

/// The bias of an output channel, which is zero if there is no such input.
Operand bias_of(const Call& call, int input, const Expr& channels) {
  const DataType type = call.input(0).type;
  if (!call.has_input(input)) return {type, {channels}, ir::number(type, 0)};
  return call.graph.shaped(call.input_like(input), {channels}, "the bias");
}

void conv(Call& call) {
  const Operand& x = call.input(0);
  const Operand& weights = call.input_like(1);
  const Operand bias = bias_of(call, 2, weight_sizes(call, x, weights)[0]);
  call.output(convolve(call, x, weights, x.type,
                       [&](const Expr& sum, const Index& at) { return sum + bias.at({at[1]}); }));
}

/// Here the window slides over the output, and `output` is the picture that results.
Window transposed_window(const Call& call, const Shape& picture, const Integers& taps) {
  Window window = Window::from_attributes(call, taps);
  const std::string padding = call.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  const Integers extra = window_attribute(call, "output_padding", taps.size(), 0);
  Shape stated = ir::to_shape(call.integers("output_shape"));
  if (stated.size() == taps.size() + 2) stated = part_of(stated, 2);
  require(stated.empty() || stated.size() == taps.size(), "output_shape must have {} entries", taps.size());
  for (int i = 0; i < window.rank(); ++i) {
    const Expr whole = (picture[i] - 1) * window.strides[i] + extra[i] + window.reach(i);
    if (stated.empty() && !padding.starts_with("SAME")) {
      if (padding == "VALID") window.pads_before[i] = window.pads_after[i] = 0;
      window.output.push_back(whole - window.pads_before[i] - window.pads_after[i]);
    } else {
      window.output.push_back(stated.empty() ? picture[i] * window.strides[i] : stated[i]);
      const Expr total = ir::max(whole - window.output[i], 0);
      window.pads_before[i] = padding == "SAME_UPPER" ? total / 2 : (total + 1) / 2;
    }
    call.graph.expect(ir::le(0, window.output[i]), [] { return "the pads are larger than the output"; });
  }
  return window;
}

/// With stride s, the outputs at positions p, p + s, p + 2s... use only every s-th tap. So each such phase
/// is an ordinary convolution, and all of them are one convolution with more output channels. Those run
/// (group, phase, channel), so that neighbouring channels stay together when the phases are interleaved.
struct Phases {
  explicit Phases(const Window& transposed) : window(transposed), strides(ir::to_shape(window.strides)) {
    for (int i = 0; i < window.rank(); ++i) {
      dilations.push_back(window.strides[i] == 1 ? window.dilations[i] : 1);
      const int64_t count =
          window.strides[i] == 1 ? window.taps[i] : ceil_div(window.reach(i), window.strides[i]);
      const int64_t overlap = (count - 1) * dilations[i];
      // What the padding cuts off is not computed.
      const Expr skipped = ir::min(window.pads_before[i] / strides[i], overlap);
      taps.emplace_back(count);
      pads.push_back(overlap - skipped);
      crop.push_back(window.pads_before[i] - skipped * strides[i]);
      picture.push_back(ir::ceil_div(window.output[i] + crop[i], strides[i]));
    }
  }

  Expr count() const { return ir::element_count(strides); }

  /// From ONNX's (input channel, output channel in its group, tap...).
  Operand weights(const Operand& original, int64_t groups) const {
    const Expr inputs = original.shape[0] / groups;
    const Expr& outputs = original.shape[1];
    return tabulate(original.type, joined({outputs * groups * count(), inputs}, taps), [&](const Index& at) {
      const Index phase = ir::unravel(at[0] / outputs % count(), strides);
      Index source = {at[0] / (outputs * count()) * inputs + at[1], at[0] % outputs};
      Expr exists = ir::boolean(true);
      for (int i = 0; i < window.rank(); ++i) {
        const Expr offset = phase[i] + (taps[i] - 1 - at[i + 2]) * dilations[i] * strides[i];
        source.push_back(offset / window.dilations[i]);
        exists = exists & ir::eq(offset % window.dilations[i], 0) & ir::lt(offset, window.reach(i));
      }
      return ir::guarded(exists, original.at(source));
    });
  }

  Operand interleaved(const Operand& y, const Expr& group_size) const {
    return tabulate(y.type, joined({y.shape[0], y.shape[1] / count()}, window.output), [&](Index at) {
      Index phase;
      for (int i = 0; i < window.rank(); ++i) {
        phase.push_back((at[i + 2] + crop[i]) % strides[i]);
        at[i + 2] = (at[i + 2] + crop[i]) / strides[i];
      }
      const Expr run = at[1] / group_size * count() + ir::ravel(phase, strides);
      return y.at(replaced(at, 1, run * group_size + at[1] % group_size));
    });
  }

  const Window& window;
  Shape strides;
  Shape taps;
  Integers dilations;
  Shape pads;
  Shape crop;
  Shape picture;
};

void conv_transpose(Call& call) {
  const Operand& original = call.input_like(1);
  const Integers sizes = weight_sizes(call, call.input(0), original);
  const Operand x = call.graph.shaped(call.input(0), replaced(call.input(0).shape, 1, sizes[0]),
                                      "for these weights the input");
  const int64_t groups = call.positive("group", 1);
  require(sizes[0] > 0 && sizes[0] % groups == 0, "{} input channels do not divide into {} groups", sizes[0],
          groups);
  const Window window = transposed_window(call, part_of(x.shape, 2), {sizes.begin() + 2, sizes.end()});
  const Phases phases(window);
  const Operand weights = phases.weights(original, groups);
  call.graph.check_shape(weights.shape);
  const Operand bias = bias_of(call, 2, Expr(sizes[1]) * groups);
  const Operand stored =
      tabulate(x.type, joined({x.shape[0], weights.shape[0]}, phases.picture), [&](const Index& at) {
        return ir::result(0, x.type) +
               bias.at({at[1] / (phases.count() * sizes[1]) * sizes[1] + at[1] % sizes[1]});
      });
  const ir::Conv core = {{x},        weights, groups, Integers(window.taps.size(), 1), phases.dilations,
                         phases.pads};
  call.output(phases.interleaved(call.graph.compute(core, stored), sizes[1]));
}

void columns_to_image(Call& call) {
  const Operand& x = call.input(0, 3);
  const Shape picture = call.sizes(1);
  const Integers taps = call.integers(2);
  require(picture.size() == taps.size() && taps.size() <= 6,
          "image_shape and block_shape must have one length, up to 6");
  const Window window = Window::over(call, picture, taps);
  const Shape block = ir::to_shape(taps);
  const Expr channels = x.shape[1] / ir::element_count(block);
  call.graph.shaped(x, {x.shape[0], channels * ir::element_count(block), ir::element_count(window.output)},
                    "the input");
  const Shape shape = joined({x.shape[0], channels}, picture);
  const Index at = ir::axes(shape);
  const Index tap = ir::axes(block, static_cast<int>(shape.size()));
  Index place;
  Expr exists = ir::boolean(true);
  for (int i = 0; i < window.rank(); ++i) {
    const Expr offset = at[i + 2] + window.pads_before[i] - tap[i] * window.dilations[i];
    place.push_back(offset / window.strides[i]);
    exists = exists & ir::eq(offset % window.strides[i], 0) & ir::inside(place[i], window.output[i]);
  }
  const Expr row = ir::ravel(joined({at[1]}, tap), joined({channels}, block));
  const Expr element = ir::guarded(exists, x.at({at[0], row, ir::ravel(place, window.output)}));
  call.output(call.graph.compute(ir::Reduce::sum(block, element), {x.type, shape, ir::result(0, x.type)}));
}

}  // namespace

Operators convolution_operators() {
  using enum Types;
  return {
      {"Conv", 2, 3, floats, "auto_pad dilations group kernel_shape pads strides", conv},
      {"ConvTranspose", 2, 3, floats,
       "auto_pad dilations group kernel_shape output_padding output_shape pads strides", conv_transpose},
      {"Col2Im", 3, 3, numbers, "dilations pads strides", columns_to_image},
  };
}

}  // namespace nnpass::ops
