#include "apps/directml/operators/table.h"
#include "apps/directml/operators/windows.h"

namespace nnpass::directml {
namespace {

/// For a true convolution, in which the taps run backwards.
Operand mirrored(Operand filter) {
  for (int i = 2; i < ops::rank_of(filter); ++i)
    filter = ops::sliced(filter, i, filter.shape[i] - 1, filter.shape[i], -1);
  return filter;
}

/// The sizes that are computed. OutputPadding is zeros after them, with no bias.
Shape computed_sizes(const Node& node) {
  Shape sizes = picture_sizes(node, "Output");
  for (size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] = sizes[i] - node.integers("OutputPadding", sizes.size(), 0)[i];
    require(sizes[i].as_int() > 0, "OutputPadding leaves nothing of OutputTensor");
  }
  return sizes;
}

/// `y` from `start` on in a picture of those sizes, and `around` elsewhere.
Operand placed(const Operand& y, const Index& start, const Shape& sizes, const Expr& around) {
  return ops::tabulate(y.type, ops::joined(ops::part_of(y.shape, 0, 2), sizes), [&](Index at) {
    for (size_t i = 0; i < start.size(); ++i) at[i + 2] = at[i + 2] - start[i];
    return ir::guarded(ir::inside(at, y.shape), y.at(at), around);
  });
}

/// The operands are ONNX's. Where no tap reaches, there is only the bias.
Operand convolved_backward(const Node& node, const Operands& operands, const Shape& sizes) {
  const size_t rank = sizes.size();
  const Integers& strides = node.integers("Strides", rank, 1);
  const Integers& dilations = node.integers("Dilations", rank, 1);
  Integers pads = node.padding("StartPadding", rank);
  Integers extra;
  Index start;
  for (size_t i = 0; i < rank; ++i) {
    start.emplace_back(std::max<int64_t>(-pads[i], 0));
    pads[i] = std::max<int64_t>(pads[i], 0);
    const Expr whole =
        (operands[0]->shape[i + 2] - 1) * strides[i] + (operands[1]->shape[i + 2] - 1) * dilations[i] + 1;
    const int64_t surplus = *(whole - pads[i] - ir::max(sizes[i] - start[i], 1)).as_int();
    pads.push_back(std::max<int64_t>(surplus, 0));
    extra.push_back(std::max<int64_t>(-surplus, 0));
  }
  const Operand y = node.onnx("ConvTranspose", operands,
                              {{"strides", strides},
                               {"dilations", dilations},
                               {"pads", pads},
                               {"output_padding", extra},
                               {"group", node.positive("GroupCount")}});
  return placed(y, start, sizes, operands.size() > 2 ? operands[2]->at({ir::axis(1, y.shape[1])}) : 0);
}

void convolution(Node& node) {
  const Operand x = picture_in(node);
  const bool is_forward = node.integer("Direction") == DML_CONVOLUTION_DIRECTION_FORWARD;
  Operand filter = is_forward ? forward_filter(node, x) : picture_in(node, "Filter");
  if (node.integer("Mode") == DML_CONVOLUTION_MODE_CONVOLUTION) filter = mirrored(filter);
  const int64_t groups = node.positive("GroupCount");
  require(is_forward || (filter.shape[0] == x.shape[1] && (x.shape[1] % groups).is(0)),
          "going backward, FilterTensor's first size must be InputTensor's channels, and a multiple of "
          "GroupCount");
  Operands inputs = {x, filter};
  if (node.has("Bias"))
    inputs.push_back(per_channel(node, "Bias", is_forward ? filter.shape[0] : filter.shape[1] * groups));
  const Shape sizes = computed_sizes(node);
  const Operand y =
      is_forward ? convolved(node, "Conv", inputs, sizes) : convolved_backward(node, inputs, sizes);
  node.output(node.activated(placed(y, {}, picture_sizes(node, "Output"), 0)));
}

void gemm(Node& node) {
  const int rank = std::max(static_cast<int>(node.shape().size()), 2);
  const auto factor = [&](std::string_view field, std::string_view transform) {
    const Operand x = node.input(field, rank);
    return node.integer(transform) == DML_MATRIX_TRANSFORM_NONE ? x
                                                                : ops::with_axis_moved(x, rank - 1, rank - 2);
  };
  const Operand a = factor("A", "TransA");
  const Operand b = factor("B", "TransB");
  require(a.shape.back() == b.shape[rank - 2], "after TransA and TransB, ATensor is {} and BTensor is {}",
          node.graph.text(a.shape), node.graph.text(b.shape));
  with_context("ATensor and BTensor", [&] {
    node.graph.common_shape(ops::part_of(a.shape, 0, rank - 2), ops::part_of(b.shape, 0, rank - 2));
  });
  Operand y = node.onnx("MatMul", {a, b});
  y.element = y.element * ops::like(y.element, node.real("Alpha"));
  const Expr addend = node.spread("C", y.shape);
  if (node.has("C") && node.real("Beta") != 0)
    y.element = y.element + addend * ops::like(addend, node.real("Beta"));
  node.output(node.activated(y));
}

}  // namespace

Rules product_rules() {
  return {
      {DML_OPERATOR_CONVOLUTION, Types::floats, convolution},
      {DML_OPERATOR_GEMM, Types::floats, gemm},
  };
}

}  // namespace nnpass::directml
