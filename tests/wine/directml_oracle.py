"""Compares our DirectML.dll with Microsoft's, on all operator cases and on random descriptions.

directml_oracle.py RUNNER OURS MICROSOFTS COUNT    with that many descriptions of each family
"""

import sys
from collections import Counter

import numpy as np
from directml_random import FAMILIES, random_cases
from directml_runner import Runner

from cases import CASES

# Wine cannot run Microsoft's shaders for these.
NOT_COMPARED = {"LSTM", "QUANTIZED_LINEAR_AVERAGE_POOLING", "RANDOM_GENERATOR"}


def may_differ(op):
    """Where Microsoft's is wrong, or leaves a result undefined. docs/guides/directml.md lists the same."""
    given = op.values
    match op.name:
        case "AVERAGE_POOLING" | "AVERAGE_POOLING1":
            is_whole = tuple(given["WindowSize"]) == given["Input"].shape[2:]
            return is_whole and max(given["Output"].shape[2:]) > 1
        case "AVERAGE_POOLING_GRAD":
            ends = (np.array(given["InputGradient"].shape[2:]) - 1) * given["Strides"] + given["WindowSize"]
            padded = np.sum(
                [given["OutputGradient"].shape[2:], given["StartPadding"], given["EndPadding"]], 0
            )
            return given["IncludePadding"] and any(ends > padded)
        case "ELEMENT_WISE_ROUND":
            return given["RoundingMode"] == "INFINITY" and np.nextafter(np.float32(0.5), 0) in given["Input"]
        case "LOCAL_RESPONSE_NORMALIZATION_GRAD":
            return given["LocalSize"] % 2 == 0
        case "PADDING":
            return given.get("PaddingMode") in ("CONSTANT", "EDGE") and min(given["StartPadding"]) < 0
        case "RESAMPLE1" | "RESAMPLE2" | "RESAMPLE3":
            offsets = given["InputPixelOffsets"][-1], given["OutputPixelOffsets"][-1]
            return given.get("InterpolationMode") == "LINEAR" and offsets not in [(0, 0), (0.5, -0.5)]
        case "REVERSE_SUBSEQUENCES":
            return given["SequenceLengths"].max() > given["Input"].shape[given["Axis"]]
    return False


def results(op, buffers, is_ours):
    # Microsoft's may write all of the last word.
    arrays = [
        y.read(content, keeps_gaps=is_ours) for y, content in zip(op.outputs, buffers, strict=True) if y
    ]
    if op.name == "NONZERO_COORDINATES":
        arrays[1] = arrays[1][..., : arrays[0].item(), :]
    return arrays


def agree(a, b):
    # Microsoft's arcsine is 4e-5 from the truth.
    tolerance = {"float32": 1e-4, "float16": 2e-3}.get(a.dtype.name)
    return np.allclose(a, b, tolerance, tolerance, equal_nan=True) if tolerance else np.array_equal(a, b)


def outcome(op, ours, microsofts):
    wanted = microsofts.run(op)
    if isinstance(wanted, str):
        return "Microsoft's does not run it"
    got = ours.run(op)
    if isinstance(got, str):
        return f"FAILED: ours {got}"
    if all(map(agree, results(op, got, True), results(op, wanted, False))):
        return "same"
    return "Microsoft's is wrong" if may_differ(op) else "FAILED: the results differ"


def main(program, our_library, their_library, count):
    ours, microsofts = Runner(program, our_library), Runner(program, their_library)
    ops = {f"case {i}": op for i, op in enumerate(CASES)} | random_cases(int(count))
    outcomes = {name: outcome(op, ours, microsofts) for name, op in ops.items()}
    print(dict(Counter(outcomes.values())))
    failures = [
        f"{name}, {ops[name].name} {result}" for name, result in outcomes.items() if "FAILED" in result
    ]

    # A Microsoft's DLL that ran nothing would otherwise pass.
    same = [name for name, result in outcomes.items() if result == "same"]
    missing = {op.name for op in CASES} - {ops[name].name for name in same} - NOT_COMPARED
    missing |= set(FAMILIES) - {name.split()[0] for name in same}
    failures += [f"{name} was never found to be the same" for name in sorted(missing)]
    return "\n".join(failures) or None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
