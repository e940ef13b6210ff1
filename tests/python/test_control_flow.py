"""Branches, loops and sizes that depend on data, and free sizes that nobody declared."""

import json

import numpy as np
import onnx
import pytest

import library
from command_line import devices, nnpass
from graphs import assert_agree, peer_outputs
from tiny_models import save_model

POSITIVE = """positive (float[N] x) => (int64[1, M] at, float[M] kept) {
    zero = Constant <value_float = 0.0> ()
    mask = Greater(x, zero)
    at = NonZero(mask)
    kept = Compress(x, mask)
}"""
HALVING = """halve (float[3] x) => (float[3] y, float[N, 3] steps)
    <float half = {0.5}, float one = {1}, bool yes = {1}> {
    y, steps = Loop("", yes, x) <body = step (int64 i, bool go, float[3] a)
        => (bool more, float[3] b, float[3] c) {
        b = Mul(a, half)
        largest = ReduceMax <keepdims = 0> (b)
        more = Greater(largest, one)
        c = If(more) <then_branch = t () => (float[3] p) { p = Neg(a) },
                      else_branch = e () => (float[3] q) { q = Add(b, x) }>
    }>
}"""
RUNNING_PEAK = """peak (float[T, 2] x) => (float[2] last, float[T, 2] y) <float[2] start = {0, 0}> {
    last, y = Scan(start, x) <num_scan_inputs = 1, scan_input_directions = [1],
        body = step (float[2] before, float[2] now) => (float[2] after, float[2] seen) {
            after = Max(before, now)
            seen = Sub(after, now)
        }>
}"""


def check_runs(text, device, options, *arrays):
    model = save_model(text)
    with library.Program(model, device, options) as program:
        for x in map(np.float32, arrays):
            assert_agree(program.run({"x": x}), peer_outputs(model, {"x": x}))
        return program.is_deferred


def test_each_run_finds_its_own_sizes(device):
    assert check_runs(POSITIVE, device, "", [1, -2, 3], [-1, 5, -3], [-1, -1, -1], [4, 0, 2, 2], [])


def test_a_loop_ends_when_its_data_says(device):
    assert check_runs(HALVING, device, "", [1, 40, 3], [1, 1, 1], [9, 0, 0])


def test_a_scan_over_a_declared_range_is_compiled_ahead(device):
    steps = np.random.default_rng(0).standard_normal((5, 2))
    assert not check_runs(RUNNING_PEAK, device, "shape=1..5x2", steps, steps[:1], steps[2:])


def test_undeclared_sizes_compile_on_first_use(device):
    assert check_runs(RUNNING_PEAK, device, "", [[1, 2]], [[1, 2], [4, -3]], [[5, 6]])


def test_a_sequence_grows_in_a_loop(device):
    """As PyTorch exports repeat_interleave."""
    repeat = """repeat (float[N] x) => (float[M] y, float[1, 2] ends)
        <bool yes = {1}, int64 first = {0}, int64 last = {-1}> {
        parts = SplitToSequence(x)
        count = SequenceLength(parts)
        none = SequenceEmpty()
        all = Loop(count, yes, none)
        <body = step (int64 i, bool go, seq(float) a) => (bool on, seq(float) b) {
            part = SequenceAt(parts, i)
            times = Cast <to = 7> (part)
            repeated = Expand(part, times)
            b = SequenceInsert(a, repeated)
            on = Identity(go)
        }>
        y = ConcatFromSequence <axis = 0> (all)
        head = SequenceAt(parts, first)
        tail = SequenceAt(parts, last)
        three = SequenceConstruct(head, head, head)
        four = SequenceInsert(three, tail, first)
        again = SequenceErase(four)
        two = SequenceErase(again, last)
        negated = SequenceMap(two) <body = each (float[1] p) => (float[1] q) { q = Neg(p) }>
        ends = ConcatFromSequence <axis = 1, new_axis = 1> (negated)
    }"""
    assert check_runs(repeat, device, "", [2, 1, 3], [4, 2])


def test_a_branch_on_a_size_that_varies(device):
    """As PyTorch exports squeeze."""
    squeeze = """squeeze (float[N] x) => (float[] y) <int64[1] one = {1}> {
        size = Shape(x)
        is_one = Equal(size, one)
        y = If(is_one) <then_branch = t () => (float[] p) { p = Squeeze(x) },
                        else_branch = e () => (float[] q) { q = Neg(x) }>
    }"""
    assert check_runs(squeeze, device, "shape=1..4", [1, 2], [3])
    assert not check_runs(squeeze, device, "shape=2..4", [1, 2], [3, 4, 5])


def test_recording_refuses_what_needs_the_host():
    if "vulkan" not in devices():
        pytest.skip("there is no Vulkan device")
    with library.Program(save_model(POSITIVE), "vulkan", "shape=3") as program:
        program.run({"x": np.float32([1, 2, 3])})
        with pytest.raises(library.Refused, match=r'node "at" \(NonZero\).*cannot be recorded.*padded'):
            library.call("vulkan_record", program.bindings, None)


def test_a_declared_range_also_holds_in_stages():
    with pytest.raises(library.Refused, match='input "x": it is 3, which is outside its declared shape'):
        check_runs(POSITIVE, "cpu", "shape=1..2", [1, 2, 3])


def test_an_endless_loop_is_refused():
    endless = """endless (float x) => (float y) {
        y = Loop("", "", x) <body = step (int64 i, bool go, float a) => (bool go, float b) { b = Neg(a) }>
    }"""
    with pytest.raises(library.Refused, match=r'node "y" \(Loop\): it is above the limit of 16384 steps'):
        library.Program(save_model(endless), "cpu")


def test_the_command_line_runs_stages_and_says_so(device):
    model = save_model(POSITIVE)
    np.save("x.npy", np.float32([1, -2, 3]))
    words = [model, "-i", "x.npy", "--device", device]
    assert '"kept" float32 2 [1, 3]' in nnpass("run", *words, "-o", "at=at.npy")
    assert np.load("at.npy").tolist() == [[0, 2]]
    [note] = json.loads(nnpass("explain", *words, "--json"))["notes"]
    assert note.startswith('node "at" (NonZero): the size of its result depends on data')
    kernels = json.loads(nnpass("explain", *words, "--profile", "--quick", "--json"))["kernels"]
    assert kernels and all("time_us" in kernel for kernel in kernels)


def test_stages_can_be_timed():
    assert (
        json.loads(nnpass("bench", save_model(POSITIVE), "--shape", "9", "--device", "cpu", "--json"))[
            "median_us"
        ]
        > 0
    )


def test_the_command_line_gives_an_input_that_is_an_output():
    model = onnx.load(save_model("both (float[2] x) => (float[2] y) { y = Neg(x) }"))
    model.graph.output.append(model.graph.input[0])
    onnx.save(model, "model.onnx")
    np.save("x.npy", np.float32([1, 2]))
    nnpass("run", "model.onnx", "-i", "x.npy", "-o", "x=copy.npy", "--device", "cpu")
    assert np.load("copy.npy").tolist() == [1, 2]
