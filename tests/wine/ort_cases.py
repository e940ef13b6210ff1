"""Runs models through ort_client, and compares what it gives with the right results.

ort_cases.py networks CLIENT               three networks
ort_cases.py nodes CLIENT PEER [PATTERN]   ONNX's node cases whose names match, of which CLIENT must get right
                                           all that PEER does

A client uses the DirectML.dll beside it.
"""

import os
import re
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ROOT = Path(__file__).resolve().parents[2]
RANDOM = np.random.default_rng(0)


def save(folder, model, inputs, outputs):
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    for i, x in enumerate(inputs):
        x.tofile(folder / f"input{i}.bin")
    np.savez(folder / "expected.npz", *outputs)


def save_network(folder, model, shape, has_free_batch=False):
    import onnxruntime

    for dimension, size in zip(model.graph.input[0].type.tensor_type.shape.dim, shape, strict=True):
        dimension.dim_value = size
    if has_free_batch:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    x = RANDOM.random(shape, np.float32)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    save(folder, model, [x], session.run(None, {model.graph.input[0].name: x}))


def classifier():
    """A residual block, and then attention over its pixels."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        classifier (float[1, 3, 8, 8] x) => (float[1, 5] y)
        <int64[3] rows = {1, 8, 16}, int64[1] middle = {1}> {
            a = Conv <pads = [1, 1, 1, 1]> (x, first)
            b = Relu (a)
            c = Conv <pads = [1, 1, 1, 1], group = 8> (b, second)
            d = Add (b, c)
            e = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (d)
            f = Reshape (e, rows)
            g = Transpose <perm = [0, 2, 1]> (f)
            h = LayerNormalization (g, scale)
            i = MatMul (h, f)
            j = Softmax (i)
            k = MatMul (j, h)
            l = Tanh (k)
            m = ReduceMean <keepdims = 0> (l, middle)
            y = Gemm <transB = 1> (m, last)
        }""")
    for name, shape in {"first": (8, 3, 3, 3), "second": (8, 1, 3, 3), "scale": (8,), "last": (5, 8)}.items():
        weights = RANDOM.normal(0, 0.3, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def save_node_case(folder, case):
    """Inputs that are short lists become constants: the provider takes most of them only so."""
    model, (inputs, outputs) = case.model, case.data_sets[0]
    if not all(
        isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf" for x in [*inputs, *outputs]
    ):
        return
    # The release under test knows nothing newer.
    model.ir_version = min(model.ir_version, 10)
    for opset in model.opset_import:
        opset.version = min(opset.version, 21)
    given = []
    for i, (port, x) in reversed(list(enumerate(zip(model.graph.input, inputs, strict=True)))):
        if i > 0 and x.ndim <= 1:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(x), port.name))
            del model.graph.input[i]
        else:
            given.insert(0, x)
    save(folder / case.name, model, given, outputs)


def outcome(case):
    if (case / "error.txt").exists():
        error = (case / "error.txt").read_text()
        is_declined = case.name.startswith("test_") and re.search(
            "CPU EP|Load model|an implementation|Provider type for", error
        )
        return "not taken by the provider" if is_declined else "FAILED: " + " ".join(error.split())[-200:]
    for i, expected in enumerate(np.load(case / "expected.npz").values()):
        if not (case / f"output{i}.bin").exists():
            return "FAILED: no output"
        got = np.fromfile(case / f"output{i}.bin", expected.dtype)
        tolerance = {"float16": 2e-3, "float32": 1e-4}.get(expected.dtype.name, 0)
        if got.size != expected.size or not np.allclose(
            got, expected.ravel(), 10 * tolerance, tolerance, True
        ):
            return f"FAILED: output {i} is wrong"
    return "right"


def run(client, folder):
    """Each case's outcome. The client is started again after a case that ends it."""
    waiting, outcomes = sorted(folder.iterdir()), {}
    for result in [*folder.glob("*/output*.bin"), *folder.glob("*/error.txt")]:
        result.unlink()
    while waiting:
        # Windows limits the length of a command line.
        batch = waiting[:100]
        printed = subprocess.run(["wine", client, *batch], stdout=subprocess.PIPE, check=False).stdout
        done = len(printed.splitlines())
        outcomes |= {case.name: outcome(case) for case in batch[:done]}
        outcomes |= {case.name: "FAILED: it crashed" for case in batch[done : done + 1]}
        waiting = [case for case in waiting if case.name not in outcomes]
    print(client, dict(Counter(result.partition(":")[0] for result in outcomes.values())))
    return outcomes


def networks(folder, client):
    save_network(folder / "upscale", onnx.load(ROOT / "demo/upscale.onnx"), (1, 3, 12, 16))
    save_network(folder / "classifier", classifier(), (1, 3, 8, 8))
    # With a free size, the provider compiles single operators instead of a graph.
    save_network(folder / "free", classifier(), (1, 3, 8, 8), has_free_batch=True)
    return [f"{name} {result}" for name, result in run(client, folder).items() if result != "right"]


def nodes(folder, client, peer, pattern=""):
    warnings.simplefilter("ignore")
    from onnx.backend.test.case.node import collect_testcases

    for case in collect_testcases():
        if re.search(pattern, case.name):
            save_node_case(folder, case)
    ours, theirs = run(client, folder), run(peer, folder)
    if "right" not in theirs.values():
        return [f"{peer} gets nothing right"]
    return [f"{name} {result}" for name, result in ours.items() if result != "right" == theirs[name]]


if __name__ == "__main__":
    failures = {"networks": networks, "nodes": nodes}[sys.argv[1]](Path("cases"), *sys.argv[2:])
    sys.exit("\n".join(failures) or None)
