"""Times sorts, scans, scatters, suppression and recurrent layers: python bench/routines.py DEVICE [WORD...]

On the CPU the peer is ONNX Runtime, and both get one thread and are timed by the process's clock. On a GPU it
is PyTorch, where that has the operator. Results are compared with ONNX Runtime's, or with nnpass's on the CPU
if that is not installed. The words pick the cases whose names hold one of them.
"""

import importlib.util
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import onnx
import onnx.parser

import nnpass

Arrays = dict[str, np.ndarray]


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: Arrays
    # Given the module torch and the inputs on the GPU, it gives what to time.
    in_torch: Callable[..., Callable[[], Any]] | None = None


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def model(nodes: str, inputs: Arrays, **constants: object) -> tuple[onnx.ModelProto, Arrays]:
    result = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g () => (y) {{ {nodes} }}')
    for name, x in inputs.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        result.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, x.shape))
    result.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()
    )
    return result, inputs


def recurrent(op: str, hidden: int, batch: int) -> Case:
    """Two bidirectional layers of 160 steps."""
    width = {"LSTM": 4, "GRU": 3}[op] * hidden
    late_reset = ", linear_before_reset=1" if op == "GRU" else ""
    nodes = ""
    weights: dict[str, Any] = {"joined": [0, 0, -1]}
    for i, (x, y) in enumerate([("x", "m"), ("m", "y")]):
        nodes += f"""s{i} = {op}<hidden_size={hidden}, direction="bidirectional"{late_reset}>
                ({x}, w{i}, r{i}, b{i})
            t{i} = Transpose<perm=[0, 2, 1, 3]>(s{i})  {y} = Reshape(t{i}, joined) """
        for name, shape in ("w", (width, (i + 1) * hidden)), ("r", (width, hidden)), ("b", (2 * width,)):
            weights[f"{name}{i}"] = noise(2, *shape) / np.float32(2 * hidden**0.5)

    def in_torch(torch: ModuleType, x: object) -> Callable[[], Any]:
        layers = (
            getattr(torch.nn, op)(hidden, hidden, 2, bidirectional=True).cuda().eval().requires_grad_(False)
        )
        return lambda: layers(x)

    return Case(
        f"{op} of {hidden}, batch {batch}",
        *model(nodes, {"x": noise(160, batch, hidden)}, **weights),
        in_torch,
    )


def top_k(k: int, *shape: int) -> Case:
    graph = model("v, y = TopK(x, k)", {"x": noise(*shape)}, k=[k])
    return Case(f"TopK {k} of {shape}", *graph, lambda torch, x: lambda: x.topk(k))


def running_sum(axis: int, *shape: int) -> Case:
    graph = model("y = CumSum(x, axis)", {"x": noise(*shape)}, axis=axis)
    return Case(f"CumSum along {axis} of {shape}", *graph, lambda torch, x: lambda: x.cumsum(axis))


def cases() -> Iterator[Case]:
    yield from (recurrent("LSTM", hidden, 1) for hidden in (64, 128, 256, 512))
    yield from (recurrent("LSTM", 256, 16), recurrent("GRU", 256, 1))
    yield from (top_k(50, 150000), top_k(2, 4096, 8), top_k(100000, 100000))
    yield from (running_sum(0, 1000000), running_sum(0, 512, 512))
    places = {"x": noise(65536), "at": noise(65536).argsort()[:, None]}
    yield Case(
        "ScatterND of 65536",
        *model("y = ScatterND(x, at, x)", places),
        lambda torch, x, at: lambda: x.index_put((at[:, 0],), x),
    )
    edges = {"x": noise(2048, 64), "at": noise(16384).argsort()[:, None] % 2048, "u": noise(16384, 64)}
    yield Case(
        "ScatterND adding 16384 rows",
        *model('y = ScatterND<reduction="add">(x, at, u)', edges),
        lambda torch, x, at, u: lambda: x.index_put((at[:, 0],), u, accumulate=True),
    )
    corners = noise(1, 8400, 2) * 200
    for classes, shift in (1, 3), (80, -2.5):
        boxes = {
            "b": np.concatenate([corners, corners + 90], -1),
            "s": noise(1, classes, 8400) + np.float32(shift),
        }
        settings = {"most": [100], "share": [np.float32(0.5)], "least": [np.float32(0)]}
        nodes = "y = NonMaxSuppression(b, s, most, share, least)"
        yield Case(f"NonMaxSuppression of {classes} x 8400", *model(nodes, boxes, **settings))
    yield Case(
        "NonZero of 512 x 512",
        *model("y = NonZero(x)", {"x": noise(512, 512) > 1}),
        lambda torch, x: x.nonzero,
    )
    words = (noise(100000) * 1000).astype(np.int64)
    yield Case("Unique of 100000", *model("y = Unique(x)", {"x": words}), lambda torch, x: x.unique)


def on_one_thread(graph: onnx.ModelProto) -> Callable[[Arrays], np.ndarray]:
    if importlib.util.find_spec("onnxruntime") is None:
        program = nnpass.compile(graph, "cpu")
        return lambda inputs: np.asarray(program.run(inputs)["y"])
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    return lambda inputs: np.asarray(session.run(None, inputs)[0])


def seconds_in_torch(case: Case) -> float:
    if case.in_torch is None:
        return float("nan")
    import torch

    call = case.in_torch(torch, *(torch.from_numpy(x).cuda() for x in case.inputs.values()))

    def twenty_calls() -> None:
        for _ in range(20):
            call()
        torch.cuda.synchronize()

    return min(timeit.repeat(twenty_calls, number=1, repeat=4)) / 20


def measure(case: Case, device: str) -> str:
    peer = on_one_thread(case.model)
    expected = peer(case.inputs)
    has_count = case.name.startswith(("Non", "Unique"))
    padding: dict[str, Any] = {"padded": "y"} if has_count and device != "cpu" else {}
    program = nnpass.compile(
        case.model, nnpass.Device("cpu", threads=1) if device == "cpu" else device, **padding
    )
    outputs = program.run(case.inputs)
    y = outputs["y"][tuple(map(slice, outputs["y.shape"]))] if padding else outputs["y"]
    tolerance = 1e-4 * np.abs(expected).max() if y.dtype.kind == "f" else 0
    if y.shape != expected.shape or not np.abs(y - expected).max() <= tolerance:
        return "wrong"
    if device == "cpu":
        calls = [lambda: program.run(case.inputs), lambda: peer(case.inputs)]
        rounds = [
            [timeit.timeit(call, number=1, timer=time.process_time) for call in calls] for _ in range(9)
        ]
        ours, theirs = np.min(rounds, 0)
    else:
        ours, theirs = (
            min(program.time(*case.inputs.values(), runs=20) for _ in range(3)),
            seconds_in_torch(case),
        )
    return f"{ours * 1e6:9.0f} us {theirs * 1e6:9.0f} us {ours / theirs:6.2f}"


if __name__ == "__main__":
    for each in cases():
        if not sys.argv[2:] or any(word in each.name for word in sys.argv[2:]):
            print(f"{each.name:36}{measure(each, sys.argv[1])}", flush=True)
