"""The little of CUDA's driver that sharing arrays with other libraries takes."""

import ctypes
import functools
import sys
import threading

from nnpass._errors import Error

DEFAULT_STREAM = 0
# DLPack's name for the default stream, since 0 could also be the thread's own.
LEGACY_STREAM = 1
WITHOUT_TIMING = 2


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def call(function: str, *arguments: object) -> None:
    if result := getattr(driver(), function)(*arguments):
        raise Error(f"CUDA's {function} failed with error {result}", "device")


class Context:
    """A GPU's primary context, which is the one that PyTorch, CuPy and JAX use. It is kept for good."""

    def __init__(self, index: int) -> None:
        device = ctypes.c_int()
        self.handle = ctypes.c_void_p()
        self._event = ctypes.c_void_p()
        self._lock = threading.Lock()
        call("cuDeviceGet", ctypes.byref(device), index)
        call("cuDevicePrimaryCtxRetain", ctypes.byref(self.handle), device)

    def order(self, first: int, then: int) -> None:
        """Makes the stream `then` wait for what is in the stream `first` now."""
        if (first or LEGACY_STREAM) == (then or LEGACY_STREAM):
            return
        with self._lock:
            call("cuCtxPushCurrent_v2", self.handle)
            try:
                if not self._event:
                    call("cuEventCreate", ctypes.byref(self._event), WITHOUT_TIMING)
                call("cuEventRecord", self._event, ctypes.c_void_p(first))
                call("cuStreamWaitEvent", ctypes.c_void_p(then), self._event, 0)
            finally:
                call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


context = functools.cache(Context)
