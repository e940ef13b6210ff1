"""FLOAT64 is moved and cast as bits, so NumPy's conversions must come out exactly."""

import numpy as np

from descriptions import Op
from oracle import RANDOM, integers, u8, u32


def around(values):
    values = np.float64(values)
    near = np.concatenate([values, np.nextafter(values, 0), np.nextafter(values, np.inf)])
    return np.concatenate([near, -near])


def casts():
    """Ties, subnormal numbers and overflow."""
    edges = [0, 1 + 2.0**-11, 1 + 3 * 2.0**-11, 1 + 2.0**-24, 1 + 3 * 2.0**-24, 2.0**-25, 3 * 2.0**-25, 65520]
    edges += [2.0**-126, 2.0**128 - 2.0**103, 1e-300, 1e300, np.inf, np.nan]
    x = np.concatenate([around(edges), RANDOM.normal(size=20) * 10.0 ** RANDOM.integers(-7, 7, 20)])
    for dtype in (np.float16, np.float32):
        with np.errstate(over="ignore"):
            narrow = x.astype(dtype)
        yield Op("CAST", Input=x, Output=narrow)
        yield Op("CAST", Input=narrow, Output=np.float64(narrow))
    for dtype in (np.int8, np.uint32, np.int64, np.uint64):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        ties = [n for n in (2**53 + 1, 2**53 + 3) if n < high]
        whole = np.concatenate([np.array([0, 1, low, high, *ties], dtype), integers(dtype, 8)])
        yield Op("CAST", Input=whole, Output=np.float64(whole))
        x = around([0, 0.5, 1, 100.7, 128, 2.0**32, 2.0**63, 2.0**64, 1e300])
        x = x[np.isfinite(x)]
        yield Op("CAST", Input=x, Output=np.array([min(max(int(v), low), high) for v in x], dtype))


def moves():
    x = RANDOM.normal(size=(2, 3))
    yield Op("GATHER", Input=x, Indices=u32([[2, 0]]), Output=x[:, [2, 0]].copy(), Axis=1, IndexDimensions=1)
    yield Op("ELEMENT_WISE_IF", Condition=u8(x > 0), A=x, B=-x, Output=abs(x))
    yield Op("DIAGONAL_MATRIX", Output=2.5 * np.eye(2, 3), Value=2.5)
    yield Op("FILL_VALUE_CONSTANT", Output=np.full(3, 0.1), ValueDataType="FLOAT64", Value=np.float64(0.1))


CASES = [*casts(), *moves()]
