"""Sorts, scans, scatters and suppression, at sizes that take each of their kernels' ways."""

import numpy as np
import pytest

import library
from graphs import assert_agree, ints, model_of, node, noise, peer_outputs

# It runs the same kernels as Vulkan, and the harness has a case for each.
SLOW_DEVICES = ("d3d12",)


def whole(dtype, *shape, high=50):
    return np.random.default_rng(shape).integers(-high, high, shape).astype(dtype)


def check(device, nodes, inputs, constants=None, options="", **more):
    model = model_of(nodes, inputs, list(nodes[-1].output), constants, **more)
    assert_agree(library.run(model, inputs, device, options), peer_outputs(model, inputs))


@pytest.mark.parametrize(
    ("x", "k", "attributes"),
    [
        (noise(9000), 50, {}),
        (whole(np.float32, 2, 4500), 4400, {"largest": 0}),
        (whole(np.int64, 70, 3, high=2**40), 33, {"axis": 0}),
        (whole(np.int32, 300, 6, high=3), 2, {}),
    ],
    ids=["few of many", "merged with ties", "two words", "short rows"],
)
def test_top_k(device, x, k, attributes):
    check(device, [node("TopK", "x,k", "y,at", **attributes)], {"x": x}, {"k": ints(k)})


def test_nan_sorts_last_and_zeros_tie(device):
    x = np.float32([0.0, np.nan, -np.inf, -0.0, np.inf, -np.nan, 1, 0.0, -1])
    model = model_of([node("TopK", "x,k", "y,at", largest=0)], {"x": x}, ["at"], {"k": ints(9)})
    assert library.run(model, {"x": x}, device)["at"].tolist() == np.argsort(x, kind="stable").tolist()


@pytest.mark.parametrize(
    ("x", "axis", "attributes"),
    [
        (noise(2, 9001), 1, {}),
        (whole(np.int64, 2, 300, 37, high=2**40), 1, {"reverse": 1, "exclusive": 1}),
    ],
    ids=["long rows", "columns"],
)
def test_running_sums(device, x, axis, attributes):
    check(device, [node("CumSum", "x,axis", **attributes)], {"x": x}, {"axis": np.int64(axis)})


def test_a_running_sum_of_exponentials(device):
    x = noise(40, 3) * 30
    model = model_of([node("LogCumSumExp", "x", axis=0)], {"x": x}, "y")
    assert_agree(library.run(model, {"x": x}, device), {"y": np.logaddexp.accumulate(x)})


@pytest.mark.parametrize("reduction", ["none", "max"])
def test_a_scatter_keeps_duplicates_in_order(device, reduction):
    inputs = {"x": noise(2, 40, 3), "at": whole(np.int64, 2, 700, 3, high=30), "u": noise(2, 700, 3)}
    check(device, [node("ScatterElements", "x,at,u", axis=1, reduction=reduction)], inputs)


def test_a_scatter_of_rows_at_constant_places(device):
    inputs = {"x": whole(np.float32, 9, 5, 4), "u": whole(np.float32, 600, 4)}
    check(
        device,
        [node("ScatterND", "x,at,u", reduction="add")],
        inputs,
        {"at": whole(np.int64, 600, 2, high=5)},
    )


def test_unique_rows(device):
    unique = node("Unique", "x", "y,first,inverse,counts", axis=0, sorted=0)
    check(device, [unique], {"x": whole(np.float32, 90, 3, high=2)})


def boxes(batch, count, spread):
    corners = noise(batch, count, 2) * spread
    return np.concatenate([corners, corners + 9 + noise(batch, count, 1)], -1)


@pytest.mark.parametrize(
    ("b", "classes", "limit"),
    [(boxes(2, 150, 9), 3, 20), (boxes(1, 1500, 150), 1, 2**63 - 1)],
    ids=["to its limit", "more than a step holds"],
)
def test_suppression(device, b, classes, limit):
    inputs = {"b": b, "s": whole(np.float32, len(b), classes, b.shape[1], high=400)}
    constants = {"limit": ints(limit), "share": np.float32([0.3]), "least": np.float32([-350])}
    check(device, [node("NonMaxSuppression", "b,s,limit,share,least")], inputs, constants)


def test_one_program_serves_a_range_of_lengths(device):
    nodes = [
        node("CumSum", "x,zero", "sums"),
        node("Shape", "x", "k"),
        node("TopK", "x,k", "sorted,at"),
        node("ScatterElements", "x,at,sums"),
    ]
    model = model_of(nodes, {"x": noise(1)}, "y", {"zero": np.int64(0)}, free={"x": ["n"]})
    with library.Program(model, device, "shape=1..9000") as program:
        assert not program.is_deferred
        for length in 1, 9000, 2049:
            inputs = {"x": whole(np.float32, length)}
            assert_agree(program.run(inputs), peer_outputs(model, inputs))
