"""Models that ONNX Runtime's own tool has quantised, against ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantFormat,
    QuantType,
    quantize_dynamic,
    quantize_static,
)

from command_line import nnpass
from graphs import assert_agree, peer_outputs
from library import Program

RANDOM = np.random.default_rng(0)
PICTURE = RANDOM.standard_normal((2, 3, 12, 14), np.float32)
NETWORK = """
<ir_version: 10, opset_import: ["" : 21]>
network (float[2, 3, 12, 14] x) => (float[2, 32, 6, 7] y) {
    stem = Conv <pads = [1, 1, 1, 1]> (x, w0, b0)
    active = Relu(stem)
    pooled = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (active)
    depthwise = Conv <pads = [1, 1, 1, 1], group = 32> (pooled, w1, b1)
    inner = Conv <pads = [1, 1, 1, 1]> (depthwise, w2, b2)
    sum = Add(inner, pooled)
    y = Relu(sum)
}"""
FILTERS = [
    RANDOM.standard_normal((32, inputs, 3, 3), np.float32) / (3 * inputs**0.5) for inputs in (3, 1, 32)
]
BIASES = RANDOM.standard_normal((3, 32), np.float32) / 4
FORMS = {
    "signed": {"per_channel": True},
    "unsigned": {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
    "symmetric": {"extra_options": {"ActivationSymmetric": True}},
    "operators": {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
}


class OneInput(CalibrationDataReader):
    def __init__(self, x):
        self.feeds = iter([{"x": x}])

    def get_next(self):
        return next(self.feeds, None)


def quantized(form):
    model = onnx.parser.parse_model(NETWORK)
    for i, (weights, bias) in enumerate(zip(FILTERS, BIASES, strict=True)):
        model.graph.initializer.extend(
            [numpy_helper.from_array(weights, f"w{i}"), numpy_helper.from_array(bias, f"b{i}")]
        )
    onnx.save(model, "float.onnx")
    quantize_static("float.onnx", "model.onnx", OneInput(PICTURE), **FORMS[form])
    return onnx.load("model.onnx")


def step_of_output(model):
    [last] = [node for node in model.graph.node if "y" in node.output]
    return next(numpy_helper.to_array(t) for t in model.graph.initializer if t.name == last.input[1])


@pytest.mark.parametrize("form", FORMS)
def test_only_values_on_the_edge_of_a_level_differ(device, form):
    model = quantized(form)
    options = onnxruntime.SessionOptions()
    # Without VNNI, its usual kernels overflow their 16-bit sums.
    options.add_session_config_entry("session.x64quantprecision", "1")
    [want] = onnxruntime.InferenceSession("model.onnx", options).run(None, {"x": PICTURE})
    with Program(model, device) as program:
        got = program.run({"x": PICTURE})["y"]
    levels_apart = np.abs(np.rint((got - want) / step_of_output(model)))
    assert levels_apart.max() <= 1
    assert levels_apart.mean() < 0.01


@pytest.mark.parametrize("form", ["signed", "operators"])
def test_tensors_between_layers_are_bytes(form):
    quantized(form)
    plan = json.loads(nnpass("explain", "model.onnx", "--target", "cuda:sm_80", "--json", "--quick"))
    types = [kernel["problem"].split()[2] for kernel in plan["kernels"]]
    assert len(types) == 5
    assert set(types[:-1]) <= {"int8", "uint8"}


@pytest.mark.parametrize(
    ("is_dynamic", "per_channel"), [(True, False), (True, True), (False, False), (False, True)]
)
def test_queries_keys_and_values_are_one_product(device, is_dynamic, per_channel):
    random = np.random.default_rng(1)
    model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    projections (float[2, 20, 128] x) => (float[2, 20, 48] y) {
        q = MatMul(x, w0)
        k = MatMul(x, w1)
        v = MatMul(x, w2)
        y = Concat <axis = 2> (q, k, v)
    }""")
    for i in range(3):
        weights = random.standard_normal((128, 16), np.float32) * (i + 1)
        model.graph.initializer.append(numpy_helper.from_array(weights, f"w{i}"))
    onnx.save(model, "float.onnx")
    x = random.standard_normal((2, 20, 128), np.float32) + 0.5
    # Seven bits of weight cannot overflow ONNX Runtime's 16-bit sums.
    how = {"op_types_to_quantize": ["MatMul"], "per_channel": per_channel, "reduce_range": True}
    if is_dynamic:
        quantize_dynamic("float.onnx", "model.onnx", **how)
    else:
        quantize_static("float.onnx", "model.onnx", OneInput(x), **how)

    plan = json.loads(nnpass("explain", "model.onnx", "--target", "cuda:sm_80", "--json", "--quick"))
    kinds = [kernel["problem"].split()[0] for kernel in plan["kernels"]]
    assert kinds == ["Reduce", "Reduce"] * is_dynamic + ["Map", "MatMul", "Concat"]
    model = onnx.load("model.onnx")
    with Program(model, device) as program:
        assert_agree(program.run({"x": x}), peer_outputs(model, {"x": x}))


def test_integer_sums_are_exact_past_what_a_float_holds(device):
    a = RANDOM.integers(200, 256, (5, 1501), np.uint8)
    b = RANDOM.integers(200, 256, (1501, 9), np.uint8)
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["a", "b", "a_zero", "b_zero"], ["y"])],
        "product",
        [helper.make_tensor_value_info("a", onnx.TensorProto.UINT8, a.shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.INT32, (5, 9))],
        [
            numpy_helper.from_array(value, name)
            for name, value in (("b", b), ("a_zero", np.uint8(3)), ("b_zero", np.uint8(128)))
        ],
    )
    with Program(helper.make_model(graph), device) as program:
        got = program.run({"a": a})["y"]
    np.testing.assert_array_equal(got, (a.astype(np.int32) - 3) @ (b.astype(np.int32) - 128))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantising_rounds_ties_to_even_and_saturates(device, dtype):
    x = np.append(np.arange(-300, 300, 0.25), [-np.inf, -3e38, -2e7, -0.0, 2e7, 3e38, np.inf]).astype("f4")
    graph = helper.make_graph(
        [helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["y"])],
        "quantise",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), x.shape)],
        [numpy_helper.from_array(np.float32(1), "scale"), numpy_helper.from_array(dtype(0), "zero")],
    )
    with Program(helper.make_model(graph), device) as program:
        got = program.run({"x": x})["y"]
    np.testing.assert_array_equal(got, np.clip(np.rint(x), np.iinfo(dtype).min, np.iinfo(dtype).max))


def test_sums_that_become_floats_do_not_wrap(device):
    depth = 2**31 // (255 * 128) + 1
    model = onnx.parser.parse_model(f"""
    <ir_version: 10, opset_import: ["" : 21]>
    deep (uint8[32, {depth}] x) => (float[32, 8] y) <float one = {{1}}> {{
        left = DequantizeLinear(x, one)
        right = DequantizeLinear(w, one)
        y = MatMul(left, right)
    }}""")
    model.graph.initializer.append(numpy_helper.from_array(np.full((depth, 8), -128, np.int8), "w"))
    with Program(model, device) as program:
        got = program.run({"x": np.full((32, depth), 255, np.uint8)})["y"]
    np.testing.assert_allclose(got, -255 * 128 * depth, rtol=1e-4)
