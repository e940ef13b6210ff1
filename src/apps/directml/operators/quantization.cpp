// A quantised tensor "X" comes with "XScale" and perhaps "XZeroPoint", which broadcast to it.
#include "apps/directml/operators/pools.h"
#include "apps/directml/operators/table.h"
#include "apps/directml/operators/windows.h"
#include "frontend/ops/quantized_values.h"

namespace nnpass::directml {
namespace {

Expr as_real(const Expr& x) { return ir::cast(DataType::f32, x); }

void require_kind(const Slot& slot, Types types) {
  require(!slot.tensor || accepts(types, slot.tensor->type), "{}'s DataType must be one of the {}",
          slot.field, to_string(types));
}

void require_kind(const Node& node, const std::string& field, Types types) {
  if (node.has(field)) require_kind({field + "Tensor", node.tensor(field)}, types);
}

Expr scale_of(const Node& node, const std::string& field, const Shape& shape) {
  require_kind(node, field + "Scale", Types::floats);
  return as_real(node.spread(field + "Scale", shape));
}

Expr zero_of(const Node& node, const std::string& field, const Shape& shape) {
  require_kind(node, field, Types::integers);
  require(!node.has(field + "ZeroPoint") || node.type(field + "ZeroPoint") == node.type(field),
          "{0}ZeroPointTensor's DataType must be that of {0}Tensor", field);
  return node.spread(field + "ZeroPoint", shape);
}

/// Exact up to the conversion, even for 32-bit values.
Expr real_level(const Expr& quantized_value, const Expr& zero) {
  const DataType wide = byte_size(quantized_value.type()) < 4 ? DataType::i32 : DataType::i64;
  return as_real(ir::cast(wide, quantized_value) - ir::cast(wide, zero));
}

Operand dequantized(const Node& node, const std::string& field, const Operand& x) {
  return {DataType::f32, x.shape,
          real_level(x.element, zero_of(node, field, x.shape)) * scale_of(node, field, x.shape)};
}

/// Rounds, adds the zero point and saturates.
void output_levels(Node& node, const Shape& shape, const Expr& scaled, const Expr& zero) {
  require_kind(node, "Output", Types::integers);
  Expr quantized_value = ops::round_even(scaled) + as_real(zero);
  if (node.tensor("Output").four_bit)
    quantized_value =
        node.type() == DataType::i8 ? ir::clamp(quantized_value, -8, 7) : ir::clamp(quantized_value, 0, 15);
  node.output({DataType::f32, shape, quantized_value});
}

void output_quantized(Node& node, const Operand& y) {
  output_levels(node, y.shape, y.element / scale_of(node, "Output", y.shape),
                zero_of(node, "Output", y.shape));
}

/// QUANTIZE and DEQUANTIZE without a zero point are symmetric: zero is the middle of the type's range, as
/// ONNX Runtime's MatMulNBits counts on. For all other operators it is quantised value 0, as in ONNX.
Expr missing_zero_point(const Node& node, std::string_view quantized_values) {
  const DataType type = node.type(quantized_values);
  if (!node.has("QuantizationType") || !is_unsigned_integer(type)) return 0;
  const int64_t bits = node.tensor(quantized_values).four_bit ? 4 : 8 * byte_size(type);
  require(bits < 64, "{}Tensor needs a zero point, as its DataType is UINT64", quantized_values);
  return int64_t{1} << (bits - 1);
}

/// The scale and the zero point in slots 1 and 2. Where they are smaller than the input, each element is for
/// a block of it.
std::pair<Expr, Expr> block_parameters(const Node& node, std::string_view quantized_values) {
  const std::vector<Slot>& slots = node.description.inputs;
  if (node.has("QuantizationType")) {
    const int64_t count = node.integer("QuantizationType");
    require(count != DML_QUANTIZATION_TYPE_NONE, "QuantizationType cannot be NONE");
    require(node.integer("QuantizationTensorCount") == count,
            "for this QuantizationType, QuantizationTensorCount must be {}", count);
  }
  const Shape shape = node.shape("Input");
  const auto parameter = [&](size_t slot) {
    const Operand& given = *node.inputs[slot];
    require(given.shape.size() == shape.size(), "{} must have InputTensor's DimensionCount",
            slots[slot].field);
    Index at = ir::axes(shape);
    for (size_t i = 0; i < at.size(); ++i) {
      const Expr block = ir::ceil_div(shape[i], given.shape[i]);
      require(ir::ceil_div(shape[i], block) == given.shape[i],
              "{} is {}, which does not divide InputTensor's {} into blocks", slots[slot].field,
              node.graph.text(given.shape), node.graph.text(shape));
      at[i] = at[i] / block;
    }
    return given.at(at);
  };
  require(slots[1].tensor.has_value(), "{} is needed, as the scale", slots[1].field);
  require_kind(slots[1], Types::floats);
  if (slots.size() < 3 || !slots[2].tensor)
    return {as_real(parameter(1)), missing_zero_point(node, quantized_values)};
  require(slots[2].tensor->type == node.type(quantized_values), "{}'s DataType must be that of {}Tensor",
          slots[2].field, quantized_values);
  return {as_real(parameter(1)), parameter(2)};
}

void quantize(Node& node) {
  const auto [scale, zero] = block_parameters(node, "Output");
  output_levels(node, node.shape("Input"), as_real(node.input().element) / scale, zero);
}

void dequantize(Node& node) {
  require_kind(node, "Output", Types::floats);
  const auto [scale, zero] = block_parameters(node, "Input");
  node.output({node.type(), node.shape("Input"), real_level(node.input().element, zero) * scale});
}

void quantize_dynamically(Node& node) {
  require(byte_size(node.type()) == 1, "OutputTensor's DataType must be UINT8 or INT8");
  require(node.type("OutputZeroPoint") == node.type(),
          "OutputZeroPointTensor's DataType must be that of OutputTensor");
  require_kind(node, "OutputScale", Types::floats);
  const std::vector<Operand> y = node.onnx_outputs(
      "DynamicQuantizeLinear", {ops::converted(node.input(), DataType::f32)}, {}, {true, true, true});
  const auto in_range = [&](const Operand& quantized_values) {
    return node.type() == DataType::i8 ? ops::with_element(quantized_values, quantized_values.element - 128)
                                       : quantized_values;
  };
  node.output(in_range(y[0]));
  node.output("OutputScale", y[1]);
  node.output("OutputZeroPoint", in_range(y[2]));
}

void quantized_add(Node& node) {
  const Operand a = dequantized(node, "A", node.shaped("A", node.shape()));
  const Operand b = dequantized(node, "B", node.shaped("B", node.shape()));
  output_quantized(node, ops::with_element(a, a.element + b.element));
}

void quantized_average_pool(Node& node) {
  output_quantized(node, average_pool(node, dequantized(node, "Input", picture_in(node))));
}

/// In int32.
Operand multiplied_quantized_values(const Node& node) {
  const auto factor = [&](const std::string& field) {
    const Operand x = node.input(field, std::max<int64_t>(std::ssize(node.shape()), 2));
    return ops::levels_of(x, zero_of(node, field, x.shape));
  };
  const Operand a = factor("A");
  const Operand b = factor("B");
  return with_context("ATensor and BTensor", [&] { return ops::matmul(node.graph, a, b, DataType::i32); });
}

Operand scaled_product(const Node& node) {
  const Operand sums = multiplied_quantized_values(node);
  return {DataType::f32, sums.shape,
          as_real(sums.element) * (scale_of(node, "A", sums.shape) * scale_of(node, "B", sums.shape))};
}

void require_int32_output(const Node& node) {
  require(node.type() == DataType::i32, "OutputTensor's DataType must be INT32");
}

void integer_product(Node& node) {
  require_int32_output(node);
  node.output(multiplied_quantized_values(node));
}

void quantized_product(Node& node) { output_quantized(node, scaled_product(node)); }

void product_to_float(Node& node) {
  require_kind(node, "Output", Types::floats);
  const Operand y = scaled_product(node);
  node.output({node.type(), y.shape,
               node.has("Bias") ? y.element + as_real(node.spread("Bias", y.shape)) : y.element});
}

Operand convolved_quantized_values(const Node& node) {
  const Operand x = picture_in(node);
  const Operand filter = forward_filter(node, x);
  require_kind(node, "Filter", Types::integers);
  const auto zero =
      node.has("InputZeroPoint") ? std::optional(node.shaped("InputZeroPoint", {1})) : std::nullopt;
  return convolved(node, "ConvInteger",
                   {x, filter, zero, per_channel(node, "FilterZeroPoint", filter.shape[0])},
                   picture_sizes(node, "Output"));
}

void integer_convolution(Node& node) {
  require_int32_output(node);
  node.output(convolved_quantized_values(node));
}

void quantized_convolution(Node& node) {
  const Operand sums = convolved_quantized_values(node);
  const auto of_channel = [&](std::string_view field) {
    return per_channel(node, field, sums.shape[1])->at({ir::axis(1, sums.shape[1])});
  };
  require_kind(node, "Bias", Types::integers);
  require_kind(node, "FilterScale", Types::floats);
  const Expr total =
      node.has("Bias") ? sums.element + ir::cast(DataType::i32, of_channel("Bias")) : sums.element;
  const Expr scale = scale_of(node, "Input", sums.shape) * as_real(of_channel("FilterScale"));
  output_quantized(node, {DataType::f32, sums.shape, as_real(total) * scale});
}

}  // namespace

Rules quantization_rules() {
  using enum Types;
  using enum Agreement;
  return {
      {DML_OPERATOR_ELEMENT_WISE_QUANTIZE_LINEAR, numbers, quantize, mixed},
      {DML_OPERATOR_QUANTIZE, numbers, quantize, mixed},
      {DML_OPERATOR_ELEMENT_WISE_DEQUANTIZE_LINEAR, integers, dequantize, mixed},
      {DML_OPERATOR_DEQUANTIZE, integers, dequantize, mixed},
      {DML_OPERATOR_DYNAMIC_QUANTIZE_LINEAR, floats, quantize_dynamically, mixed},
      {DML_OPERATOR_ELEMENT_WISE_QUANTIZED_LINEAR_ADD, integers, quantized_add, mixed},
      {DML_OPERATOR_QUANTIZED_LINEAR_AVERAGE_POOLING, integers, quantized_average_pool, mixed},
      {DML_OPERATOR_MATRIX_MULTIPLY_INTEGER, integers, integer_product, mixed},
      {DML_OPERATOR_MATRIX_MULTIPLY_INTEGER_TO_FLOAT, integers, product_to_float, mixed},
      {DML_OPERATOR_QUANTIZED_LINEAR_MATRIX_MULTIPLY, integers, quantized_product, mixed},
      {DML_OPERATOR_CONVOLUTION_INTEGER, integers, integer_convolution, mixed},
      {DML_OPERATOR_QUANTIZED_LINEAR_CONVOLUTION, integers, quantized_convolution, mixed},
  };
}

}  // namespace nnpass::directml
