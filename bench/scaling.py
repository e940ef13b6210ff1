"""How compile time and memory grow with a model: python bench/scaling.py [--nodes 10000] [NNPASS OPTIONS]

Each shape of model is compiled at one size and at ten times that, by `nnpass explain`.
Times are the process's CPU seconds, the least of several runs, and memory is its peak less that of a model of
one node.
"""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

PROGRAM = os.environ.get("NNPASS", str(Path(__file__).resolve().parents[1] / "build/bin/nnpass"))
WIDTH = 1024


def model_of(
    nodes: list[onnx.NodeProto], outputs: list[str], weights: dict[str, np.ndarray], width: int = 8
) -> onnx.ModelProto:
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [8, width])
    constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(
        nodes, "graph", [x], [onnx.ValueInfoProto(name=name) for name in outputs], constants
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def chain(
    count: int, kinds: tuple[str, ...] = ("MatMul", "Add", "Sigmoid"), width: int = 8
) -> onnx.ModelProto:
    nodes, weights = [], {}
    for i in range(count):
        kind = kinds[i % len(kinds)]
        if kind != "Sigmoid":
            weights[f"w{i}"] = np.full((width, width), i + 1, np.float32)
        inputs = [f"v{i - 1}" if i else "x"] + [f"w{i}"] * (kind != "Sigmoid")
        nodes.append(helper.make_node(kind, inputs, [f"v{i}"]))
    return model_of(nodes, [f"v{count - 1}"], weights, width)


def wide(count: int, join: str | None) -> onnx.ModelProto:
    names = [f"v{i}" for i in range(count)]
    nodes = [helper.make_node("LeakyRelu", ["x"], [name], alpha=float(i + 2)) for i, name in enumerate(names)]
    if join is None:
        return model_of(nodes, names, {})
    nodes.append(helper.make_node(join, names, ["y"], axis=0 if join == "Concat" else None))
    return model_of(nodes, ["y"], {})


def cost(model: onnx.ModelProto, options: list[str], repeats: int) -> tuple[float, float]:
    costs = []
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/model.onnx")
        # GNU time, since a child of this process would inherit its peak.
        words = ["time", "-f", "%U %S %M", PROGRAM, "explain", f"{folder}/model.onnx", "--quick", *options]
        for _ in range(repeats):
            done = subprocess.run(
                words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True
            )
            user, system, kilobytes = map(float, done.stderr.split()[-3:])
            costs.append((user + system, kilobytes / 1024))
    return min(costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--layers", type=int, default=10, help="of 4 MiB each")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="")
    arguments, options = parser.parse_known_args()
    shapes: dict[str, tuple[int, Callable[[int], onnx.ModelProto]]] = {
        "layers": (arguments.nodes, chain),
        "elementwise": (arguments.nodes, lambda count: chain(count, ("Add", "Sigmoid"))),
        "outputs": (arguments.nodes, lambda count: wide(count, None)),
        "concat": (arguments.nodes, lambda count: wide(count, "Concat")),
        "sum": (arguments.nodes, lambda count: wide(count, "Sum")),
        "weights": (arguments.layers, lambda count: chain(count, ("MatMul",), WIDTH)),
    }
    _, idle = cost(chain(1), options, 1)
    for name, (count, make) in shapes.items():
        if arguments.only not in name:
            continue
        (short, small), (long, large) = (
            cost(make(size), options, arguments.repeats) for size in (count, 10 * count)
        )
        small, large = small - idle, large - idle
        times = f"{short:6.2f} s {long:6.2f} s {long / max(short, 0.01):5.1f}x"
        print(
            f"{name:12} {count:6} {times} {small:6.0f} MiB {large:6.0f} MiB {large / small:5.1f}x", flush=True
        )


if __name__ == "__main__":
    main()
