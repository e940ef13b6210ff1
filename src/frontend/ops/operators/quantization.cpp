// Integer products are exact, in int32.
#include "frontend/ops/algebra.h"
#include "frontend/ops/functions.h"
#include "frontend/ops/operator.h"
#include "frontend/ops/quantized_values.h"
#include "frontend/ops/small_floats.h"
#include "frontend/ops/window.h"

namespace nnpass::ops {
namespace {

/// A scale or zero point as an element over `shape`: one for all, one for each position along `axis`, or
/// one for each block along it.
Expr parameter_over(Builder& graph, const Operand& parameter, const Shape& shape, int64_t axis,
                    int64_t block = 0) {
  if (ir::element_count(parameter.shape).is(1)) return parameter.element;
  const int along = checked_axis(axis, static_cast<int>(shape.size()));
  const Index at = ir::axes(shape);
  if (block <= 0) return graph.shaped(parameter, {shape[along]}, "a scale or zero point").at({at[along]});
  return graph
      .shaped(parameter, replaced(shape, along, ir::ceil_div(shape[along], block)),
              "a blocked scale or zero point")
      .at(replaced(at, along, at[along] / block));
}

Expr as_f32(const Expr& x) { return ir::cast(DataType::f32, x); }
Expr as_i32(const Expr& x) { return ir::cast(DataType::i32, x); }
Expr zero_point(const Call& call, int input) { return call.has_input(input) ? call.scalar(input) : 0; }

/// Rounds `scaled`, adds the zero point and saturates.
Expr quantized(const Expr& scaled, const Expr& zero, ElementType to) {
  require(accepts(Types::integers, to.type), "it cannot quantise to {}", to_string(to.type));
  Expr quantized_value = round_even(scaled) + ir::cast(scaled.type(), zero);
  if (to.four_bit)
    quantized_value =
        to.type == DataType::i8 ? ir::clamp(quantized_value, -8, 7) : ir::clamp(quantized_value, 0, 15);
  return ir::cast(to.type, quantized_value);
}

Expr along_axis(Call& call, int input) {
  if (!call.has_input(input)) return 0;
  const int64_t block = call.integer("block_size", 0) == 0 ? 0 : call.positive("block_size");
  return parameter_over(call.graph, decoded(call.input(input), call.binding(input).small_float),
                        call.input(0).shape, call.integer("axis", 1), block);
}

void quantize(Call& call) {
  const Operand& x = call.input(0);
  const ElementType to =
      call.has_input(2) ? call.binding(2).element_type() : call.type("output_dtype", DataType::u8);
  const DataType precision =
      call.type("precision", is_float(call.input(1).type) ? call.input(1).type : DataType::f32).type;
  require(is_float(precision), "precision must be a float type");
  const Expr scaled =
      ir::cast(precision, ir::cast(precision, x.element) / ir::cast(precision, along_axis(call, 1)));
  const Expr zero = along_axis(call, 2);
  call.output_as(to, {to.type, x.shape,
                      to.small_float == SmallFloat::none
                          ? quantized(scaled, zero, to)
                          : encoded(as_f32(scaled) + zero, to.small_float, call.flag("saturate", true))});
}

void dequantize(Call& call) {
  const Operand x = decoded(call.input(0), call.binding(0).small_float);
  const DataType type = call.type("output_dtype", call.input(1).type).type;
  require(is_float(type), "it cannot dequantise to {}", to_string(type));
  const Expr quantized_value =
      ir::cast(compute_type(type), is_float(x.type) ? x.element - as_f32(along_axis(call, 2))
                                                    : as_i32(x.element) - as_i32(along_axis(call, 2)));
  call.output({type, x.shape, quantized_value * ir::cast(quantized_value.type(), along_axis(call, 1))});
}

struct DynamicRange {
  Operand quantized_values;
  Operand scale;
  Operand zero;
};

/// Long rows go first, which a norm before it then does in passing, and which leaves little for the rest.
Expr extreme_of(Builder& graph, Op op, Operand x) {
  constexpr int64_t kLongRow = 128;
  if (rank_of(x) >= 2 && rank_of(x) <= 3 && x.shape.back().bounds().min >= kLongRow)
    x = Reduction(x.shape, {rank_of(x) - 1}, false).apply(graph, op, x);
  return Reduction(x.shape, integers_between(0, rank_of(x)), false).apply(graph, op, x).element;
}

DynamicRange dynamic_range(Builder& graph, const Operand& input) {
  const Operand x = converted(input, DataType::f32);
  const Expr low = ir::min(extreme_of(graph, Op::min, x), 0);
  const Expr high = ir::max(extreme_of(graph, Op::max, x), 0);
  const Operand scale =
      graph.store({DataType::f32, {}, ir::select(ir::eq(low, high), 1, (high - low) / 255)});
  const Operand zero = graph.store({DataType::u8, {}, quantized(-low / scale.element, 0, {DataType::u8})});
  return {graph.store(
              {DataType::u8, x.shape, quantized(x.element / scale.element, zero.element, {DataType::u8})}),
          scale, zero};
}

void dynamic_quantize(Call& call) {
  const DynamicRange range = dynamic_range(call.graph, call.input(0));
  call.output(range.quantized_values);
  call.output(1, range.scale);
  call.output(2, range.zero);
}

/// A parameter of a factor as an element over `shape`. A vector has one for each row of the left factor
/// or column of the right one.
Expr factor_parameter(const Call& call, int input, const Shape& shape, bool is_left) {
  if (!call.has_input(input)) return 0;
  const Operand& parameter = call.input(input);
  if (rank_of(parameter) > 1)
    return call.graph.broadcast_to(parameter, shape, "a scale or zero point").element;
  return parameter_over(call.graph, parameter, shape, is_left ? -2 : -1);
}

Operand integer_factor(const Call& call, int input, int zero, bool is_left) {
  const Operand& x = call.indices(input);
  return levels_of(x, factor_parameter(call, zero, x.shape, is_left));
}

Operand multiply_quantized_values(Builder& graph, const Operand& a, const Operand& b) {
  return matmul(graph, a, b, DataType::i32);
}

void matmul_integer(Call& call) {
  call.output(multiply_quantized_values(call.graph, integer_factor(call, 0, 2, true),
                                        integer_factor(call, 1, 3, false)));
}

Expr scale_of_product(const Call& call, int left, int right, const Shape& shape) {
  return as_f32(factor_parameter(call, left, shape, true)) *
         as_f32(factor_parameter(call, right, shape, false));
}

void qlinear_matmul(Call& call) {
  const Operand sums = multiply_quantized_values(call.graph, integer_factor(call, 0, 2, true),
                                                 integer_factor(call, 3, 5, false));
  const Expr factor = scale_of_product(call, 1, 4, sums.shape) / as_f32(call.scalar(6));
  const DataType type = call.input(7).type;
  call.output({type, sums.shape, quantized(as_f32(sums.element) * factor, call.scalar(7), {type})});
}

/// The arguments are the numbers of inputs.
Operand convolved_inputs(const Call& call, int weights, int weights_zero) {
  const Operand& w = call.indices(weights);
  const Expr zero =
      call.has_input(weights_zero) ? parameter_over(call.graph, call.input(weights_zero), w.shape, 0) : 0;
  return convolve(call, levels_of(call.input(0), zero_point(call, 2)), levels_of(w, zero), DataType::i32,
                  [](const Expr& sum, const Index&) { return sum; });
}

void conv_integer(Call& call) { call.output(convolved_inputs(call, 1, 3)); }

void qlinear_conv(Call& call) {
  const Operand sums = convolved_inputs(call, 3, 5);
  const auto per_channel = [&](int input) {
    return parameter_over(call.graph, call.input(input), sums.shape, 1);
  };
  const Expr total = call.has_input(8) ? sums.element + as_i32(per_channel(8)) : sums.element;
  const Expr factor = as_f32(call.scalar(1)) * as_f32(per_channel(4)) / as_f32(call.scalar(6));
  const DataType type = call.input(7).type;
  call.output({type, sums.shape, quantized(as_f32(total) * factor, call.scalar(7), {type})});
}

// ONNX Runtime's own, which its quantiser writes.

void give_scaled_sums(Call& call, const Operand& sums, const Expr& scale, int bias, DataType type) {
  require(is_float(type), "the scales must be floats");
  Expr y = as_f32(sums.element) * scale;
  if (call.has_input(bias))
    y = y + as_f32(call.graph.broadcast_to(call.input(bias), sums.shape, "the bias").element);
  call.output({type, sums.shape, ir::cast(compute_type(type), y)});
}

void matmul_integer_to_float(Call& call) {
  const Operand sums = multiply_quantized_values(call.graph, integer_factor(call, 0, 4, true),
                                                 integer_factor(call, 1, 5, false));
  give_scaled_sums(call, sums, scale_of_product(call, 2, 3, sums.shape), 6, call.input(2).type);
}

void dynamic_quantize_matmul(Call& call) {
  const DynamicRange a = dynamic_range(call.graph, call.input(0));
  const Operand sums = multiply_quantized_values(call.graph, levels_of(a.quantized_values, a.zero.element),
                                                 integer_factor(call, 1, 3, false));
  give_scaled_sums(call, sums, a.scale.element * as_f32(factor_parameter(call, 2, sums.shape, false)), 4,
                   call.input(0).type);
}

/// An input that is followed by its scale and zero point.
Operand dequantized_input(const Call& call, int input) {
  const Operand x = levels_of(call.indices(input), zero_point(call, input + 2));
  return {DataType::f32, x.shape, as_f32(x.element) * as_f32(call.scalar(input + 1))};
}

void give_quantized(Call& call, const Operand& y, int scale, DataType type) {
  call.output({type, y.shape,
               quantized(y.element / as_f32(call.scalar(scale)), zero_point(call, scale + 1), {type})});
}

void qgemm(Call& call) {
  const auto factor = [&](int input, const std::string& flag, bool is_left) {
    const Operand x = call.flag(flag) ? transposed(call.input(input, 2), {1, 0}) : call.input(input, 2);
    return levels_of(x, factor_parameter(call, input + 2, x.shape, is_left));
  };
  Operand sums = multiply_quantized_values(call.graph, factor(0, "transA", true), factor(3, "transB", false));
  if (call.has_input(6))
    sums.element =
        sums.element + as_i32(call.graph.broadcast_to(call.input(6), sums.shape, "the bias").element);
  const Expr scale =
      scale_of_product(call, 1, 4, sums.shape) * ir::number(DataType::f32, call.real("alpha", 1));
  if (!call.has_input(7)) return call.output({DataType::f32, sums.shape, as_f32(sums.element) * scale});
  give_quantized(call, {DataType::f32, sums.shape, as_f32(sums.element) * scale}, 7, call.input(8).type);
}

template <Op op>
void qlinear_pairwise(Call& call) {
  const Shape shape = call.graph.common_shape(call.input(0).shape, call.input(3).shape);
  const auto side = [&](int input) { return stretched(dequantized_input(call, input), shape).element; };
  give_quantized(call, {DataType::f32, shape, ir::make(op, {side(0), side(3)})}, 6, call.input(0).type);
}

void qlinear_sigmoid(Call& call) {
  const Operand x = dequantized_input(call, 0);
  give_quantized(call, with_element(x, sigmoid(x.element)), 3, call.input(0).type);
}

void qlinear_leaky_relu(Call& call) {
  const Operand x = dequantized_input(call, 0);
  give_quantized(call, with_element(x, leaky_relu(x.element, like(x.element, call.real("alpha", 0.01F)))), 3,
                 call.input(0).type);
}

void qlinear_global_average(Call& call) {
  const int rank = rank_of(call.input_of_rank_from(0, 3));
  const Operand x = dequantized_input(call, 0);
  const Integers axes =
      call.flag("channels_last") ? integers_between(1, rank - 1) : integers_between(2, rank);
  give_quantized(call, Reduction(x.shape, axes).mean(call.graph, x), 3, call.input(0).type);
}

void qlinear_average_pool(Call& call) {
  const int channels = call.flag("channels_last") ? rank_of(call.input(0)) - 1 : 1;
  call.input_of_rank_from(0, 3);
  const Operand y = average_pooled(call, with_axis_moved(dequantized_input(call, 0), channels, 1));
  give_quantized(call, with_axis_moved(y, 1, channels), 3, call.input(0).type);
}

void qlinear_softmax(Call& call) {
  const Operand x = dequantized_input(call, 0);
  const int axis = call.axis(rank_of(x), -1);
  const Integers axes = integers_between(axis, call.integer("opset") < 13 ? rank_of(x) : axis + 1);
  give_quantized(call, softmax(call.graph, x, axes), 3, call.input(0).type);
}

void qlinear_where(Call& call) {
  const Shape shape = call.graph.common_shape(
      call.input(0).shape, call.graph.common_shape(call.input(1).shape, call.input(4).shape));
  const auto side = [&](int input) { return stretched(dequantized_input(call, input), shape).element; };
  const Expr y = ir::select(stretched(call.input(0), shape).element, side(1), side(4));
  give_quantized(call, {DataType::f32, shape, y}, 7, call.input(1).type);
}

void qlinear_concat(Call& call) {
  std::vector<Operand> parts;
  for (int input = 2; input < call.input_count(); input += 3) parts.push_back(dequantized_input(call, input));
  give_quantized(call, call.graph.concat(parts, call.axis(rank_of(parts[0]), std::nullopt)), 0,
                 call.input(2).type);
}

}  // namespace

Operators quantization_operators() {
  using enum Types;
  constexpr std::string_view kWindow = "auto_pad dilations group kernel_shape pads strides";
  return {
      {"QuantizeLinear", 2, 3, numbers, "axis block_size output_dtype precision saturate", quantize},
      {"DequantizeLinear", 2, 3, integers, "axis block_size output_dtype", dequantize},
      {"DynamicQuantizeLinear", 1, 1, floats, "", dynamic_quantize},
      {"MatMulInteger", 2, 4, integers, "", matmul_integer},
      {"QLinearMatMul", 8, 8, integers, "", qlinear_matmul},
      {"ConvInteger", 2, 4, integers, kWindow, conv_integer},
      {"QLinearConv", 8, 9, integers, kWindow, qlinear_conv},
      {"com.microsoft.QuantizeLinear", 2, 3, numbers, "axis", quantize},
      {"com.microsoft.DequantizeLinear", 2, 3, integers, "axis", dequantize},
      {"com.microsoft.MatMulIntegerToFloat", 4, 7, integers, "", matmul_integer_to_float},
      {"com.microsoft.DynamicQuantizeMatMul", 3, 5, floats, "", dynamic_quantize_matmul},
      {"com.microsoft.QGemm", 6, 9, integers, "alpha transA transB", qgemm},
      {"com.microsoft.QLinearAdd", 7, 8, integers, "", qlinear_pairwise<Op::add>},
      {"com.microsoft.QLinearMul", 7, 8, integers, "", qlinear_pairwise<Op::mul>},
      {"com.microsoft.QLinearSigmoid", 4, 5, integers, "", qlinear_sigmoid},
      {"com.microsoft.QLinearLeakyRelu", 4, 5, integers, "alpha", qlinear_leaky_relu},
      {"com.microsoft.QLinearGlobalAveragePool", 5, 5, integers, "channels_last", qlinear_global_average},
      {"com.microsoft.QLinearAveragePool", 4, 5, integers,
       "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides", qlinear_average_pool},
      {"com.microsoft.QLinearSoftmax", 5, 5, integers, "axis opset", qlinear_softmax},
      {"com.microsoft.QLinearWhere", 9, 9, booleans, "", qlinear_where},
      {"com.microsoft.QLinearConcat", 5, kMany, floats, "axis", qlinear_concat},
  };
}

}  // namespace nnpass::ops
