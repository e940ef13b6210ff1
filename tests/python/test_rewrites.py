"""Fusions and cheaper forms of arithmetic keep the results that a user could tell apart."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto

import library
from graphs import assert_agree, ints, model_of, node, noise, peer_outputs

DOUBLE = node(
    "Resize",
    "x,,scales",
    "doubled",
    coordinate_transformation_mode="asymmetric",
    nearest_mode="floor",
)


def test_the_angle_of_a_vector_along_an_axis_is_zero(device):
    x = (np.arange(1, 1025) / 64).astype(np.float16)
    inputs = {"x": x, "z": np.zeros_like(x)}
    nodes = [
        node("Mul", "x,x", "xx"),
        node("Mul", "z,z", "zz"),
        node("Add", "xx,zz", "square"),
        node("Sqrt", "square", "length"),
        node("Div", "x,length", "cosine"),
        node("Acos", "cosine"),
    ]
    assert_allclose(library.run(model_of(nodes, inputs, "y"), inputs, device)["y"], 0, atol=0.05)


def test_equal_channels_equal_their_mean(device):
    inputs = {"x": np.tile(np.arange(4096).reshape(64, 64) % 256, (1, 7, 1, 1)).astype(np.float16)}
    nodes = [node("ReduceMean", "x,axes", "mean"), node("GreaterOrEqual", "x,mean")]
    assert library.run(model_of(nodes, inputs, "y", {"axes": ints(1)}), inputs, device)["y"].all()


def test_a_quotient_of_huge_numbers_survives_a_cast_to_float16(device):
    inputs = {"a": np.float32([1e38, -3e38, 1e-30]), "b": np.float32([1e38, 1.5e38, -4e-30])}
    nodes = [node("Div", "a,b", "q"), node("Cast", "q", to=TensorProto.FLOAT16)]
    assert_array_equal(library.run(model_of(nodes, inputs, "y"), inputs, device)["y"], [1, -2, -0.25])


def test_the_tail_of_a_float16_gelu_keeps_its_digits(device):
    x = np.linspace(-4.1, 4, 500).astype(np.float16)
    want = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    got = library.run(model_of([node("Gelu", "x")], {"x": x}, "y"), {"x": x}, device)["y"]
    assert_allclose(got, want, rtol=1e-3, atol=2e-7)


@pytest.mark.parametrize("size", [300, 1e-4])
def test_the_product_of_a_gate_keeps_its_range(size, device):
    inputs = {"x": np.full((1, 8, 8, 8), size, np.float32)}
    twice = np.tile(np.eye(8, dtype=np.float32), (2, 1)).reshape(16, 8, 1, 1)
    nodes = [
        node("Conv", "x,w", "wide"),
        node("Split", "wide", "a,b", axis=1, num_outputs=2),
        node("Mul", "a,b", "gated"),
        node("GlobalAveragePool", "gated", "mean"),
        node("Div", "gated,mean"),
    ]
    got = library.run(model_of(nodes, inputs, "y", {"w": twice}), inputs, device, "precision=f16")["y"]
    assert_allclose(got, 1, rtol=2e-3)


@pytest.mark.parametrize(
    "taps, pads", [((3, 3), [1] * 4), ((4, 4), [1] * 4), ((5, 3), [2, 0, 1, 2]), ((3, 3), [0] * 4)]
)
def test_a_convolution_of_a_doubled_picture_spreads_a_nan_no_further_than_its_filter(taps, pads, device):
    inputs = {"x": noise(1, 2, 40, 36)}
    inputs["x"][0, 0, 20, 20] = np.nan
    nodes = [DOUBLE, node("Conv", "doubled,w,b", pads=pads)]
    constants = {"scales": np.float32([1, 1, 2, 2]), "w": noise(3, 2, *taps), "b": noise(3)}
    model = model_of(nodes, inputs, "y", constants)
    got, want = library.run(model, inputs, device)["y"], peer_outputs(model, inputs)["y"]
    assert_array_equal(np.isnan(got), np.isnan(want))
    assert_agree({"y": np.nan_to_num(got)}, {"y": np.nan_to_num(want)})


def test_the_cpu_keeps_winograd_for_a_doubled_picture():
    inputs = {"x": noise(1, 32, 40, 36)}
    nodes = [DOUBLE, node("Conv", "doubled,w", pads=[1] * 4)]
    constants = {"scales": np.float32([1, 1, 2, 2]), "w": noise(32, 32, 3, 3)}
    with library.Program(model_of(nodes, inputs, "y", constants), "cpu") as program:
        assert [step["name"] for step in program.explain()["kernels"]] == ["cpu.conv_winograd"]
