"""Seeded random graphs agree with ONNX Runtime. NNPASS_RANDOM_GRAPHS sets how many are tried."""

import functools
import os

import pytest

import library
from graphs import assert_agree, peer_outputs
from random_graphs import RandomGraph

COUNT = int(os.environ.get("NNPASS_RANDOM_GRAPHS", "0"))


@functools.cache
def graph_and_outputs(seed):
    graph = RandomGraph(seed)
    return graph, peer_outputs(graph.model(), graph.inputs)


def seeds(device):
    # A GPU's driver compiles each kernel, which takes far longer than the CPU takes for the whole graph.
    return range(COUNT or (100 if device == "cpu" else 4))


def check(seed, device, options, free=None):
    graph, expected = graph_and_outputs(seed)
    try:
        assert_agree(library.run(graph.model(free), graph.inputs, device, options), expected, 2e-4)
    except Exception as error:
        error.add_note(f"seed {seed}: {' '.join(node.output[0] for node in graph.nodes)}")
        raise


def check_in_range(seed, device):
    shape = graph_and_outputs(seed)[0].inputs["x"].shape
    ranges = [f"1..{size + seed % 7}" if i != len(shape) - 3 else str(size) for i, size in enumerate(shape)]
    check(seed, device, "shape=" + "x".join(ranges), {"x": [None] * len(shape)})


@pytest.mark.parametrize("options", ["", "without=all"])
def test_optimised_and_not(device, options):
    for seed in seeds(device):
        check(seed, device, options)


def test_with_sizes_that_nobody_declared():
    for seed in range(COUNT or 50):
        check(seed, "cpu", "", {"x": [None] * graph_and_outputs(seed)[0].inputs["x"].ndim})


def test_with_sizes_that_vary(device):
    refused = 0
    for seed in seeds(device):
        try:
            check_in_range(seed, device)
        except library.Refused:
            # A size that the model derives cannot broadcast, as the same size fixed at 1 does.
            refused += 1
    assert refused <= len(seeds(device)) / 4
