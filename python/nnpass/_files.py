"""Where the package's own libraries are, and NVRTC's if NVIDIA's wheel is installed."""

import ctypes
import functools
import importlib.util
import os
import sys
from pathlib import Path

PACKAGE = Path(__file__).absolute().parent
PROGRAM = PACKAGE / "bin" / ("nnpass.exe" if sys.platform == "win32" else "nnpass")
PROVIDER = PACKAGE / ("bin/nnpass_ort.dll" if sys.platform == "win32" else "lib/libnnpass_ort.so")

if sys.platform == "win32":
    os.add_dll_directory(str(PACKAGE / "bin"))


def nvrtc_libraries() -> list[Path]:
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations or [] if spec else []
    patterns = [
        "*/lib/libnvrtc.so.1[23]",
        "*/lib/libnvrtc-builtins.so.1[23].*",
        "*/bin/**/nvrtc*64_*[0-9].dll",
    ]
    return [path for root in roots for pattern in patterns for path in Path(root).glob(pattern)]


@functools.cache
def load_nvrtc() -> list[ctypes.CDLL]:
    """The library asks for NVRTC by its bare name, which finds one that is loaded."""
    return [] if os.environ.get("NNPASS_NVRTC") else [ctypes.CDLL(str(path)) for path in nvrtc_libraries()]
