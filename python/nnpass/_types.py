"""Element types, by ONNX's numbers."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nnpass._errors import Error

BFLOAT16 = 16
NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    BFLOAT16: "bfloat16",
}
NUMBERS = {name: number for number, name in NAMES.items()}
PLAIN = {np.dtype(name) for name in NUMBERS if name != "bfloat16"}


def number_of(dtype: DTypeLike) -> int:
    name = dtype if isinstance(dtype, str) and dtype in NUMBERS else np.dtype(dtype).name
    if name not in NUMBERS:
        raise Error(f"nnpass has no element type {name}", "unsupported")
    return NUMBERS[name]


@functools.cache
def numpy_type(number: int) -> np.dtype[Any]:
    if number != BFLOAT16:
        return np.dtype(NAMES[number])
    try:
        import ml_dtypes
    except ImportError:
        raise Error("NumPy has bfloat16 only with the package ml_dtypes", "unsupported") from None
    return np.dtype(ml_dtypes.bfloat16)


def from_numbers(numbers: Any, dtype: str) -> NDArray[Any]:
    """Python's own, which have no width. None is cut short or wraps round."""
    given, wanted = np.asarray(numbers), numpy_type(NUMBERS[dtype])
    if given.size == 0 or (given.dtype.kind in "biuf" and "float" in dtype):
        return given.astype(wanted)
    if given.dtype.kind not in "biu" or not np.array_equal(given, given.astype(wanted)):
        raise Error(f"its values do not all fit in {dtype}")
    return given.astype(wanted)


def export(array: NDArray[Any], keeps_strides: bool = False) -> Any:
    """The array as the native module takes it. It is copied only if it lies in a way that will not do."""
    if array.flags.carray and array.dtype in PLAIN:
        return array
    number = number_of(array.dtype)
    array = np.require(array, array.dtype.newbyteorder("="), ["A"] if keeps_strides else ["A", "C"])
    return (array.view(np.uint16), number) if number == BFLOAT16 else array
