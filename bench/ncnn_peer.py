#!/usr/bin/env python3
"""Times the frame workloads on ncnn's Vulkan path: ncnn_peer.py FOLDER [WORKLOAD...]

FOLDER holds workloads as export.py writes them. Needs onnx, and ncnn from PyPI.

ncnn's Python interface always transfers inputs and outputs. To leave that out, one network holds several
copies of the workload, which read one input and give one pixel each. The time is what a further copy adds.
"""

import collections
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import ncnn
import numpy as np
import onnx
from onnx import helper, numpy_helper

from measure import checked
from results import Timing

FURTHER_COPIES = 4
# Keys of ncnn's layer parameters.
ACTIVATION, RELU = 9, 1


@dataclass
class Layer:
    kind: str
    inputs: list[str]
    outputs: list[str]
    parameters: dict[int, int | float] = field(default_factory=dict)
    weights: bytes = b""


def translate(node: onnx.NodeProto, constants: dict[str, np.ndarray]) -> Layer:
    """Only the operators and attributes of the frame workloads. The check of the result covers the rest."""
    inputs = [name for name in node.input if name and name not in constants]
    given = [constants[name].astype(np.float32) for name in node.input if name in constants]
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    weights = b"".join(array.tobytes() for array in given)
    outputs = list(node.output)
    if node.op_type == "Conv":
        shape = given[0].shape
        parameters = {0: shape[0], 1: shape[2], 4: attributes["pads"][0], 5: 1, 6: given[0].size}
        return Layer("Convolution", inputs, outputs, parameters, bytes(4) + weights)
    if node.op_type == "PRelu":
        return Layer("PReLU", inputs, outputs, {0: given[0].size}, weights)
    without_weights: dict[str, tuple[str, dict[int, int | float]]] = {
        "Add": ("BinaryOp", {0: 0}),
        "Concat": ("Concat", {0: 0}),
        "DepthToSpace": ("PixelShuffle", {0: 2}),
        "MaxPool": ("Pooling", {0: 0, 1: 2, 2: 2}),
        "Resize": ("Interp", {0: 1, 1: 2.0, 2: 2.0}),
    }
    kind, parameters = without_weights[node.op_type]
    return Layer(kind, inputs, outputs, parameters)


def layers_of(model: Path) -> list[Layer]:
    graph = onnx.load(model).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    layers: list[Layer] = []
    for node in graph.node:
        if node.op_type == "Relu":  # Fused, as ncnn's own converters leave it.
            layers[-1].parameters[ACTIVATION] = RELU
            layers[-1].outputs = list(node.output)
        else:
            layers.append(translate(node, constants))
    return layers


def repeated(layers: list[Layer], copies: int) -> list[Layer]:
    result = []
    for copy in range(copies):

        def own(names: list[str], copy: int = copy) -> list[str]:
            return [name if name == "input" else f"{name}.{copy}" for name in names]

        result += [Layer(x.kind, own(x.inputs), own(x.outputs), x.parameters, x.weights) for x in layers]
        result.append(Layer("Crop", own(["output"]), own(["pixel"]), {0: 0, 1: 0, 2: 0, 3: 1, 4: 1, 5: 1}))
    return [*result, Layer("Concat", [f"pixel.{copy}" for copy in range(copies)], ["output"], {0: 0})]


def with_splits(layers: list[Layer]) -> list[Layer]:
    """In ncnn each value has one reader."""
    readers = collections.Counter(name for layer in layers for name in layer.inputs)
    unread: dict[str, list[str]] = {}
    result = []
    for layer in [Layer("Input", [], ["input"]), *layers]:
        inputs = [unread[name].pop() if name in unread else name for name in layer.inputs]
        result.append(Layer(layer.kind, inputs, layer.outputs, layer.parameters, layer.weights))
        name = layer.outputs[0]
        if readers[name] > 1:
            unread[name] = [f"{name}:{i}" for i in range(readers[name])]
            result.append(Layer("Split", [name], list(unread[name])))
    return result


def load(layers: list[Layer], uses_winograd: bool) -> ncnn.Net:
    layers = with_splits(layers)
    lines = ["7767517", f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"]
    for number, layer in enumerate(layers):
        words = [layer.kind, number, len(layer.inputs), len(layer.outputs), *layer.inputs, *layer.outputs]
        lines.append(" ".join([*map(str, words), *(f"{k}={v}" for k, v in layer.parameters.items())]))
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.use_winograd_convolution = uses_winograd
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "param").write_text("\n".join(lines) + "\n")
        Path(folder, "bin").write_bytes(b"".join(layer.weights for layer in layers))
        if net.load_param(f"{folder}/param") != 0 or net.load_model(f"{folder}/bin") != 0:
            sys.exit("ncnn refused the network")
    return net


def run(net: ncnn.Net, x: np.ndarray) -> np.ndarray:
    with net.create_extractor() as extractor:
        extractor.input("input", ncnn.Mat(x))
        status, output = extractor.extract("output")
    if status != 0:
        sys.exit(f"ncnn failed with status {status}")
    return np.array(output)


def median_us(net: ncnn.Net, x: np.ndarray) -> float:
    def once() -> float:
        began = time.perf_counter()
        run(net, x)
        return (time.perf_counter() - began) * 1e6

    return statistics.median([once() for _ in range(9)][2:])


def time_ncnn(stem: Path, uses_winograd: bool) -> Timing:
    layers = layers_of(Path(f"{stem}.onnx"))
    x = np.load(f"{stem}.input.npy")[0].astype(np.float32)
    one, more = (median_us(load(repeated(layers, n), uses_winograd), x) for n in (1, 1 + FURTHER_COPIES))
    output = run(load(layers, uses_winograd), x)[None].astype(np.float16)
    return checked(Timing(us=(more - one) / FURTHER_COPIES), output, stem)


def main(folder: Path, workloads: list[str]) -> None:
    if ncnn.get_gpu_count() == 0:
        sys.exit("ncnn finds no Vulkan device")
    print(f"ncnn {ncnn.__version__} on {ncnn.get_gpu_info(ncnn.get_default_gpu_index()).device_name()}")
    for workload in workloads:
        for uses_winograd in (True, False):
            timing = time_ncnn(folder / workload, uses_winograd)
            way = "with Winograd" if uses_winograd else "without"
            print(f"{workload}, {way}: {timing.us:.0f} us, error {timing.error:.1e}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:] or ["espcn_1080p", "upscaler_540p", "denoiser_1080p"])
