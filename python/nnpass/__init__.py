"""Compiles neural networks into fused kernels for the CPU, CUDA, Vulkan and Direct3D 12.

program = nnpass.compile("model.onnx", device="cuda")
y = program(x)
"""

import json
import os
from collections.abc import Callable, Sequence
from typing import Any

# On Windows this says where the libraries are, so it comes first.
from nnpass._files import load_nvrtc

# isort: split
from nnpass import _core
from nnpass._device import Array, Device, device_for, devices
from nnpass._errors import Error
from nnpass._frames import Bindings, History
from nnpass._graph import Graph, Model, Value, graph_of
from nnpass._kernels import Buffer, Kernel, Launch, Operator, Options, Site, Spec
from nnpass._program import Info, Port, Program, report_of

__version__: str = _core.version()
__all__ = [
    "Array",
    "Bindings",
    "Buffer",
    "Device",
    "Error",
    "Graph",
    "History",
    "Info",
    "Kernel",
    "Launch",
    "Operator",
    "Port",
    "Program",
    "Site",
    "Spec",
    "Value",
    "calibrate",
    "check",
    "compile",
    "devices",
    "explain",
    "tune",
]


def compile(
    model: Model,
    device: Device | str | None = None,
    *,
    kernels: Sequence[Kernel] = (),
    operators: Sequence[Operator] = (),
    **options: Any,
) -> Program:
    """Compiles for a device, by default the best one present. Any compile option is a keyword."""
    return Program(device_for(device), graph_of(model), Options(options, kernels, operators))


def explain(
    model: Model,
    target: str,
    *,
    format: str = "table",
    kernels: Sequence[Kernel] = (),
    operators: Sequence[Operator] = (),
    **options: Any,
) -> Any:
    """The kernels that a device such as "cuda:sm_90a" would get. It need not be present."""
    if target.startswith("cuda"):
        load_nvrtc()
    with Options(options, kernels, operators) as native:
        text = _core.explain_for_target(target, graph_of(model)._native, native, [("format", format)])
    return report_of(text, format)


def _reporter(progress: Callable[[str], object] | None, given: Options) -> Callable[[str], bool]:
    """Passes each line on, and ends the work once something has been raised."""

    def goes_on(line: str) -> bool:
        try:
            if progress is not None:
                progress(line)
        except BaseException as error:
            given.raised.append(error)
        return not given.raised

    return goes_on


def tune(
    model: Model,
    path: str | os.PathLike[str],
    device: Device | str | None = None,
    *,
    progress: Callable[[str], object] | None = None,
    kernels: Sequence[Kernel] = (),
    operators: Sequence[Operator] = (),
    **options: Any,
) -> dict[str, Any]:
    """Searches for `budget` seconds, and adds its finds to the tuning file at `path`, also after Ctrl-C."""
    given = Options(options, kernels, operators)
    with given as native:
        text = _core.tune(
            device_for(device)._native,
            graph_of(model)._native,
            native,
            os.fspath(path),
            _reporter(progress, given),
        )
    return dict(json.loads(text))


def calibrate(
    path: str | os.PathLike[str],
    device: Device | str | None = None,
    *,
    budget: float | None = None,
    timings: str | os.PathLike[str] | None = None,
    progress: Callable[[str], object] | None = None,
) -> dict[str, Any]:
    """Measures the device for `budget` seconds, and writes its profile to `path`, also after Ctrl-C."""
    given = Options({"budget": budget, "timings": timings}, (), ())
    with given as native:
        text = _core.calibrate(
            device_for(device)._native, native, os.fspath(path), _reporter(progress, given)
        )
    return dict(json.loads(text))


def check(
    kernels: Sequence[Kernel] = (),
    device: Device | str | None = None,
    *,
    operators: Sequence[Operator] = (),
    **options: Any,
) -> dict[str, Any]:
    """Compares the kernels for this device with nnpass's interpreter, on random nodes."""
    with Options(options, kernels, operators) as native:
        return dict(json.loads(_core.check(device_for(device)._native, native)))
