"""How each library's arrays go into a program, and how the results become arrays of that library."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from nnpass import _cuda, _types
from nnpass._device import DLPACK_CUDA, Array, Device
from nnpass._recycling import Recycler

# A GPU reads 16 bytes at a time, and a slice need not start there.
ALIGNMENT = 16

Shape = tuple[int, ...]
Allocated = tuple[Any, Any] | None


class Library:
    """NumPy, which also stands in for whatever it can convert."""

    # Whether a run must end before the call does, as nothing else would keep its inputs from being reused.
    waits = False

    def is_on_gpu(self, x: Any) -> bool:
        return False

    def stream(self, x: Any) -> int | None:
        """The CUDA stream that the run is to be ordered with, both ways."""
        return None

    def can_fill(self, y: Any) -> bool:
        """Whether it can be an output. A copy from a GPU would overwrite any gaps in it."""
        return isinstance(y, np.ndarray) and y.flags.carray and y.dtype.isnative

    def export(self, x: Any, device: Device, as_it_lies: bool) -> Any:
        return _types.export(np.asarray(x), as_it_lies)

    def allocate(self, like: Any, index: int, number: int, shape: Shape, is_row_major: bool) -> Allocated:
        """An output, and its exported form. With None, the program makes an Array, which goes to `take`."""
        if not is_row_major:
            return None
        dtype = _types.numpy_type(number)
        array = like.empty(index, shape, dtype) if type(like) is Recycler else np.empty(shape, dtype)
        return array, array if number != _types.BFLOAT16 else _types.export(array)

    def take(self, like: Any, result: Array) -> Any:
        return result.numpy()


class Own(Library):
    def is_on_gpu(self, x: Any) -> bool:
        return True

    def can_fill(self, y: Any) -> bool:
        return True

    def export(self, x: Any, device: Device, as_it_lies: bool) -> Any:
        return x._tensor

    def allocate(self, like: Any, index: int, number: int, shape: Shape, is_row_major: bool) -> Allocated:
        return None

    def take(self, like: Any, result: Array) -> Any:
        return result


class Torch(Library):
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.to_dlpack = torch.utils.dlpack.to_dlpack
        self.types = {number: getattr(torch, name, None) for number, name in _types.NAMES.items()}
        # The public way takes several microseconds.
        self.current_stream = getattr(
            torch._C, "_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
        )

    def is_on_gpu(self, x: Any) -> bool:
        return bool(x.is_cuda)

    def stream(self, x: Any) -> int | None:
        return self.current_stream(x.get_device()) if x.is_cuda else None

    def can_fill(self, y: Any) -> bool:
        return bool(y.is_cuda or y.is_contiguous())

    def export(self, x: Any, device: Device, as_it_lies: bool) -> Any:
        if not as_it_lies and (not x.is_contiguous() or (x.data_ptr() % ALIGNMENT and x.is_cuda)):
            x = x.clone(memory_format=self.torch.contiguous_format)
        return self.to_dlpack(x)

    def allocate(self, like: Any, index: int, number: int, shape: Shape, is_row_major: bool) -> Allocated:
        if not is_row_major:
            return None
        tensor = like.new_empty(shape, dtype=self.types[number])
        return tensor, self.to_dlpack(tensor)

    def take(self, like: Any, result: Array) -> Any:
        if like.is_cuda:
            return self.torch.from_dlpack(result)
        host = result.numpy()
        return self.torch.from_numpy(host.view(f"i{host.itemsize}")).view(self.types[result._number])


class CuPy(Library):
    def __init__(self, cupy: Any) -> None:
        self.cupy = cupy

    def is_on_gpu(self, x: Any) -> bool:
        return True

    def stream(self, x: Any) -> int | None:
        return int(self.cupy.cuda.get_current_stream(x.data.device_id).ptr)

    def can_fill(self, y: Any) -> bool:
        return True

    def export(self, x: Any, device: Device, as_it_lies: bool) -> Any:
        if not as_it_lies and (not x.flags.c_contiguous or x.data.ptr % ALIGNMENT):
            x = x.copy(order="C")
        return x.__dlpack__(stream=-1)

    def allocate(self, like: Any, index: int, number: int, shape: Shape, is_row_major: bool) -> Allocated:
        if not is_row_major or like.data.device_id != self.cupy.cuda.runtime.getDevice():
            return None
        array = self.cupy.ndarray(shape, _types.numpy_type(number))
        return array, array.__dlpack__(stream=-1)

    def take(self, like: Any, result: Array) -> Any:
        return self.cupy.from_dlpack(result)


class Standard(Library):
    """JAX, and any other that has DLPack. Their arrays may be immutable, so nnpass makes the outputs."""

    waits = True

    def is_on_gpu(self, x: Any) -> bool:
        return bool(x.__dlpack_device__()[0] == DLPACK_CUDA)

    def export(self, x: Any, device: Device, as_it_lies: bool) -> Any:
        if self.is_on_gpu(x):
            return x.__dlpack__(stream=device._stream or _cuda.LEGACY_STREAM)
        return _types.export(np.asarray(x) if hasattr(x, "__array__") else np.from_dlpack(x), as_it_lies)

    def allocate(self, like: Any, index: int, number: int, shape: Shape, is_row_major: bool) -> Allocated:
        return None

    def take(self, like: Any, result: Array) -> Any:
        namespace = like.__array_namespace__() if hasattr(like, "__array_namespace__") else None
        if self.is_on_gpu(like):
            return namespace.from_dlpack(result) if namespace else result
        return namespace.asarray(result.numpy(), device=like.device) if namespace else result.numpy()


NUMPY = Library()


def _library_of(kind: type) -> Library:
    """It imports nothing: whoever has such an array has done that."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and issubclass(kind, torch.Tensor):
        return Torch(torch)
    if cupy and issubclass(kind, cupy.ndarray):
        return CuPy(cupy)
    if issubclass(kind, Array):
        return Own()
    return Standard() if hasattr(kind, "__dlpack__") and not issubclass(kind, np.ndarray) else NUMPY


library_of: Callable[[type], Library] = functools.cache(_library_of)
