"""An output's error depends only on the values that it reads, and small whole numbers are exact."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import library
from graphs import assert_agree, model_of, node, noise, peer_outputs

# A real GPU's kernels for large pictures do not take small ones.
HEIGHT, WIDTH = (300, 404) if os.environ.get("NNPASS_LARGE_PICTURES") else (22, 37)


def conv(outputs, inputs, size, **attributes):
    return "Conv", (outputs, inputs, size, size), {"pads": [size // 2] * 4} | attributes


def transposed(inputs, outputs, size, stride, **attributes):
    return "ConvTranspose", (inputs, outputs, size, size), {"strides": [stride] * 2} | attributes


RELU = ("Relu", None, {})
POOL = ("MaxPool", None, {"kernel_shape": [2, 2], "strides": [2, 2]})
NETWORKS = {
    "three channels": (3, [conv(32, 3, 3), RELU, conv(32, 32, 3), RELU, POOL]),
    "strided stem": (3, [conv(64, 3, 7, strides=[2, 2])]),
    "luma": (1, [conv(16, 1, 5)]),
    "dilated stem": (6, [conv(24, 6, 3, dilations=[2, 3])]),
    "odd channels": (21, [conv(19, 21, 3), conv(40, 19, 3, strides=[2, 2]), conv(9, 40, 1)]),
    "grouped": (32, [conv(32, 8, 3, group=4)]),
    "inverted residual": (16, [conv(96, 16, 1), RELU, conv(96, 1, 3, group=96), RELU, conv(24, 96, 1)]),
    "transposed, with uneven phases": (16, [transposed(16, 8, 3, 2, pads=[1] * 4, output_padding=[1, 1])]),
    "transposed, with even phases": (16, [transposed(16, 8, 4, 2, pads=[1] * 4)]),
    "transposed, with gaps": (8, [transposed(8, 8, 2, 3)]),
    "transposed and dilated": (8, [transposed(8, 4, 3, 2, dilations=[3, 2], group=2)]),
}


def chain(x, layers, weights_of):
    nodes, constants = [], {}
    for i, (op, shape, attributes) in enumerate(layers):
        inputs = (f"t{i}" if i else "x") + (f",w{i}" if shape else "")
        nodes.append(node(op, inputs, "y" if i + 1 == len(layers) else f"t{i + 1}", **attributes))
        if shape:
            constants[f"w{i}"] = weights_of(shape)
    return model_of(nodes, {"x": x}, ["y"], constants)


def trained(shape):
    return noise(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_value_reaches_only_the_outputs_that_read_it(name, precision, device):
    channels, layers = NETWORKS[name]
    x = noise(2, channels, HEIGHT, WIDTH)
    places = np.zeros(x.shape, bool)
    places[0, 0, 0, -1] = places[0, -1, 14, 15] = places[1, channels // 2, -1, 0] = places[1, 0, 5, 22] = True
    counter = chain(x, layers, lambda shape: np.ones(shape, np.float32))
    unread = peer_outputs(counter, {"x": places.astype(np.float32)})["y"] == 0
    model = chain(x, layers, trained)
    want = peer_outputs(model, {"x": x})["y"]

    with library.Program(model, device, f"precision={precision}") as program:
        for value in (np.nan, np.inf, 1e4, -1e7):
            got = program.run({"x": np.where(places, np.float32(value), x)})["y"]
            assert_agree({"y": got[unread]}, {"y": want[unread]}, 2e-5 if precision == "f32" else 5e-3)


def one_layer(x, weights):
    return model_of([node("Conv", "x,w", pads=[1] * 4)], {"x": x}, ["y"], {"w": weights})


def sparse_mask():
    x = np.zeros((1, 16, 32, 32), np.float32)
    x[:, :, 9:18, 9:18] = noise(1, 16, 9, 9) > 0
    return x


@pytest.mark.parametrize("x", [sparse_mask(), np.round(noise(1, 16, 32, 32) * 40)], ids=["mask", "dense"])
@pytest.mark.parametrize("unit", [1, 1 / 16])
def test_sums_of_small_whole_numbers_are_exact(x, unit, device):
    for weights in (np.ones((16, 16, 3, 3), np.float32), np.round(noise(16, 16, 3, 3) * 30)):
        model = one_layer(x, weights * np.float32(unit))
        assert_array_equal(library.run(model, {"x": x}, device)["y"], peer_outputs(model, {"x": x})["y"])


def test_a_count_that_is_divided_stays_whole(device):
    x = np.ones((1, 1, 12, 12), np.float32)
    nodes = [node("Conv", "x,w", "count"), node("Div", "count,area", "mean"), node("Floor", "mean")]
    model = model_of(nodes, {"x": x}, ["y"], {"w": np.ones((1, 1, 7, 7), np.float32), "area": np.float32(49)})
    assert_array_equal(library.run(model, {"x": x}, device)["y"], np.ones((1, 1, 6, 6)))


def test_zeros_stay_zeros_beside_other_values(device):
    x = sparse_mask()
    model = one_layer(x, np.abs(trained((16, 16, 3, 3))))
    got, want = library.run(model, {"x": x}, device)["y"], peer_outputs(model, {"x": x})["y"]
    assert_array_equal(np.sign(got), np.sign(want))


def test_zeros_stay_zeros_in_a_channel_that_is_filtered_by_itself(device):
    x = np.concatenate([sparse_mask()[:, :8], noise(1, 8, 32, 32)], 1)
    model = one_layer(x, np.abs(trained((16, 16, 3, 3))) * np.eye(16, dtype=np.float32)[..., None, None])
    got, want = library.run(model, {"x": x}, device)["y"], peer_outputs(model, {"x": x})["y"]
    assert_array_equal(np.sign(got[:, :8]), np.sign(want[:, :8]))


def test_a_large_channel_with_small_weights_hides_no_bright_pixel(device):
    x, weights = noise(1, 16, 32, 32), trained((16, 16, 3, 3))
    x[:, 1] *= 1e6
    weights[:, 1] /= 1e6
    model = one_layer(x, weights)
    want = peer_outputs(model, {"x": x})["y"]
    x[0, 0, 15, 15] = 1e6
    got = library.run(model, {"x": x}, device)["y"]
    got[..., 14:17, 14:17] = want[..., 14:17, 14:17]
    assert_agree({"y": got}, {"y": want}, 2e-5)


@pytest.mark.parametrize("channels, outputs, output", [(32, 32, 0), (21, 83, 82)])
@pytest.mark.parametrize("scale", [1, 1e-5])
def test_a_channel_that_one_output_ignores_hides_nothing_from_it(channels, outputs, output, scale, device):
    weights = np.abs(trained((outputs, channels, 3, 3)))
    weights[output] *= scale
    weights[[1, output], 0] = 0
    x = np.zeros((1, channels, 32, 32), np.float32)
    x[:, 0] = x[:, 1:, 9:18, 9:18] = 1
    model = one_layer(x, weights)
    got, want = library.run(model, {"x": x}, device)["y"], peer_outputs(model, {"x": x})["y"]
    np.testing.assert_allclose(got[0, [1, output]], want[0, [1, output]], rtol=1e-4)

    x = np.abs(noise(*x.shape))
    x[0, 0], x[0, 1, 15, 15] = 1e5, 1e6
    got, want = library.run(model, {"x": x}, device)["y"], peer_outputs(model, {"x": x})["y"]
    np.testing.assert_allclose(got[0, [1, output]], want[0, [1, output]], rtol=1e-4)


def test_zeros_stay_zeros_under_a_tap_of_zero(device):
    x, weights = np.zeros((1, 32, 32, 32), np.float32), np.abs(trained((32, 32, 3, 3)))
    x[..., 9:11, 9:11] = 1
    weights[3, :, 2, 2] = 0
    model = one_layer(x, weights)
    got, want = library.run(model, {"x": x}, device)["y"], peer_outputs(model, {"x": x})["y"]
    assert_array_equal(np.sign(got), np.sign(want))


def test_a_count_beside_large_trained_weights_is_exact(device):
    x, weights = np.float32(noise(1, 32, 32, 32) > 0) + 1, noise(32, 32, 3, 3) * 3000
    weights[5] = 1
    model = one_layer(x, weights)
    got, want = library.run(model, {"x": x}, device)["y"], peer_outputs(model, {"x": x})["y"]
    assert_array_equal(got[0, 5], want[0, 5])


def test_whole_weights_are_exact_where_the_trained_ones_meet_zeros(device):
    x, weights = np.float32(noise(1, 32, 32, 32) > 0) + 1, noise(32, 32, 3, 3)
    x[:, 8:], weights[:, :8] = 0, np.round(weights[:, :8] * 20)
    model = one_layer(x, weights)
    assert_array_equal(library.run(model, {"x": x}, device)["y"], peer_outputs(model, {"x": x})["y"])


@pytest.mark.parametrize("nearly_dead", [0, 3])
def test_trained_weights_keep_winograd(nearly_dead):
    weights = trained((16, 16, 3, 3))
    weights[:nearly_dead] *= 5e-7
    model = one_layer(noise(1, 16, 32, 32), weights.astype(np.float16).astype(np.float32))
    with library.Program(model, "cpu") as program:
        assert [step["name"] for step in program.explain()["kernels"]] == ["cpu.conv_winograd"]
