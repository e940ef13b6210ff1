"""ONNX's node cases. The CPU takes all. A GPU takes one of each operator, unless NNPASS_ALL_CASES is set.

tests/d3d12/tests.cmake runs all of them on Direct3D.
"""

import copy
import dataclasses
import os

from node_cases import KNOWN, failure_of, node_cases


def failures(cases, device, options=""):
    return {case.name: why for case in cases if (why := failure_of(case, device, options))}


def test_nearly_all_are_met_to_the_letter():
    assert len(node_cases()) > 1479
    assert sum(bool(KNOWN.search(case.name)) for case in node_cases()) <= 0.02 * len(node_cases())


def test_node_cases(device):
    cases = node_cases()
    if device != "cpu" and not os.environ.get("NNPASS_ALL_CASES"):
        cases = {
            case.model.graph.node[0].op_type: case for case in cases if "_expanded" not in case.name
        }.values()
    assert failures(cases, device) == {}


def with_free_sizes(case):
    model = copy.deepcopy(case.model)
    for value in model.graph.input:
        for dimension in value.type.tensor_type.shape.dim:
            dimension.ClearField("dim_value")
    return dataclasses.replace(case, model=model)


def test_node_cases_with_every_size_left_free():
    """Each is then compiled for the rungs of its sizes."""
    cases = [
        case for case in node_cases() if os.environ.get("NNPASS_ALL_CASES") or "_expanded" not in case.name
    ]
    assert failures(map(with_free_sizes, cases), "cpu") == {}


def test_node_cases_without_the_optimiser():
    assert failures(node_cases(), "cpu", "without=all") == {}
