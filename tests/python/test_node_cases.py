"""ONNX's node cases. A GPU takes every fortieth, unless NNPASS_ALL_CASES is set."""

import os

import pytest

from node_cases import KNOWN, failure_of, node_cases


def test_nearly_all_are_met_to_the_letter():
    assert len(node_cases()) > 1479
    assert sum(bool(KNOWN.search(case.name)) for case in node_cases()) <= 0.02 * len(node_cases())


@pytest.mark.parametrize("options", ["", "without=all"])
def test_node_cases(device, options):
    step = 1 if device == "cpu" or os.environ.get("NNPASS_ALL_CASES") else 40
    cases = node_cases()[bool(options) * (step // 2) :: step]
    assert {case.name: why for case in cases if (why := failure_of(case, device, options))} == {}
