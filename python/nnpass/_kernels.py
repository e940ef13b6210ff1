"""Custom kernels and operators. nnpass_kernels.h says what each field means."""

import ctypes
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnpass import _core, _types
from nnpass._errors import Error
from nnpass._options import settings_of

INPUT, OUTPUT, WORKSPACE, DATA = 1, 2, 3, 4
CpuFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p), ctypes.c_int64)


class Spec(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


def array_of(spec: Spec, content: Any) -> NDArray[Any]:
    return np.frombuffer(content, _types.numpy_type(_types.number_of(spec.dtype))).reshape(spec.shape)


class Site:
    """A node, and the device that it is to run on. An input or output that is left out is None."""

    def __init__(self, native: _core.Site) -> None:
        self._native = native
        attributes, inputs, outputs, *device = native.describe()
        self.attributes: dict[str, Any] = {
            name: array_of(self._spec(value[0]), value[1]) if isinstance(value, tuple) else value
            for name, value in attributes.items()
        }
        self.inputs: list[Any] = [given and self._spec(given) for given in inputs]
        self.outputs: list[Any] = [given and self._spec(given) for given in outputs]
        self.architecture, self.processors, self.has_tensor_cores, self.subgroup_size = device[:4]
        self.max_shared_bytes, self.allows_tf32, self.is_chosen = device[4:]

    @staticmethod
    def _spec(given: tuple[int, tuple[int, ...]]) -> Spec:
        return Spec(_types.NAMES[given[0]], given[1])

    def constant(self, index: int) -> NDArray[Any] | None:
        """That input's content, if it is a constant."""
        content = self._native.constant(index)
        return None if content is None else array_of(self.inputs[index], content)

    def knob(self, name: str, usual: int, choices: Sequence[int]) -> int:
        """Declares a knob, and gives the user's or the tuner's setting, or else `usual`."""
        return self._native.knob(name, usual, choices)


@dataclass(frozen=True)
class Buffer:
    """One parameter of a launch. Make it with one of the four methods."""

    role: int
    index: int = 0
    order: Sequence[int] = ()
    block: int = 0
    size: int = 0
    content: bytes = b""

    @classmethod
    def input(cls, index: int = 0, order: Sequence[int] = (), block: int = 0) -> "Buffer":
        return cls(INPUT, index, order, block)

    @classmethod
    def output(cls, index: int = 0, order: Sequence[int] = (), block: int = 0) -> "Buffer":
        return cls(OUTPUT, index, order, block)

    @classmethod
    def workspace(cls, size: int, index: int = 0) -> "Buffer":
        return cls(WORKSPACE, index, size=size)

    @classmethod
    def data(cls, content: bytes | NDArray[Any]) -> "Buffer":
        packed = content if isinstance(content, bytes) else content.tobytes()
        return cls(DATA, size=len(packed), content=packed)


@dataclass(frozen=True)
class Launch:
    """`code` is for a GPU. On the CPU, `function` gets the number of a piece and then a NumPy array for each
    buffer. It may also be the address of an nnpass_cpu_function, which runs without the GIL."""

    buffers: Sequence[Buffer]
    _: KW_ONLY
    function: Callable[..., None] | int = 0
    code: str | bytes = b""
    entry: str = "main"
    grid: Sequence[int] = ()
    workgroup: Sequence[int] = ()
    cluster: Sequence[int] = ()
    dynamic_shared_bytes: int = 0
    starts_early: bool = False
    store_count: int = 0
    store_axis: int = 0


@dataclass(frozen=True)
class Kernel:
    """`offer` gives the node's launches, or as text the reason why it declines."""

    name: str
    api: str
    op_type: str
    offer: Callable[[Site], Launch | Sequence[Launch] | str]
    _: KW_ONLY
    domain: str = ""
    priority: float = 0.0
    version: str = ""
    takes_epilogue: bool = False


@dataclass(frozen=True)
class Operator:
    """`shape_rule` gives the type and shape of each output, or as text what is wrong with the node."""

    op_type: str
    domain: str
    shape_rule: Callable[[Site], Sequence[Spec] | str]


def memory_of(buffer: Buffer, site: Site) -> Spec:
    if buffer.role not in (INPUT, OUTPUT):
        return Spec("uint8", (buffer.size,))
    if buffer.block > 1:
        raise Error("a Python function cannot take a buffer in blocks", "unsupported")
    dtype, shape = (site.inputs if buffer.role == INPUT else site.outputs)[buffer.index]
    return Spec(dtype, tuple(shape[axis] for axis in buffer.order) or shape)


def view_of(spec: Spec, address: int | None) -> NDArray[Any]:
    size = math.prod(spec.shape) * _types.numpy_type(_types.number_of(spec.dtype)).itemsize
    return array_of(spec, (ctypes.c_char * size).from_address(address or 0) if size else bytearray())


class Options:
    """Compile options. C cannot pass on what their functions raise, so that is kept for later."""

    def __init__(
        self, settings: Mapping[str, Any], kernels: Sequence[Kernel], operators: Sequence[Operator]
    ) -> None:
        self.given = (dict(settings), tuple(kernels), tuple(operators))
        self.native = _core.Options(settings_of(settings))
        self.raised: list[BaseException] = []
        self._kept: list[object] = []
        for kernel in kernels:
            self.native.add_kernel(kernel, self._catching(functools.partial(self._offer, kernel)))
        for op in operators:
            rule = self._catching(functools.partial(self._shape, op))
            self.native.add_operator(op.domain, op.op_type, rule)

    def __enter__(self) -> _core.Options:
        return self.native

    def __exit__(self, *_: object) -> None:
        if self.raised:
            first = self.raised[0]
            self.raised.clear()
            raise first

    def _catching(self, function: Callable[..., str | None]) -> Callable[..., str | None]:
        def caught(*arguments: object) -> str | None:
            try:
                return function(*arguments)
            except BaseException as error:
                self.raised.append(error)
                return f"it raised {type(error).__name__}"

        self._kept.append(caught)
        return caught

    def _shape(self, op: Operator, native: _core.Site) -> str | None:
        answer = op.shape_rule(Site(native))
        if isinstance(answer, str):
            return answer
        for index, (dtype, shape) in enumerate(answer):
            native.set_output(index, _types.number_of(dtype), shape)
        return None

    def _offer(self, kernel: Kernel, native: _core.Site) -> str | None:
        site = Site(native)
        answer = kernel.offer(site)
        if isinstance(answer, str):
            return answer
        for launch in [answer] if isinstance(answer, Launch) else answer:
            for buffer in launch.buffers:
                specs = site.inputs if buffer.role == INPUT else site.outputs
                if buffer.order and len(buffer.order) != len(specs[buffer.index].shape):
                    raise Error(f"kernel {kernel.name}: an order must name each dimension of its tensor")
            code = launch.code.encode() if isinstance(launch.code, str) else launch.code
            native.add_launch(launch, self._address_of(launch, site), code)
        return None

    def _address_of(self, launch: Launch, site: Site) -> int:
        function = launch.function
        if isinstance(function, int):
            return function
        specs = [memory_of(buffer, site) for buffer in launch.buffers]

        def run_piece(_: int, addresses: Any, piece: int) -> None:
            try:
                function(piece, *(view_of(spec, addresses[i]) for i, spec in enumerate(specs)))
            except BaseException as error:
                self.raised.append(error)

        pointer = CpuFunction(run_piece)
        self._kept.append(pointer)
        return ctypes.cast(pointer, ctypes.c_void_p).value or 0
