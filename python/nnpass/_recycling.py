"""Memory for large outputs that is used again once their arrays are gone.

The system's allocator gives such blocks back at once, and each fresh page costs a fault. For a language
model's caches, that took longer than all else in a token.
"""

import collections
import math
import weakref
from typing import Any

import numpy as np

LEAST_BYTES = 1 << 17


class Recycler:
    """It keeps at most one block for each of a program's outputs. Threads may share it."""

    def __init__(self) -> None:
        self._idle: dict[int, collections.deque[np.ndarray]] = {}

    def empty(self, output: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if size < LEAST_BYTES:
            return np.empty(shape, dtype)
        idle = self._idle.setdefault(output, collections.deque(maxlen=1))
        try:
            block = idle.pop()
        except IndexError:
            block = np.empty(0, np.uint8)
        if not size <= block.size <= 2 * size:
            # With room to spare, for an output that grows. Pages that are never touched cost nothing.
            block = np.empty(size + size // 4, np.uint8)
        # Every view of the output keeps this array alive, since it is the last before the buffer.
        owner = np.frombuffer(block.data[:size], np.uint8)
        # At exit the output may still be in use.
        weakref.finalize(owner, _give_back, weakref.ref(idle), block).atexit = False
        return owner.view(dtype).reshape(shape)


def _give_back(idle: weakref.ref[collections.deque[np.ndarray]], block: np.ndarray) -> None:
    if (blocks := idle()) is not None:
        blocks.append(block)
