// What an operator's function is given: one description, its inputs, and a graph to add to.
// Tensors are named by their fields without the "Tensor": "Input", "Filter". Errors name the fields.
#pragma once

#include "apps/directml/description.h"
#include "frontend/ops/algebra.h"
#include "frontend/ops/extension.h"
#include "frontend/ops/functions.h"

namespace nnpass::directml {

using Operands = std::vector<std::optional<Operand>>;
using Attributes = std::map<std::string, ops::Attribute>;

struct Node {
  ops::Builder& graph;
  const Description& description;
  std::string name;
  const ops::Extension* extension = nullptr;
  /// By slot.
  Operands inputs;
  /// What the outputs' buffers held before, where `updates_outputs` says that it matters and they are bound.
  Operands before;
  Operands outputs;

  /// Whether the struct has that field, and a tensor in it is given.
  bool has(std::string_view field) const;
  const Tensor& tensor(std::string_view field) const;
  Shape shape(std::string_view field) const { return tensor(field).shape(); }
  DataType type(std::string_view field) const { return tensor(field).type; }
  /// The output that is meant where no field is named.
  std::string_view main_output() const { return has("OutputGradient") ? "OutputGradient" : "Output"; }
  Shape shape() const { return shape(main_output()); }
  DataType type() const { return type(main_output()); }

  Operand input(std::string_view field = "Input") const;
  /// With leading dimensions of 1 dropped or added.
  Operand input(std::string_view field, int64_t rank) const;
  /// Must have those sizes, but for leading dimensions of 1.
  Operand shaped(std::string_view field, const Shape& shape) const;
  /// Must broadcast to those sizes. If it is left out, it is that number.
  Expr spread(std::string_view field, const Shape& shape, const Expr& otherwise = 0) const;
  /// What that output's buffer held before, or zeros.
  Operand previous(std::string_view field) const;

  int64_t integer(std::string_view field) const { return integers(field).at(0); }
  int64_t positive(std::string_view field) const { return integers(field, 1, 1)[0]; }
  bool flag(std::string_view field) const { return integer(field) != 0; }
  const Integers& integers(std::string_view field) const { return description.integers.at(field); }
  /// Must have `count` entries, from `least` to the largest int32.
  const Integers& integers(std::string_view field, size_t count, int64_t least) const;
  /// "StartPadding" or "EndPadding". They are unsigned, but callers put negative numbers in them.
  Integers padding(std::string_view field, size_t count) const;
  double real(std::string_view field) const { return description.reals.at(field).at(0); }
  const std::vector<double>& reals(std::string_view field, size_t count) const;
  /// A float, or a DML_SCALAR_UNION whose type is in `type_field`, as an element of the output.
  Expr constant(std::string_view field, std::string_view type_field) const;
  /// "Axis" and "Axes", which must be those of a tensor of that rank. There may be no axes.
  int axis(int rank) const;
  Integers axes(int rank) const;

  /// One of nnpass's own operators, which is where a plug-in's kernels come in.
  std::vector<Operand> onnx_outputs(std::string_view type, const Operands& operands, Attributes attributes,
                                    const std::vector<bool>& wanted) const;
  Operand onnx(std::string_view type, const Operands& operands, Attributes attributes = {}) const {
    return onnx_outputs(type, operands, std::move(attributes), {true})[0];
  }
  /// After the fused activation, if there is one.
  Operand activated(const Operand& x) const;

  /// Must have that tensor's sizes, but for leading dimensions of 1, and is converted to its type. Nothing
  /// happens if it is left out.
  void output(std::string_view field, const Operand& x);
  void output(const Operand& x) { output(main_output(), x); }
  void output_at(size_t slot, const Operand& x);
};

}  // namespace nnpass::directml
