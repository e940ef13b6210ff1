"""Puts workloads in a folder as NAME.onnx, NAME.input.npy and NAME.expected.npy, unless they are there.

Beside the names in catalog.py it knows `demo_540p`, the demo's network, and NAME_int8: NAME quantised.
"""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
DEMO_MODEL = HERE.parent / "demo" / "upscale.onnx"


def cache_folder(root: Path) -> Path:
    """Its name changes with the workloads, so that no stale file is used."""
    sources = [
        path.read_bytes()
        for path in (HERE / "workloads.py", HERE / "catalog.py", HERE / "quantize.py", DEMO_MODEL)
        if path.exists()
    ]
    folder = root / hashlib.sha256(b"".join(sources)).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def export_missing(names: list[str], folder: Path, jobs: int) -> None:
    """Each in a process of its own."""

    def in_process(name: str) -> None:
        done = subprocess.run(
            [sys.executable, __file__, name, folder], capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            sys.exit(f"exporting {name} failed:\n{done.stderr[-2000:]}")

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(in_process, [name for name in names if not (folder / f"{name}.onnx").exists()]))


def export_demo(name: str, folder: Path) -> None:
    import onnxruntime

    x = np.random.default_rng(0).random((1, 3, 540, 960), dtype=np.float32)
    np.save(folder / f"{name}.input.npy", x)
    np.save(
        folder / f"{name}.expected.npy", onnxruntime.InferenceSession(DEMO_MODEL).run(None, {"input": x})[0]
    )
    shutil.copy(DEMO_MODEL, folder / f"{name}.onnx")


def export_from_torch(name: str, folder: Path) -> None:
    from catalog import find
    from workloads import WORKLOADS, export

    WORKLOADS[name] = find(name)
    export(name, folder)


def export_quantized(name: str, folder: Path) -> None:
    from quantize import quantize

    source = name.removesuffix("_int8") + "_f32"
    export_from_torch(source, folder)
    quantize(folder / source, folder / name)


def main(name: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as draft:
        export = export_quantized if name.endswith("_int8") else export_from_torch
        (export_demo if name == "demo_540p" else export)(name, Path(draft))
        # The model comes last, since it marks the workload as done.
        for path in [*Path(draft).glob(f"{name}.*.npy"), Path(draft, f"{name}.onnx")]:
            path.replace(folder / path.name)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
