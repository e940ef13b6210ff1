"""Devices, and arrays in their memory."""

import ctypes
import functools
import json
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from nnpass import _core, _cuda, _types
from nnpass._errors import Error
from nnpass._files import load_nvrtc

DLPACK_CUDA = 2


def devices() -> list[dict[str, Any]]:
    """The devices of this machine, best first. The "id" of each opens it."""
    load_nvrtc()
    return list(json.loads(_core.list_devices())["devices"])


class Device:
    """The CPU or a GPU. `id` is such as "cpu" or "cuda:1"; without one it is the best device present.

    A CUDA device runs on CUDA's default stream, like PyTorch and CuPy, or on `stream`, which must outlive it.
    """

    def __init__(
        self, id: str | None = None, *, threads: int | None = None, stream: int | None = None
    ) -> None:
        if not isinstance(id, str | None):
            raise TypeError(f'a device is named by text such as "cuda:0", not by {type(id).__name__}')
        if not id or id.startswith("cuda"):
            load_nvrtc()
        self._native = _core.Device.open(id or "", [] if threads is None else [("threads", str(threads))])
        self.api, self.name, self.architecture = self._native.describe()
        self._asked_for = (id, threads)
        self._is_inherited = False
        self._index = int((id or "").partition(":")[2] or 0)
        self._stream = stream or _cuda.DEFAULT_STREAM
        if self.api == "cuda":
            context = _cuda.context(self._index).handle.value or 0
            self._native = _core.Device.adopt_cuda(self._index, context, self._stream)
        elif stream is not None:
            raise Error(f"a stream is for a CUDA device, not for {self.api}")
        _open.add(self)

    def __repr__(self) -> str:
        return f"<nnpass.Device {self.api}: {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """What was asked for, so that a process which has other devices chooses for itself."""
        return _shared_device, self._asked_for

    def empty(self, shape: Sequence[int], dtype: DTypeLike = "float32") -> "Array":
        return Array(self, _core.Tensor.allocate(self._native, _types.number_of(dtype), shape))

    def array(self, content: ArrayLike) -> "Array":
        """A copy on this device."""
        given = np.asarray(content)
        result = self.empty(given.shape, given.dtype)
        packed = np.ascontiguousarray(given, given.dtype.newbyteorder("="))
        result._tensor.upload(packed.reshape(-1).view(np.uint8))
        return result


class Array:
    """An array that stays on its device. On CUDA, other libraries can take it through DLPack."""

    def __init__(self, device: Device, tensor: _core.Tensor) -> None:
        self.device = device
        self._tensor = tensor
        self._number, self.shape, self._strides, self._bytes = tensor.describe()
        self.dtype = _types.NAMES[self._number]

    def __repr__(self) -> str:
        return f"<nnpass.Array {self.dtype}{list(self.shape)} on {self.device.api}>"

    def numpy(self) -> NDArray[Any]:
        """A copy, once the runs that have started are over."""
        dtype = _types.numpy_type(self._number)
        content = np.empty(self._bytes, np.uint8)
        self._tensor.download(content)
        strides = [stride * dtype.itemsize for stride in self._strides] if self._bytes else None
        return np.ndarray(self.shape, dtype, content, strides=strides)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an array on a device reaches NumPy only as a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        if self.device.api != "cuda":
            raise BufferError(f"DLPack cannot pass an array on {self.device.api}: use numpy()")
        return DLPACK_CUDA, self.device._index

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        _, index = self.__dlpack_device__()
        if stream != -1:
            _cuda.context(index).order(self.device._stream, stream or _cuda.DEFAULT_STREAM)
        return self._tensor.cuda_view(index).__dlpack__(**options)


@functools.cache
def _shared_device(id: str | None, threads: int | None) -> Device:
    return Device(id, threads=threads)


def device_for(device: Device | str | None) -> Device:
    return device if isinstance(device, Device) else _shared_device(device, None)


def _disown() -> None:
    """A forked process has none of a device's threads, so it can neither use it nor close it."""
    for device in _open:
        device._is_inherited = True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(device))
    _shared_device.cache_clear()


_open: weakref.WeakSet[Device] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
