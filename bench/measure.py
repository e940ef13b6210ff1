"""Times one exported workload in nnpass, or in ONNX Runtime on the CPU, and checks its result."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from results import Timing


def checked(timing: Timing, output: np.ndarray, stem: Path) -> Timing:
    expected = np.load(f"{stem}.expected.npy")
    if output.shape != expected.shape:
        return Timing(problem=f"the result's shape is {output.shape}, not {expected.shape}")
    difference = np.subtract(output, expected, dtype=np.float64)
    timing.error = float(np.linalg.norm(difference) / np.linalg.norm(expected.astype(np.float64)))
    limit = 5e-3 if output.dtype == np.float16 else 1e-5
    if Path(f"{stem}.limit.npy").exists():
        limit = max(limit, float(np.load(f"{stem}.limit.npy")))
    if not timing.error < limit:
        timing.problem = (
            f"wrong result: the error is {timing.error:.1e}, over {limit:.0e} (in {timing.us:.1f} us)"
        )
    return timing


def time_nnpass(program: Path, stem: Path, options: list[str], limit_s: float) -> tuple[Timing, str]:
    """Also gives the device's name."""
    with tempfile.TemporaryDirectory() as folder:
        output = f"{folder}/output.npy"
        command = [
            str(program),
            "bench",
            f"{stem}.onnx",
            "-i",
            f"{stem}.input.npy",
            "-o",
            output,
            "--json",
            *options,
        ]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=limit_s, check=False)
        except subprocess.TimeoutExpired:
            return Timing(problem=f"it took over {limit_s:.0f} s"), ""
        if done.returncode != 0:
            return Timing(problem=f"exit {done.returncode}: {done.stderr.strip()[-600:]}"), ""
        report = json.loads(done.stdout)
        timing = Timing(us=report["median_us"], ready_s=report["compile_s"])
        return checked(timing, np.load(output), stem), report["device_name"]


def time_onnxruntime(stem: Path, threads: int) -> Timing:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Without VNNI, its usual integer kernels overflow their 16-bit sums.
    options.add_session_config_entry("session.x64quantprecision", "1")
    began = time.perf_counter()
    session = onnxruntime.InferenceSession(f"{stem}.onnx", options, providers=["CPUExecutionProvider"])
    ready_s = time.perf_counter() - began
    feed = {"input": np.load(f"{stem}.input.npy")}

    def batch(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            session.run(None, feed)
        return (time.perf_counter() - start) * 1e6 / runs

    output = session.run(None, feed)[0]
    one_run = batch(1)
    runs = 1 if one_run > 20_000 else max(5, int(20_000 / one_run))
    return checked(
        Timing(us=statistics.median(batch(runs) for _ in range(15)), ready_s=ready_s), output, stem
    )
