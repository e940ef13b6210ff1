"""What `precision=f16` and `tf32` leave in float32, and the command that finds what else needs it."""

import json
import shlex

import numpy as np
import onnx
import onnx.parser
import pytest

import library
from command_line import call, nnpass, refusal
from graphs import noise, peer_outputs


def model_from(text, **constants):
    """Each node is named after its result."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()
    )
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def halves(*shape, scale=1.0):
    """Numbers that float16 holds, so that a learned product of them is exact but for its sums."""
    return (noise(*shape) * scale).astype(np.float16).astype(np.float32)


def grid(width):
    return np.stack(np.meshgrid(np.linspace(-1, 1, width), [-1, 1]))[None].astype(np.float32)


STRIPES = np.tile(np.float32([0, 1]), (1, 8, 2, 1920))
RAMP = np.arange(3840, dtype=np.float32).reshape(1, 1, 1, -1)
RATES = np.float32(1e5 ** (-np.arange(32) / 32))

GAUSSIAN = np.outer(*[np.float32([0.27406862, 0.45186276, 0.27406862])] * 2)
SOBEL = np.float32([[[[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]]])


def edges_of(kind, widening="q = Cast<to=1>(p)"):
    model = model_from(f"({kind}[1,1,3,3] p) => (float[1,1,1,1] y) {{ {widening}  y = Conv(q, w) }}", w=SOBEL)
    return model, {"p": np.array([[[[30001, 30002, 30003]] * 3]], kind)}, 0


def warp_by_filtered_coordinates(mixing, taps):
    model = model_from(
        """(float[1,8,2,3840] x, float[1,2,2,3840] d) => (float[1,8,2,3840] y) { c = Add(d, grid)
        smooth = Conv<pads=[1,1,1,1]>(c, w)  at = Transpose<perm=[0,2,3,1]>(smooth)
        y = GridSample(x, at) }""",
        grid=grid(3840),
        w=np.float32(mixing)[..., None, None] * taps,
    )
    return model, {"x": STRIPES, "d": 0 * grid(3840)}, 5e-3


def phases_of_a_transform(window):
    angles = 2 * np.pi * np.outer(np.arange(len(window)), np.arange(1, len(window) // 2)) / len(window) + 0.1
    model = model_from(
        f"""(float[64,{len(window)}] x) => (float[64,?] y) {{ signal = Tanh(x)
        re = MatMul(signal, cosines)  im = MatMul(signal, sines)
        a = Sin(re)  b = Sin(im)  y = Add(a, b) }}""",
        cosines=np.float32(np.cos(angles) * window[:, None]),
        sines=np.float32(np.sin(angles) * window[:, None]),
    )
    return model, {"x": noise(64, len(window))}, 5e-5


def matching(ending, points, inputs=None, **constants):
    """Each query matches one key, and so picks one of the points. Those are an input if `inputs` has them."""
    keys = np.sign(noise(1, 32, 2048))
    inputs = {"q": keys[:, :, ::8].transpose(0, 2, 1).copy() * 8, "k": keys} | (inputs or {})
    declared = ", ".join(f"float{list(value.shape)} {name}" for name, value in inputs.items())
    model = model_from(
        f"({declared}) => (float[?,?,?,?] y) {{ s = MatMul(q, k)  p = Softmax(s)  c = MatMul(p, points)"
        f"  at = Unsqueeze(c, zero)  {ending} }}",
        zero=np.int64([0]),
        **({} if "points" in inputs else {"points": points}),
        **constants,
    )
    return model, inputs, 5e-3


POINTS = grid(1024).reshape(2, -1).T.copy()
WARP = "y = GridSample<align_corners=1>(x, at)"

# Each has a model, its inputs, and how far an element of y may be off.
CASES = {
    "edges of uint16": edges_of("uint16"),
    "edges of int16": edges_of("int16"),
    "edges of uint16 by way of int32": edges_of("uint16", "i = Cast<to=6>(p)  q = Cast<to=1>(i)"),
    "a white picture of 16 bits": (
        model_from(
            "(uint16[1,3,4,4] p) => (float[1,8,2,2] y) { q = Cast<to=1>(p)  y = Conv(q, w) }",
            w=noise(8, 3, 3, 3) / 65535,
        ),
        {"p": np.full((1, 3, 4, 4), 65535, np.uint16)},
        1e-5,
    ),
    "features as large as a picture of 16 bits": (
        model_from(
            """(uint16[1,3,4,4] p) => (float[1,8,2,2] y) {
            q = Cast<to=1>(p)  a = Conv(q, w)  b = Relu(a)  y = Conv(b, v) }""",
            w=noise(8, 3, 3, 3) / 3,
            v=noise(8, 8, 1, 1) / 65535,
        ),
        {"p": np.full((1, 3, 4, 4), 65535, np.uint16)},
        2e-2,
    ),
    "coordinates through a dense Gaussian": warp_by_filtered_coordinates(np.eye(2), GAUSSIAN),
    "coordinates blurred and turned": warp_by_filtered_coordinates([[0.96, 0.28], [-0.28, 0.96]], GAUSSIAN),
    "coordinates filtered one by one": warp_by_filtered_coordinates(np.eye(2), np.abs(noise(3, 3)) / 9),
    "phases under a Hann window": phases_of_a_transform(np.hanning(64)),
    "phases under a short window": phases_of_a_transform(np.hamming(16)),
    "phases under no window": phases_of_a_transform(np.ones(50)),
    "a warp by matches with a given grid": matching(WARP, None, {"x": STRIPES[..., :1024], "points": POINTS}),
    "a warp by matches along one line": matching(
        WARP, POINTS * np.float32([1, 0]), {"x": STRIPES[..., :1024]}
    ),
    "a flow from matches": matching(
        "y = Sub(at, start)",
        (POINTS * np.float32([1000.3, 0]) + np.float32([3000, 0])),
        start=np.float32(3000),
    ),
    "a warp by a learned flow": (
        model_from(
            """(float[1,8,2,3840] x) => (float[1,8,2,3840] y) { flow = Conv(x, w)  moved = Add(flow, grid)
            at = Transpose<perm=[0,2,3,1]>(moved)  y = GridSample<align_corners=1>(x, at) }""",
            w=halves(2, 8, 1, 1, scale=0.01),
            grid=grid(3840),
        ),
        {"x": STRIPES},
        5e-3,
    ),
    "a warp by a matrix": (
        model_from(
            """(float[1,8,2,3840] x, float[2,2] m) => (float[1,8,2,3840] y) {
            at = MatMul(grid, m)  y = GridSample<align_corners=1>(x, at) }""",
            grid=grid(3840).transpose(0, 2, 3, 1).copy(),
        ),
        {"x": STRIPES, "m": np.float32([[0.9871, 0], [0.001, 1]])},
        5e-3,
    ),
    "a warp by smoothed coordinates": (
        model_from(
            """(float[1,8,2,3840] x, float[1,2,2,3840] c) => (float[1,8,2,3836] y) {
            smooth = Conv<group=2>(c, w)
            at = Transpose<perm=[0,2,3,1]>(smooth)  y = GridSample<align_corners=1>(x, at) }""",
            w=np.full((2, 1, 1, 5), 0.2, np.float32),
        ),
        {"x": STRIPES, "c": grid(3840)},
        5e-3,
    ),
    "rotary angles": (
        model_from(
            "(int64[1,1,32] p) => (float[1,32,32] y) { q = Cast<to=1>(p)  a = MatMul(rates, q)  y = Cos(a) }",
            rates=RATES.reshape(1, 32, 1),
        ),
        {"p": np.arange(8000, 8032)[None, None]},
        5e-3,
    ),
    "Fourier features before a layer": (
        model_from(
            "(float[64,3] p) => (float[64,16] y) { a = MatMul(p, b)  s = Sin(a)  y = MatMul(s, w) }",
            b=noise(3, 32) * 200,
            w=noise(32, 16) / 6,
        ),
        {"p": noise(64, 3)},
        5e-3,
    ),
    "a phase that adds up": (
        model_from(
            """(float[512,16] x) => (float[512,8] y) { f = MatMul(x, w)  g = Abs(f)  phase = CumSum(g, zero)
            y = Sin(phase) }""",
            w=halves(16, 8, scale=0.25),
            zero=np.int64(0),
        ),
        {"x": halves(512, 16)},
        5e-3,
    ),
    "a phase summed by a triangular matrix": (
        model_from(
            "(float[8,256] x) => (float[8,256] y) { phase = MatMul(x, ones)  y = Sin(phase) }",
            ones=np.triu(np.ones((256, 256), np.float32)),
        ),
        {"x": np.abs(noise(8, 256)) * 8},
        5e-3,
    ),
    "an index from a learned product": (
        model_from(
            """(float[64,16] x) => (float[64,8] y, float[64,8] z) { f = MatMul(x, w)  g = Add(f, middle)
            z = MatMul(g, v)  i = Cast<to=7>(g)  y = Gather(table, i) }""",
            w=halves(16, 8),
            v=noise(8, 8),
            middle=np.float32(3000),
            table=np.arange(4000, dtype=np.float32),
        ),
        {"x": halves(64, 16)},
        0,
    ),
    "the larger of two close scores": (
        model_from(
            """(float[64,16] x) => (int64[64,1] y) {
            f = MatMul(x, w)  g = Add(f, large)  y = ArgMax<axis=1>(g) }""",
            w=halves(16, 32, scale=0.1),
            large=np.float32(1000),
        ),
        {"x": halves(64, 16)},
        0,
    ),
    "a product of positions": (
        model_from(
            "(int64[8,16] p) => (float[8,8] y) { q = Cast<to=1>(p)  y = MatMul(q, w) }",
            w=np.eye(16, 8, dtype=np.float32),
        ),
        {"p": np.arange(5000, 5128).reshape(8, 16)},
        0,
    ),
    "another reader of a convolution's input": (
        model_from(
            """(float[1,1,1,3840] x) => (float[1,1,1,3840] y, float[1,4,1,3840] c) {
            moved = Add(x, flow)  c = Conv(moved, w)  y = Mul(moved, two) }""",
            flow=np.float32(0.25),
            two=np.float32(2),
            w=noise(4, 1, 1, 1),
        ),
        {"x": RAMP},
        0,
    ),
    "coordinates less their grid": (
        model_from(
            """(float[1,1,1,3840] x, float[1,8,1,3840] f) => (float[1,1,1,3840] y, float[1,4,1,3840] c) {
            flow = Conv(f, v)  moved = Add(x, flow)  c = Conv(moved, w)  most = ReduceMax(c)
            back = Sub(moved, x)  nothing = Mul(most, zero)  y = Add(back, nothing) }""",
            v=halves(1, 8, 1, 1, scale=0.05),
            w=noise(4, 1, 1, 1),
            zero=np.float32(0),
        ),
        {"x": RAMP, "f": halves(1, 8, 1, 3840)},
        1e-3,
    ),
    "boxes round their anchors": (
        model_from(
            """(float[1,8,1,3840] f) => (float[1,2,1,3840] y) { shift = Conv(f, v)  box = Add(shift, anchors)
            score = Conv(f, w)  y = Concat<axis=1>(box, score) }""",
            v=halves(1, 8, 1, 1),
            w=halves(1, 8, 1, 1, scale=0.3),
            anchors=RAMP,
        ),
        {"f": halves(1, 8, 1, 3840)},
        5e-3,
    ),
}


@pytest.mark.parametrize("precision", ["f16", "tf32"])
@pytest.mark.parametrize("name", CASES)
def test_what_needs_its_digits_keeps_them(name, precision, device):
    model, inputs, within = CASES[name]
    got = library.run(model, inputs, device, f"precision={precision}")["y"]
    assert np.abs(got - peer_outputs(model, inputs)["y"]).max() <= within


def kernels_on_a_gpu(model, *options):
    """By the first node of each."""
    onnx.save(model, "model.onnx")
    report = nnpass("explain", "model.onnx", "--target", "cuda:sm_80", "--quick", "--json", *options)
    return {step["nodes"][0]: step["name"] for step in json.loads(report)["kernels"]}


@pytest.mark.parametrize("precision", ["f16", "tf32"])
def test_only_learned_products_get_tensor_cores_on_the_way_to_a_coordinate(precision):
    model = model_from(
        """(float[4096,64] x) => (float[4096,64] y) { hidden = MatMul(x, a)  h = Relu(hidden)
        place = MatMul(h, b)  angle = MatMul(place, c)  y = Sin(angle) }""",
        a=noise(64, 64) / 8,
        b=noise(64, 4) / 8,
        c=noise(4, 64),
    )
    options = "--pin", "cuda.conv_gemm_mma", "--precision", precision
    kernels = kernels_on_a_gpu(model, *options)
    assert [kernels[name].endswith("mma") for name in ("hidden", "place", "angle")] == [True, True, False]
    kernels = kernels_on_a_gpu(model, *options, "--precision", "f32@hidden")
    assert [kernels[name].endswith("mma") for name in ("hidden", "place")] == [False, True]


def test_dequantised_values_of_16_bits_keep_tensor_cores():
    model = model_from(
        """(uint16[4096,64] x) => (float[4096,64] y) { real = DequantizeLinear(x, scale, zero)
        first = MatMul(real, w)  q = QuantizeLinear(first, scale, zero)  h = DequantizeLinear(q, scale, zero)
        y = MatMul(h, w) }""",
        scale=np.float32(1e-4),
        zero=np.uint16(32768),
        w=noise(64, 64) / 8,
    )
    kernels = kernels_on_a_gpu(model, "--pin", "cuda.conv_gemm_mma", "--precision", "f16")
    assert sum(name.endswith("mma") for name in kernels.values()) == 2


def layers(staged=False):
    """Nothing in the model says that its input is large."""
    ending = "y = Reshape(e, shape)" if staged else "y = Identity(e)"
    model = model_from(
        f"""(float[16,32] x{", int64[2] shape" * staged}) => (float[?,?] y) {{ a = MatMul(x, u)
        b = MatMul(a, v)  t = Tanh(b)  c = MatMul(t, w)  e = MatMul(c, z)  {ending} }}""",
        u=noise(32, 32) / 6,
        v=noise(32, 32) / 1e4,
        w=np.roll(noise(32, 32), 1) / 6,
        z=np.roll(noise(32, 32), 2) / 6,
    )
    onnx.save(model, "model.onnx")
    np.save("shape.npy", np.int64([32, 16]))
    return model


def error_of(model, x, device, *options):
    nnpass("run", "model.onnx", "-i", "x.npy", "-o", "y.npy", "--device", device, *options)
    want = peer_outputs(model, {"x": x})["y"]
    return np.linalg.norm(np.load("y.npy") - want) / np.linalg.norm(want)


def test_the_command_names_an_overflow_and_prints_options_that_mend_it(device):
    model, x = layers(), noise(16, 32) * 3e4
    model.graph.node[0].name = "it's; $(big) @ 1"
    onnx.save(model, "model.onnx")
    np.save("x.npy", x)
    assert not error_of(model, x, device, "--precision", "f16") < 5e-3
    lines = nnpass("precision", "model.onnx", "-i", "x.npy", "--device", device).splitlines()
    assert "$(big)" in lines[1] and "overflows" in lines[1]
    assert error_of(model, x, device, *shlex.split(lines[-1])) < 5e-3
    assert "f32@e" not in lines[-1]


def test_the_command_finds_a_drift(device):
    model = model_from(
        """(float[16,32] x) => (float[16,32] y) { a = MatMul(x, u)  up = Add(a, offset)  b = MatMul(up, v)
        down = Sub(b, back)  t = Tanh(down)  y = MatMul(t, u) }""",
        u=noise(32, 32) / 6,
        offset=np.float32(500),
        v=np.roll(noise(32, 32), 1) / 6,
        back=np.roll(noise(32, 32), 1).sum(0) / 6 * 500,
    )
    onnx.save(model, "model.onnx")
    np.save("x.npy", x := noise(16, 32))
    report = json.loads(nnpass("precision", "model.onnx", "-i", "x.npy", "--device", device, "--json"))
    assert report["error"] > 5e-3 >= report["mended_error"]
    assert (report["layers"][0]["fault"], report["layers"][0]["nodes"][0]) == ("drift", "b")
    assert "f32@y" not in report["precision"]
    assert error_of(model, x, device, *(f"--precision={value}" for value in report["precision"])) < 5e-3


def test_the_command_looks_into_stages():
    layers(staged=True)
    np.save("x.npy", noise(16, 32) * 3e4)
    report = json.loads(
        nnpass("precision", "model.onnx", "-i", "x.npy", "-i", "shape.npy", "--device", "cpu", "--json")
    )
    assert (report["layers"][0]["fault"], report["layers"][0]["nodes"]) == ("overflow", ["a"])
    assert report["mended_error"] < 5e-3


def test_the_command_asks_for_nothing_where_float16_will_do():
    layers()
    np.save("x.npy", noise(16, 32) * 100)
    assert "no node needs float32" in nnpass("precision", "model.onnx", "-i", "x.npy", "--device", "cpu")
    assert "needs a file" in refusal("precision", "model.onnx", "--device", "cpu")


def test_a_node_is_kept_only_in_float32_and_a_wrong_name_is_reported():
    layers()
    np.save("x.npy", noise(16, 32))
    assert "f32@NODE" in refusal("run", "model.onnx", "-i", "x.npy", "-O", "precision=f16@a")
    assert '"nowhere"' in call("run", "model.onnx", "-i", "x.npy", "--precision", "f32@nowhere").stderr
