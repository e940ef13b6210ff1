"""Quantises an exported float32 workload with ONNX Runtime's own tool, at its defaults but for a scale for
each channel of the weights."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.quantization import CalibrationDataReader, quantize_static


class OneBatch(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, x: np.ndarray) -> None:
        self.feeds: Iterator[dict[str, np.ndarray]] = iter([{"input": x}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def result_of(model: str, x: np.ndarray, fused: bool) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_quant_qdq", "0" if fused else "1")
    # Without VNNI, the usual integer kernels overflow their 16-bit sums.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return np.asarray(onnxruntime.InferenceSession(model, options).run(None, {"input": x})[0])


def quantize(source: Path, stem: Path) -> None:
    """A value on the edge between two levels may go either way, and later layers spread that. So the limit
    on the error is twice the distance between ONNX Runtime's own two ways to run the model."""
    x = np.load(f"{source}.input.npy")
    quantize_static(f"{source}.onnx", f"{stem}.onnx", OneBatch(x), per_channel=True)
    as_floats, as_integers = (result_of(f"{stem}.onnx", x, fused) for fused in (False, True))
    np.save(f"{stem}.input.npy", x)
    np.save(f"{stem}.expected.npy", as_integers)
    np.save(f"{stem}.limit.npy", 2 * np.linalg.norm(as_floats - as_integers) / np.linalg.norm(as_integers))
