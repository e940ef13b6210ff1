// The sliding window of convolutions and pools.
#pragma once

#include "apps/directml/operators/node.h"
#include "frontend/ops/window.h"

namespace nnpass::directml {

/// A tensor as (batch, channel, spatial...), with DimensionCount spatial dimensions.
Operand picture_in(const Node& node, std::string_view field = "Input");
/// A tensor's last DimensionCount sizes.
Shape picture_sizes(const Node& node, std::string_view field);

/// DirectML's window has as many places as the output has pixels, whatever EndPadding says, and its padding
/// may be negative. ONNX's operators are given a padding for at least those places, and their result is cut.
class Window {
 public:
  /// What a tap gives, of the window at (batch, channel, place...).
  using Term = std::function<Expr(const Index& at, const Index& tap)>;

  Window(const Node& node, Shape picture, const Integers& taps, const Shape& places);

  /// ONNX's strides, dilations and pads.
  Attributes attributes() const;
  /// Of the result of an operator with those attributes.
  Operand cut(Operand y) const;

  /// Whether it has one place, where it covers the picture exactly.
  bool is_whole_picture() const;
  /// Where in the picture a tap lies.
  Index source(const Index& place, const Index& tap) const { return given_.source(place, tap); }
  /// How many taps lie in the picture.
  Expr taps_inside(const Index& place) const;
  /// A result, with `value` at the places where no tap does.
  Operand where_empty(const Operand& y, double value) const;
  /// For each pixel, the sum of the terms of all taps that lie on it. `planes` is (batch, channel).
  Operand summed_back(const Shape& planes, const Term& term) const;

 private:
  const Node& node_;
  Shape picture_;
  ops::Window given_;
  // For ONNX: its pads, the places that it has, and how many of them come before ours.
  Integers pads_;
  Shape computed_;
  Shape skipped_;
};

/// The filter of a forward convolution of `x`, checked against it and GroupCount.
Operand forward_filter(const Node& node, const Operand& x);
/// ONNX's Conv or ConvInteger, at that many places.
Operand convolved(const Node& node, std::string_view type, const Operands& operands, const Shape& places);
/// A tensor with one element for each of that many channels, or one for all, as a vector.
std::optional<Operand> per_channel(const Node& node, std::string_view field, const Expr& channels);

}  // namespace nnpass::directml
