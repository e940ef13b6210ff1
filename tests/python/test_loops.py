"""Recurrent layers, Scan and counted Loops are compiled once, whatever their length."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import library
from command_line import nnpass, require_cuda_back_end
from graphs import assert_agree, model_of, node, noise, peer_outputs
from tiny_models import save_model

# It runs the same kernels as Vulkan, and the harness has a case for each.
SLOW_DEVICES = ("d3d12",)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(op, hidden, batch=1, has_lengths=False, **attributes):
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    width = GATES[op] * hidden
    weights = {
        "w": noise(directions, width, 5),
        "r": noise(directions, width, hidden) / np.float32(hidden**0.5),
        "b": noise(directions, 2 * width),
        "first": noise(directions, batch, hidden),
    }
    inputs = {"x": noise(1, batch, 5)} | ({"lengths": np.zeros(batch, np.int32)} if has_lengths else {})
    outputs = "y,h,c" if op == "LSTM" else "y,h"
    reads = f"x,w,r,b,{'lengths' if has_lengths else ''},first"
    nodes = [node(op, reads, outputs, hidden_size=hidden, **attributes)]
    return model_of(nodes, inputs, outputs.split(","), weights, free={"x": ["t", batch, 5]})


@pytest.mark.parametrize("kernel", ["recurrence", "loop"])
@pytest.mark.parametrize(
    "model",
    [
        layer("LSTM", 21, 5, True, direction="bidirectional"),
        layer("GRU", 16, direction="reverse"),
        layer("GRU", 7, 2, linear_before_reset=1),
        layer("RNN", 9, direction="bidirectional", activations=["Tanh", "Sigmoid"]),
    ],
    ids=["LSTM", "GRU", "GRU with late reset", "RNN"],
)
def test_a_recurrent_layer_takes_any_length(device, kernel, model):
    batch = model.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    pin = f"{'cpu' if device == 'cpu' else 'shared'}.{kernel}"
    with library.Program(model, device, f"shape=x=1..12x{batch}x5;pin={pin}") as program:
        assert (len(program.explain()["kernels"]) < 12) == (kernel == "recurrence")
        for length in 12, 1, 7:
            inputs = {"x": noise(length, batch, 5)}
            if len(model.graph.input) > 1:
                inputs["lengths"] = np.arange(batch, dtype=np.int32) * length // (batch - 1)
            assert_agree(program.run(inputs), peer_outputs(model, inputs))


SCAN = """scan (float[T, 3] x, float[3] first, float[3] bias)
    => (float[3] last, float[3] before, float[T, 1] y)
    <float[3, 3] w = {0.5, -0.2, 0.1, 0.3, 0.4, -0.6, 0.2, 0.1, 0.7}> {
    turned = Transpose(w)
    last, before, y = Scan(first, bias, x) <num_scan_inputs = 1, scan_output_directions = [1],
        body = step (float[3] a, float[3] b, float[3] now) => (float[3] next, float[3] same, float[1] total) {
            product = MatMul(a, turned)
            offset = Sin(bias)
            sum = Sum(product, now, offset, b)
            next = Softmax(sum)
            same = Identity(a)
            total = ReduceSum(sum)
        }>
}"""
COUNTED = """counted (float[T, 3] x, float[3] first, float[3] bias) => (float[3] last, float[T, 3] y)
    <bool yes = {1}, int64 zero = {0}> {
    sizes = Shape(x)
    count = Gather(sizes, zero)
    last, y = Loop(count, yes, first)
    <body = step (int64 i, bool go, float[3] a) => (bool on, float[3] b, float[3] c) {
        now = Gather(x, i)
        number = Cast <to = 1> (i)
        scaled = Mul(bias, number)
        sum = Sum(a, now, scaled)
        b = Tanh(sum)
        c = Neg(b)
        on = Identity(go)
    }>
}"""


def sequence(length):
    return {"x": noise(length, 3), "first": noise(3), "bias": -noise(3) / 9}


@pytest.mark.parametrize("text", [SCAN, COUNTED], ids=["Scan", "Loop"])
def test_a_loop_runs_as_many_turns_as_its_input_has(device, text):
    model = save_model(text)
    with library.Program(model, device, "shape=x=1..11x3") as program:
        assert not program.is_deferred
        for length in 11, 1, 6:
            assert_agree(program.run(sequence(length)), peer_outputs(model, sequence(length)))


def test_a_loop_of_no_turns_gives_its_first_states(device):
    outputs = library.run(save_model(COUNTED), sequence(0), device, "shape=x=0..4x3")
    assert_agree(outputs, {"last": noise(3), "y": noise(0, 3)})


def test_a_loop_whose_state_grows_is_unrolled():
    model = save_model("""grow (float[1] x) => (float[N] y) <int64 count = {10}> {
        y = Loop(count, "", x) <body = step (int64 i, bool go, float[N] a) => (bool go, float[M] b) {
            b = Concat <axis = 0> (a, x)
        }>
    }""")
    assert library.run(model, {"x": np.float32([2])}, "cpu")["y"].tolist() == [2] * 11


def test_an_index_past_the_end_in_a_late_turn_is_refused():
    model = save_model(
        COUNTED.replace("zero = {0}", "zero = {0}, int64 ten = {10}").replace("(count,", "(ten,")
    )
    with library.Program(model, "cpu", "shape=x=1..12x3") as program:
        assert_agree(program.run(sequence(10)), peer_outputs(model, sequence(10)))
        with pytest.raises(library.Refused, match=r'node "now" \(Gather\).*outside the range'):
            program.run(sequence(9))


def test_the_turns_of_a_loop_share_their_code():
    require_cuda_back_end()
    words = ["--target", "cuda:sm_80", "--quick", "--shape", "x=1..12x3", "--dump", "code"]
    nnpass("explain", save_model(COUNTED), *words)
    assert len({path.read_text() for path in Path("code").glob("*.cu")}) < 6


def test_a_cluster_takes_a_recurrent_layer_through_all_its_steps():
    require_cuda_back_end()
    onnx.save(layer("LSTM", 256, direction="bidirectional"), "lstm.onnx")
    words = ["--target", "cuda:h200", "--quick", "--shape", "1..500x1x5", "--json"]
    kernels = [step["name"] for step in json.loads(nnpass("explain", "lstm.onnx", *words))["kernels"]]
    assert kernels.count("cuda.recurrence") == 1 and len(kernels) < 8
