"""Compiled programs, and calling them."""

import itertools
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnpass import _core, _cuda, _types
from nnpass._device import Array, Device
from nnpass._errors import Error
from nnpass._graph import Graph
from nnpass._kernels import Options
from nnpass._libraries import NUMPY, Allocated, Library, Shape, library_of
from nnpass._options import settings_of, values_of
from nnpass._recycling import Recycler


class Port(NamedTuple):
    """A size that varies is at its largest. None is what a deferred program cannot tell before it runs."""

    name: str
    dtype: str | None
    shape: tuple[int | None, ...] | None


class Info(NamedTuple):
    """The plans compiled so far, and device memory in bytes. A deferred program gives 0 for the memory."""

    compiles: int
    persistent_bytes: int
    scratch_bytes: int
    allocated_bytes: int


def port_of(name: str, number: int, sizes: Shape | None, _: bool) -> Port:
    shape = None if sizes is None else tuple(size if size >= 0 else None for size in sizes)
    return Port(name, _types.NAMES.get(number), shape)


def report_of(text: str, format: str) -> Any:
    return json.loads(text) if format in ("json", "trace") else text


def byte_bounds(y: np.ndarray) -> tuple[int, int]:
    """Of a contiguous array. Any other is refused as an output."""
    start = y.ctypes.data
    return start, start + y.nbytes


def require_apart(out: Mapping[str, Any]) -> None:
    """On a GPU each of NumPy's arrays gets device memory of its own, so the run would not see them meet."""
    spans = sorted((byte_bounds(y), name) for name, y in out.items() if isinstance(y, np.ndarray))
    for i, ((_, end), name) in enumerate(spans):
        for (start, _), other in itertools.islice(spans, i + 1, None):
            if start >= end:
                break
            if np.shares_memory(out[name], out[other]):
                first, second = (each for each in out if each in (name, other))
                raise Error(f'output "{first}" and output "{second}" overlap; give each its own memory')


def unpickle(saved: bytes, device: Device, *options: Any) -> "Program":
    graph = Graph()
    graph._native = _core.Graph.parse_saved(saved)
    return Program(device, graph, Options(*options))


class Program:
    """What `compile` gives. Threads may call it at once, and it can be pickled."""

    def __init__(self, device: Device, graph: Graph, options: Options) -> None:
        with options as native:
            self._native = _core.Program.compile(device._native, graph._native, native)
        self.device = device
        self._recycler = Recycler()
        self.inputs = [port_of(*port) for port in self._native.inputs()]
        self.outputs = [port_of(*port) for port in self._native.outputs()]
        taken = {port.name for port in self.inputs}
        self.defaults = [name for name in graph._native.defaults() if name not in taken]
        self._variants: dict[frozenset[str], Program] = {}
        self._graph, self._graph_changes, self._options = graph, graph._changes, options
        self._takes_strides = "layout" in options.given[0] or not all(
            port[3] for port in self._native.inputs()
        )
        # A deferred program has compiled nothing before its first run.
        self._must_check_tuning = "tuning" in options.given[0]
        if self._must_check_tuning and self.outputs[0].shape is not None:
            self._check_tuning()

    def _check_tuning(self) -> None:
        self._must_check_tuning = False
        for note in self.explain("json")["notes"]:
            if note.startswith("no tuning entry applies"):
                warnings.warn(note, RuntimeWarning, stacklevel=4)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in ports) for ports in (self.inputs, self.outputs))
        return f"<nnpass.Program ({inputs}) -> ({outputs}) on {self.device.api}>"

    def __reduce__(self) -> tuple[Any, ...]:
        self._require_same_graph("pickle")
        with self._options as native:
            saved = _core.save(self.device._native, self._graph._native, native)
        settings, kernels, operators = self._options.given
        unsaved = {key: settings[key] for key in ("plugin", "debug", "layout") if key in settings}
        return unpickle, (saved, self.device, unsaved, kernels, operators)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """The output, or a tuple of several, as arrays of the inputs' library."""
        program = self._taking(named) if named and self.defaults else self
        results = program._run(program._in_order(inputs, named), None)
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The outputs by name. Those in `out` are written to the arrays there."""
        if not isinstance(inputs, Mapping):
            raise TypeError(
                f"run takes a dictionary of inputs, not {type(inputs).__name__}; or call the program"
            )
        names = [port.name for port in self.outputs]
        if unknown := [name for name in out or () if name not in names]:
            raise Error(f'the program has no output "{unknown[0]}"; it has {", ".join(names)}')
        given = [out.get(name) for name in names] if out else None
        if out and len(out) > 1:
            require_apart(out)
        program = self._taking(inputs) if self.defaults else self
        return dict(zip(names, program._run(program._in_order((), inputs), given), strict=True))

    def info(self) -> Info:
        own = Info(*self._native.info())
        others = [variant.info() for variant in list(self._variants.values())]
        return own._replace(
            compiles=own.compiles + sum(info.compiles for info in others),
            allocated_bytes=own.allocated_bytes + sum(info.allocated_bytes for info in others),
        )

    def explain(self, format: str = "table", **options: Any) -> Any:
        """The kernel that each group of nodes got. "json" gives a dictionary."""
        return report_of(self._native.explain(settings_of({"format": format, **options})), format)

    def profile(self, /, *inputs: Any, format: str = "table", **options: Any) -> Any:
        """The same for these inputs, with each kernel's time."""
        with self._options:
            settings = settings_of({"format": format, **options})
            return report_of(self._native.profile(self._exported(inputs), settings), format)

    def time(self, /, *inputs: Any, runs: int = 100) -> float:
        """The seconds of one run with its data on the device, by the device's timer."""
        with self._options:
            return self._native.time(self._exported(inputs), runs) / runs

    def _require_same_graph(self, action: str) -> None:
        if self._graph._changes != self._graph_changes:
            raise Error(
                f"the graph has been added to since it was compiled: compile it again, and {action} that"
            )

    def _taking(self, named: Mapping[str, Any]) -> "Program":
        """The program in which those of the names that have a default are inputs, and not constants."""
        names = frozenset(named).intersection(self.defaults)
        if not names:
            return self
        if names not in self._variants:
            self._require_same_graph("call")
            settings, kernels, operators = self._options.given
            inputs = [*values_of("input", settings.get("input")), *sorted(names)]
            options = Options({**settings, "input": inputs}, kernels, operators)
            variant = Program(self.device, self._graph, options)
            variant._native.share_draws(self._native)
            self._variants[names] = variant
        return self._variants[names]

    def _in_order(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        if not named and len(inputs) == len(self.inputs):
            return inputs
        rest = [port.name for port in self.inputs[len(inputs) :]]
        if len(inputs) > len(self.inputs) or set(rest) != set(named):
            wanted = ", ".join(port.name for port in self.inputs) or "no inputs"
            given = ", ".join([f"{len(inputs)} by position", *named])
            raise TypeError(f"the program takes {wanted}, but got {given}")
        return [*inputs, *(named[name] for name in rest)]

    def _export(self, x: Any, port: Port) -> Any:
        try:
            if not hasattr(x, "dtype") and isinstance(x, int | float | list | tuple):
                x = _types.from_numbers(x, port.dtype or "")
            return library_of(type(x)).export(x, self.device, self._takes_strides)
        except Error as error:
            raise Error(f'input "{port.name}", of type {type(x).__name__}: {error}', error.status) from None

    def _exported(self, inputs: Sequence[Any]) -> list[Any]:
        inputs = self._in_order(inputs, {})
        exported = list(map(self._export, inputs, self.inputs))
        self._follow({library_of(type(x)).stream(x) for x in inputs})
        return exported

    def _follow(self, streams: set[int | None]) -> list[int]:
        """Puts the run after what is in the others' streams, and gives those that differ from its own."""
        others = [stream for stream in streams if stream is not None and stream != self.device._stream]
        for stream in others if self.device.api == "cuda" else ():
            _cuda.context(self.device._index).order(stream, self.device._stream)
        return others

    def _require_own_process(self) -> None:
        if self.device._is_inherited:
            raise Error(
                "a forked process cannot run its parent's program: pickle it, or compile it there", "device"
            )

    def _run(self, inputs: Sequence[Any], out: list[Any] | None) -> list[Any]:
        self._require_own_process()
        # The two usual cases are worth a short way: NumPy's arrays, and one library's on the device's stream.
        kind = type(inputs[0]) if inputs else np.ndarray
        for x in inputs:
            if type(x) is not kind:
                return self._run_on_any(inputs, out)
        if out is None and kind is np.ndarray:
            exported = [_types.export(x, self._takes_strides) for x in inputs]
            return self._finish(NUMPY, self._recycler, exported, NUMPY.allocate, False)
        library = library_of(kind)
        if out is None and library.stream(inputs[0]) == self.device._stream:
            exported = [library.export(x, self.device, self._takes_strides) for x in inputs]
            return self._finish(library, inputs[0], exported, library.allocate, False)
        return self._run_on_any(inputs, out)

    def _run_on_any(self, inputs: Sequence[Any], out: list[Any] | None) -> list[Any]:
        """The results are like the first array that is on a GPU, or else the first that is not NumPy's."""
        lead, like, waits, streams = NUMPY, None, False, set()
        for x in inputs if out is None else [*inputs, *out]:
            library = library_of(type(x))
            if library is NUMPY:
                continue
            if like is None or (library.is_on_gpu(x) and not lead.is_on_gpu(like)):
                lead, like = library, x
            waits = waits or library.waits
            streams.add(library.stream(x))
        exported = list(map(self._export, inputs, self.inputs))
        others = self._follow(streams)

        def allocate(like: Any, index: int, number: int, shape: Shape, is_row_major: bool) -> Allocated:
            if out is None or out[index] is None:
                return lead.allocate(like, index, number, shape, is_row_major)
            return out[index], self._export_output(out[index], self.outputs[index].name)

        results = self._finish(lead, like, exported, allocate if out else lead.allocate, waits)
        for stream in others:
            _cuda.context(self.device._index).order(self.device._stream, stream)
        if out and any(y is not None and y is not result for y, result in zip(out, results, strict=True)):
            raise Error(
                "this program makes its own outputs, as their sizes may depend on data", "unsupported"
            )
        return results

    def _export_output(self, y: Any, name: str) -> Any:
        library = library_of(type(y))
        if not library.can_fill(y):
            raise Error(f'output "{name}" needs an array that is contiguous, and can be written to')
        return library.export(y, self.device, True)

    def _finish(
        self, library: Library, like: Any, exported: list[Any], allocate: Any, waits: bool
    ) -> list[Any]:
        try:
            results = self._native.run(exported, allocate, like, waits)
        finally:
            if self._options.raised:
                self._options.__exit__()
        if self._must_check_tuning:
            self._check_tuning()
        for index, result in enumerate(results):
            if type(result) is _core.Tensor:
                results[index] = library.take(like, Array(self.device, result))
        return results
