#!/usr/bin/env python3
"""Prints nnpass beside ONNX Runtime on the CPU, on trained models whose sizes change from input to input.

    bench/free_sizes.py --threads 1 [--provider] [--smollm2 FOLDER]... [--rapidocr FOLDER] [WORKLOAD]...

Neither side gets any option but the threads. Each runs in a process of its own. The time is that of all
inputs after the first three, with whatever is compiled for them. MiniLM, Whisper and Piper are downloaded.
`--smollm2` is a folder that onnxruntime-genai's model builder wrote, and `--rapidocr` holds that package's
models.
"""

import argparse
import functools
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import onnxruntime

import changing_inputs
import nnpass
import nnpass.ort
from changing_inputs import Arrays, Workload

FREE_INPUTS = 3
# ONNX Runtime rounds the inputs of 4-bit products to 8 bits.
MOST_ERROR = 5e-2
T = TypeVar("T")


class Result(NamedTuple):
    first_s: float
    later_s: float
    peak_mb: float
    compiles: int
    outputs: list[np.ndarray]


def measure(workload: Workload, side: str, threads: int) -> Result:
    programs: list[nnpass.Program] = []

    def load(path: Path) -> Callable[[Arrays], Arrays]:
        if side == "nnpass":
            programs.append(nnpass.compile(path, nnpass.Device("cpu", threads=threads)))
            return programs[-1].run
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        session = onnxruntime.InferenceSession(
            path, nnpass.ort.options("cpu", options) if side == "provider" else options
        )
        names = [output.name for output in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))

    # With one thread, the processor's time is not disturbed by other work on the machine.
    clock = time.process_time if threads == 1 else time.perf_counter
    ends, outputs = [clock()], []
    for output in workload(load):
        ends.append(clock())
        outputs.append(output.ravel()[:: output.size // 256 + 1].copy())
    return Result(
        ends[1] - ends[0],
        (ends[-1] - ends[FREE_INPUTS]) / (len(ends) - 1 - FREE_INPUTS),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3),
        sum(program.info().compiles for program in programs),
        outputs,
    )


def in_own_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def error_of(ours: Result, theirs: Result) -> float:
    return max(
        float(np.linalg.norm(a - b) / np.linalg.norm(b)) if a.shape == b.shape else np.inf
        for a, b in zip(ours.outputs, theirs.outputs, strict=True)
    )


def workloads_of(arguments: argparse.Namespace, scratch: Path) -> dict[str, Callable[[], Workload]]:
    """Each makes its workload, and downloads what that needs, outside the timed process."""
    makers: dict[str, Callable[[], Workload]] = {
        "minilm": changing_inputs.minilm,
        "whisper": changing_inputs.whisper,
        "whisper-no-maps": functools.partial(changing_inputs.whisper, scratch),
        "piper": changing_inputs.piper,
    }
    for folder in arguments.smollm2:
        for past in (100, 2000):
            makers[f"{folder.name}@{past}"] = functools.partial(changing_inputs.chat, folder, past)
    if arguments.rapidocr:
        makers["rapidocr"] = functools.partial(changing_inputs.ocr, arguments.rapidocr)
    if unknown := set(arguments.workloads) - set(makers):
        sys.exit(f"there is no workload {unknown.pop()}; there are {', '.join(makers)}")
    return {name: makers[name] for name in arguments.workloads or makers}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--provider", action="store_true", help="run nnpass as ONNX Runtime's provider")
    parser.add_argument("--smollm2", type=Path, action="append", default=[])
    parser.add_argument("--rapidocr", type=Path)
    arguments = parser.parse_args()

    print("| workload | ms an input | peak MB | first result, s | compiles | error |\n" + "|---" * 6 + "|")
    worst = 0.0
    scratch = tempfile.TemporaryDirectory()
    for name, make in workloads_of(arguments, Path(scratch.name)).items():
        # A child starts with the peak memory of its parent, so that one must not load a model.
        workload = in_own_process(make)
        ours, theirs = (
            in_own_process(measure, workload, side, arguments.threads)
            for side in ("provider" if arguments.provider else "nnpass", "onnxruntime")
        )
        cells = [
            f"{scale * a:.{digits}f} / {scale * b:.{digits}f} = {a / b:.2f}"
            for a, b, scale, digits in (
                (ours.later_s, theirs.later_s, 1e3, 1),
                (ours.peak_mb, theirs.peak_mb, 1, 0),
                (ours.first_s, theirs.first_s, 1, 2),
            )
        ]
        error = error_of(ours, theirs)
        worst = max(worst, np.nan_to_num(error, nan=np.inf))
        print(f"| {name} | {' | '.join(cells)} | {ours.compiles or ''} | {error:.0e} |", flush=True)
    return 0 if worst < MOST_ERROR else 1


if __name__ == "__main__":
    sys.exit(main())
