"""ONNX's own test cases for single operators, as the installed onnx package generates them."""

import functools
import os
import re
import warnings

import numpy as np
from onnx import TensorProto

import library
from graphs import peer_outputs

WIDTHS = (4, 8, 16, 32, 64)
TYPES = {
    getattr(TensorProto, name)
    for name in ["FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "BOOL"]
    + ["FLOAT4E2M1", "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]
    + [f"{sign}INT{width}" for sign in ("", "U") for width in WIDTHS]
}
OTHER_DOMAINS = {"ai.onnx.ml", "ai.onnx.preview.training"}
OTHER_OPERATORS = ("Optional", "Random", "Bernoulli")


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def is_in_scope(case):
    """Tensors of numbers, and inference whose result is not random."""
    graph = case.model.graph
    return (
        all(value.type.tensor_type.elem_type in TYPES for value in [*graph.input, *graph.output])
        and not any(
            n.domain in OTHER_DOMAINS or n.op_type.startswith(OTHER_OPERATORS) for n in nodes_of(graph)
        )
        and not ("training_dropout" in case.name and "zero_ratio" not in case.name)
    )


@functools.cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases  # Importing it computes the cases.

        return [case for case in collect_testcases() if is_in_scope(case)]


def expect_close(got, want, rtol, atol):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"it gave {got.dtype}{got.shape}"
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
    else:
        rtol = max(rtol, 2**-6) if want.dtype.name == "bfloat16" else rtol
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)


def as_onnx_says(case, inputs, got, want):
    """The comparison of ONNX's own runner."""
    expect_close(got, want, case.rtol, case.atol)


def where_it_is_defined(case, inputs, got, want):
    """A float that is outside an integer type's range has no defined cast."""
    x = library.as_array(next(iter(inputs.values())))
    low = -8 if want.dtype == np.int8 else 0
    fits = (low <= x) & (x < low + 16)
    expect_close(got[fits], want[fits], 0, 0)


def as_onnxruntime_says(case, inputs, got, want):
    """The case counts what a ceil_mode window overhangs as padding. ONNX Runtime and PyTorch do not."""
    expect_close(got, *peer_outputs(case.model, inputs).values(), case.rtol, 1e-6)


def up_to_its_own_rounding(case, inputs, got, want):
    """The expansion takes log(1 + tiny), which is zero in the type that it computes in."""
    expect_close(got, want, case.rtol, np.finfo(want.dtype).eps)


def up_to_its_noise(case, inputs, got, want):
    """Where the exact transform is zero, the expected values hold the rounding of a float32 FFT."""
    expect_close(got, want, case.rtol, 2e-7)


def within_two_steps(case, inputs, got, want):
    """The expected values were rounded to float16 after each operation, and are that far from exact."""
    expect_close(got, want, 2**-9, 0)


# The cases that are not met to the letter, and what is asked of each instead.
# docs/reference/tested.md lists them.
INSTEAD = {
    r"test_cast(like)?_FLOAT(16)?_to_U?INT4": where_it_is_defined,
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": as_onnxruntime_says,
    r"test_logsoftmax_small_log_probability_float(32|64).*_expanded(_ver18)?$": up_to_its_own_rounding,
    r"test_dft_inverse(_opset19)?$": up_to_its_noise,
    r"test_attention_4d_causal_fp16": within_two_steps,
}
# Fused, its intermediates stay in float32.
INSTEAD_IF_UNFUSED = {
    r"test_logsoftmax_small_log_probability_float16.*_expanded(_ver18)?$": up_to_its_own_rounding
}
REFUSED = "test_image_decoder"
KNOWN = re.compile("|".join([*INSTEAD, REFUSED]))


def check_case(case, device, options=""):
    graph = case.model.graph
    rules = INSTEAD | (INSTEAD_IF_UNFUSED if options == "without=all" else {})
    compare = next((rule for name, rule in rules.items() if re.match(name, case.name)), as_onnx_says)
    for inputs, expected in case.data_sets:
        named = dict(zip((value.name for value in graph.input), inputs, strict=True))
        outputs = library.run(case.model, named, device, options)
        for value, want in zip(graph.output, expected, strict=True):
            got, array = outputs[value.name], library.as_array(want)
            compare(case, named, got.view(array.dtype) if library.is_small_float(array) else got, array)


def has_float64(case):
    graph = case.model.graph
    types = [value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]]
    types += [
        attribute.i for node in nodes_of(graph) for attribute in node.attribute if attribute.name == "to"
    ]
    return TensorProto.DOUBLE in types


def failure_of(case, device, options=""):
    try:
        check_case(case, device, options)
    except (AssertionError, RuntimeError, library.Refused) as error:
        is_expected = case.name.startswith(REFUSED) and "does not support: the operator" in str(error)
        is_hlsl = device.startswith("d3d12") or "NNPASS_VULKAN_HLSL" in os.environ
        is_expected |= is_hlsl and has_float64(case) and "no float64" in str(error)
        return None if is_expected else " ".join(str(error).split())[:400]
    return None
