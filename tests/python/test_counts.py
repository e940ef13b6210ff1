"""A size that depends on data, but has a bound, stays on the device."""

import numpy as np
import pytest

import library
from graphs import assert_agree, noise, peer_outputs
from tiny_models import save_model

# It runs the same kernels as Vulkan, and the harness has a case for each.
SLOW_DEVICES = ("d3d12",)

DETECTOR = """detector (float[1, 60, 2] corners, float[1, 1, 60] scores) => (float[10, 4] y)
    <float size = {1.5}, int64[1] most = {100}, float[1] share = {0.3}, float[1] least = {1},
     int64 two = {2}, int64 first = {0}, int64[1] zero = {0}, int64[1] ten = {10}, int64[2] rows = {10, 4}> {
    far = Add(corners, size)
    boxes = Concat <axis = 2> (corners, far)
    chosen = NonMaxSuppression(boxes, scores, most, share, least)
    at = Gather <axis = 1> (chosen, two)
    all = Gather(boxes, first)
    kept = Gather(all, at)
    zeros = ConstantOfShape(rows)
    longer = Concat <axis = 0> (kept, zeros)
    y = Slice(longer, zero, ten)
}"""
SUMMARY = """summary (float[20, 3] x) => (float[3, 3] gram, float[3] least, float[1] sum, int64[2] shape)
    <float zero = {0}, int64 first = {0}, int64[1] down = {0}, float one = {1}> {
    column = Gather <axis = 1> (x, first)
    mask = Greater(column, zero)
    rows = Compress <axis = 0> (x, mask)
    raised = Add(rows, one)
    turned = Transpose(raised)
    gram = MatMul(turned, raised)
    least = ReduceMin <keepdims = 0> (raised, down)
    totals = CumSum(raised, first)
    distinct = Unique(totals)
    sum = ReduceSum(distinct)
    shape = Shape(rows)
}"""
POSITIVE = """positive (float[N] x) => (float[M] y) <float zero = {0}, float one = {1}> {
    mask = Greater(x, zero)
    kept = Compress(x, mask)
    y = Add(kept, one)
}"""


def check_runs(text, device, *runs, is_deferred=False):
    model = save_model(text)
    with library.Program(model, device) as program:
        assert program.is_deferred == is_deferred
        for inputs in runs:
            assert_agree(program.run(inputs), peer_outputs(model, inputs))


def test_a_detector_of_fixed_output_is_compiled_ahead(device):
    runs = [{"corners": noise(1, 60, 2) * 3, "scores": noise(1, 1, 60) + shift} for shift in (3, -0.5, -9)]
    check_runs(DETECTOR, device, *runs)


def test_no_operator_sees_the_padding(device):
    check_runs(SUMMARY, device, *({"x": noise(20, 3) + shift} for shift in (9, 0, -9)))


@pytest.mark.parametrize("shape", [";shape=5", ";shape=1..9", ""])
def test_a_padded_output_comes_with_its_shape(device, shape):
    with library.Program(save_model(POSITIVE), device, "padded=y" + shape) as program:
        for x, kept in ([1, -2, 3, 4, -5], [2, 4, 5]), ([-1] * 5, []):
            outputs = program.run({"x": np.float32(x)})
            assert outputs["y.shape"].tolist() == [len(kept)]
            assert outputs["y"].tolist() == kept + [0] * (len(outputs["y"]) - len(kept))


FIRST = """first (float[4] x) => (int64[1] y) <float zero = {0}> {
    mask = Greater(x, zero)
    kept = Compress(x, mask)
    y = ArgMax(kept)
}"""


def test_what_may_be_an_error_for_some_counts_runs_in_stages():
    check_runs(FIRST, "cpu", {"x": np.float32([-1, 2, 5, 3])}, is_deferred=True)
    with pytest.raises(library.Refused, match=r'output "y" cannot be padded.*\(ArgMax\): axis 0 is empty'):
        library.Program(save_model(FIRST), "cpu", "padded=y")


def test_only_indices_within_the_count_are_checked(device):
    model = save_model("""pick (int64[4] x) => (float[1] y) <int64 zero = {0}, float[3] table = {1, 2, 4}> {
        mask = Greater(x, zero)
        kept = Compress(x, mask)
        picked = Gather(table, kept)
        y = ReduceSum(picked)
    }""")
    with library.Program(model, device) as program:
        assert not program.is_deferred
        assert program.run({"x": np.int64([2, -7, 1, 0])})["y"].tolist() == [6]
        with pytest.raises(library.Refused, match="the index 3 is outside the range"):
            program.run({"x": np.int64([2, -7, 3, 0])})


def test_only_an_output_can_be_padded():
    with pytest.raises(library.Refused, match='padded: the model has no output "kept"'):
        library.Program(save_model(POSITIVE), "cpu", "padded=kept")
