"""What Python and ONNX Runtime add to a run.

    PYTHONPATH=build/python python3 bench/front_ends.py [--device cuda] MODEL.onnx...

Each model must have fixed sizes, or take 1 for its batch and --length for the rest.
"""

import argparse
import importlib.util
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

import nnpass
import nnpass.ort


def microseconds(*calls: Callable[[], object], runs: int = 200) -> list[float]:
    """The median batch of each. They take turns, so that a changing clock treats them alike."""
    batches: list[list[float]] = [[] for _ in calls]
    for _ in range(11):
        for call, times in zip(calls, batches, strict=True):
            start = time.perf_counter()
            for _ in range(runs):
                call()
            times.append((time.perf_counter() - start) / runs * 1e6)
    return [statistics.median(times) for times in batches]


def python_call(device: str) -> None:
    graph = nnpass.Graph()
    graph.output("y", graph.node("Relu", graph.input("x", "float32", [16])))
    on_cpu, x = nnpass.compile(graph, "cpu"), np.zeros(16, np.float32)
    print(f"a whole call of a Relu with NumPy on the CPU: {microseconds(lambda: on_cpu(x))[0]:.1f} us")
    if device != "cuda":
        return
    program = nnpass.compile(graph, device)
    print(f"one launch of it from C: {program.time(x, runs=2000) * 1e6:.1f} us")
    for name in filter(importlib.util.find_spec, ["torch", "cupy", "jax"]):
        y = importlib.import_module(name.replace("jax", "jax.numpy")).from_dlpack(program.device.array(x))
        print(f"a whole call with {name} on CUDA: {microseconds(lambda y=y: program(y))[0]:.1f} us")  # type: ignore[misc]


def on_device(array: np.ndarray, device: str) -> onnxruntime.OrtValue:
    if device == "cpu":
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    memory = nnpass.ort.device(device).memory_info(onnxruntime.OrtDeviceMemoryType.DEFAULT)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype, memory_info=memory)
    onnxruntime.copy_tensors([onnxruntime.OrtValue.ortvalue_from_numpy(array)], [value])
    return value


def provider(model: Path, device: str, length: int, precision: str) -> None:
    peer = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    random = np.random.default_rng(1)
    inputs = {}
    for port in peer.get_inputs():
        shape = [
            size if isinstance(size, int) else length if axis else 1 for axis, size in enumerate(port.shape)
        ]
        dtype = port.type.removeprefix("tensor(").removesuffix(")")
        inputs[port.name] = (random.random(shape) + ("int" in dtype)).astype(
            "f4" if dtype == "float" else dtype
        )
    want = peer.run(None, inputs)[0].astype(np.float64)

    options = nnpass.ort.options(device, precision=precision)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = onnxruntime.InferenceSession(model, options)
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_ortvalue_input(name, on_device(array, device))
    for port, array in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        binding.bind_ortvalue_output(port.name, on_device(np.zeros_like(array), device))

    shapes = {name: array.shape for name, array in inputs.items()}
    program = nnpass.compile(model, device, precision=precision, shape=shapes)
    resident = {name: program.device.array(array) for name, array in inputs.items()}
    results = program.run(resident)
    exported = [resident[port.name]._tensor for port in program.inputs]
    made = [(result, result._tensor) for result in results.values()]
    # The native call binds, runs and waits, as an application of the C API does.
    own, through = microseconds(
        lambda: program._native.run(exported, lambda _, index, *rest: made[index], None, True),
        lambda: session.run_with_iobinding(binding),
        runs=30,
    )
    error = np.linalg.norm(binding.copy_outputs_to_cpu()[0] - want) / np.linalg.norm(want)
    parts = len(session.get_provider_graph_assignment_info())
    print(
        f"{model.stem} on {device} in {precision}: {parts} partition, "
        f"{error:.1e} from the CPU provider; {own:.1f} us by the API, {through:.1f} us through ONNX Runtime"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--precision", default="f32")
    arguments = parser.parse_args()
    if not arguments.models:
        python_call(arguments.device)
    for model in arguments.models:
        provider(model, arguments.device, arguments.length, arguments.precision)


if __name__ == "__main__":
    main()
