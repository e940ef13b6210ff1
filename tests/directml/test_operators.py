import numpy as np
import pytest

import cases_float64
import cases_layers
import cases_training
from cases import CASES
from client import VOLATILE, check, create_device, execute
from descriptions import Op, assert_right
from header import ENUMS, enum_value
from oracle import f32, i32, reals


def test_there_is_a_case_for_every_operator():
    operators = set(ENUMS["DML_OPERATOR_TYPE"].values()) - {enum_value("DML_OPERATOR_TYPE", "INVALID")}
    assert len(operators) == 177
    assert {enum_value("DML_OPERATOR_TYPE", op.name) for op in CASES} == operators


@pytest.mark.parametrize("number", range(len(CASES)), ids=[op.name for op in CASES])
def test_operator(device, number):
    check(device, CASES[number], VOLATILE if number % 2 else 0)


def test_float64_is_rounded_exactly(device):
    """The tolerance of the other cases would hide a wrong last bit."""
    for op in cases_float64.CASES:
        results = execute(device, op.compile(device), op.inputs, op.outputs)
        np.testing.assert_array_equal(results[0], op.outputs[0].array)


def test_an_output_with_gaps_keeps_what_is_in_them(device):
    x = np.float16(reals(3, 3))
    spaced = np.zeros((3, 7), np.float16)[:, :6:2]
    spaced[...] = -x
    check(device, Op("ELEMENT_WISE_NEGATE", Input=x, Output=spaced))


def test_running_in_place(device):
    x = i32(np.arange(600) % 7)
    check(device, Op("ELEMENT_WISE_ADD", A=x, B=x, Output=2 * x), in_place={0: 1})
    check(device, Op("CUMULATIVE_SUMMATION", Input=x[:12], Output=i32(x[:12].cumsum())), in_place={0: 0})
    check(device, next(op for op in CASES if op.name == "RANDOM_GENERATOR"), in_place={1: 0})
    check(device, cases_training.adam(2), in_place={0: 0, 1: 1, 2: 2})
    check(device, cases_training.adam(2), in_place={0: 3, 1: 0, 2: 1})


def test_attention_appends_to_a_cache_in_its_outputs(device):
    q, (k, v), (keys, values) = reals(1, 2, 2, 3), reals(2, 1, 1, 2, 3), reals(2, 1, 1, 5, 3)
    after = [np.concatenate([old[:, :, :2], new, old[:, :, 4:]], 2) for old, new in ((keys, k), (values, v))]
    y = cases_layers.attended(q, *after, np.where(np.arange(5) <= [[2], [3]], 0, -np.inf))
    parts = dict(zip(["Query", "Key", "Value"], map(cases_layers.merged, (q, k, v)), strict=True))
    op = Op(
        "MULTIHEAD_ATTENTION1",
        **parts,
        PastSequenceLengths=i32([2]),
        Output=y,
        OutputPresentKey=keys,
        OutputPresentValue=values,
        Scale=0.7,
        QueryHeadCount=2,
        KeyValueHeadCount=1,
    )
    assert_right(
        execute(device, op.compile(device), op.inputs, [f32(0 * y), keys, values], prefilled=True),
        [y, *after],
    )


def test_equal_operators_are_compiled_once(monkeypatch, capfd):
    """With this option, each compile names the kernel that it chose."""
    monkeypatch.setenv("NNPASS_OPTIONS", "debug=on")
    device, x = create_device(), reals(2, 3)

    def scaled(alpha, given=x):
        return Op("ACTIVATION_LINEAR", Input=given, Output=f32(alpha * given), Alpha=alpha)

    kept = []
    for op, is_new in [
        (scaled(2), True),
        (scaled(2, -x), False),
        (scaled(3), True),
        (scaled(2, np.asfortranarray(x)), True),
    ]:
        capfd.readouterr()
        kept.append(op.compile(device))
        assert ("ACTIVATION_LINEAR" in capfd.readouterr().err) == is_new
        assert_right(execute(device, kept[-1], op.inputs, op.outputs), op.outputs)


def test_training_operators_in_float16(device):
    """Against the same rounded inputs in float32, which the cases above check."""

    def retyped(op, convert):
        floats = [key for key, value in op.values.items() if getattr(value, "dtype", None) == np.float32]
        return Op(op.name, **op.values | {key: convert(op.values[key]) for key in floats})

    for op in {op.name: op for op in reversed(cases_training.CASES)}.values():
        narrow, wide = retyped(op, np.float16), retyped(op, lambda x: f32(np.float16(x)))
        got, wanted = (
            execute(device, one.compile(device), one.inputs, one.outputs) for one in (narrow, wide)
        )
        assert_right(got, [y if y is None else y.astype(z.dtype) for y, z in zip(wanted, got, strict=True)])
