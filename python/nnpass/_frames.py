"""Arrays that stay bound to a program from run to run: state, values and slices."""

from typing import Any

import numpy as np

from nnpass import _core, _types
from nnpass._device import Array
from nnpass._errors import Error
from nnpass._program import Program


class Bindings:
    """The arrays of one stream of runs. One thread uses it at a time.

    An output that is not bound gets memory of its own, which later runs overwrite.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self._native = program._native.bindings()
        self._types = {port.name: port.dtype for port in program.inputs}
        # Those of the form INPUT.next are a history's.
        fed = {f"{name}.next" for name in self._types}
        self._unbound: dict[str, _core.Tensor | None] = {
            port.name: None for port in program.outputs if port.name not in fed and port.shape is not None
        }

    def _as_numpy(self, name: str, x: Any) -> np.ndarray:
        is_plain = not hasattr(x, "dtype") and name in self._types
        return np.asarray(_types.from_numbers(x, self._types[name] or "") if is_plain else x)

    def set(self, name: str, x: Any) -> None:
        """Binds an `Array` as it is, to an input or an output. An input takes a copy of anything else."""
        if not isinstance(x, Array):
            if name not in self._types and any(port.name == name for port in self.program.outputs):
                raise Error(f'output "{name}" needs an Array, such as device.empty gives')
            x = self.program.device.array(self._as_numpy(name, x))
        self._native.set(name, x._tensor)
        self._unbound.pop(name, None)

    def set_value(self, name: str, value: Any) -> None:
        """Sets an input that the option `by_value` names. Each run keeps the value that it started with."""
        elements = self._as_numpy(name, value)
        if elements.dtype.name != self._types.get(name, elements.dtype.name):
            raise Error(f'input "{name}": it is {elements.dtype}, but the program takes {self._types[name]}')
        self._native.set_value(name, elements.tobytes())

    def set_slice(self, index: int, count: int) -> None:
        """From now on a run is only slice `index` of `count`."""
        self._native.set_slice(index, count)

    def measure_slices(self, seconds: float) -> int:
        """Runs a few times, and gives the fewest slices of at most that long."""
        return self._complete().measure_slices(seconds)

    def run(self) -> None:
        self._complete().run()

    def time(self, runs: int = 100) -> float:
        """The seconds of one run, by the device's timer."""
        return self._complete().time(runs) / runs

    def output(self, name: str) -> Array:
        return Array(self.program.device, self._native.output(name))

    def _complete(self) -> _core.Bindings:
        self.program._require_own_process()
        for name, old in self._unbound.items():
            self._unbound[name] = self._native.provide_output(self.program.device._native, name, old)
        return self._native


class History:
    """What one stream of runs carries from each to the next, for a program with the option `feedback`."""

    def __init__(self, program: Program) -> None:
        self._native = program._native.history()

    def advance(self, bindings: Bindings) -> None:
        """Call it once before each run, after binding the other inputs."""
        self._native.advance(bindings._native)

    def reset(self) -> None:
        """The next run is a first one."""
        self._native.reset()
