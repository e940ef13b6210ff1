// The sliding window of convolutions and pools, and the convolution that several operators share.
#pragma once

#include "frontend/ops/algebra.h"
#include "frontend/ops/call.h"

namespace nnpass::ops {

/// Each list has one entry for each spatial dimension.
struct Window {
  Integers taps;
  Integers strides;
  Integers dilations;
  Shape pads_before;
  Shape pads_after;
  Shape output;

  /// From the attributes strides, dilations and pads. It leaves `output` empty.
  static Window from_attributes(const Call& call, const Integers& taps);
  /// With auto_pad and ceil_mode as well, over a picture of that shape.
  static Window over(const Call& call, const Shape& picture, const Integers& taps);

  int rank() const { return static_cast<int>(taps.size()); }
  /// From the first tap to the last.
  int64_t reach(int i) const { return (taps[i] - 1) * dilations[i] + 1; }
  /// Where in the picture a tap of an output lies.
  Index source(const Index& output_at, const Index& tap) const;
};

/// An attribute with `count` entries, none below `least`, which is also what they are if it is absent.
Integers window_attribute(const Call& call, const std::string& name, size_t count, int64_t least);

/// The fixed shape of convolution weights for `x`, checked against the attribute kernel_shape.
Integers weight_sizes(const Call& call, const Operand& x, const Operand& weights);

/// ONNX's Conv with the call's attributes, as type `type`.
Operand convolve(const Call& call, const Operand& x, const Operand& weights, DataType type,
                 const Epilogue& epilogue);

/// ONNX's AveragePool with the call's attributes.
Operand average_pooled(const Call& call, const Operand& x);

}  // namespace nnpass::ops
