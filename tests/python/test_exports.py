"""The library exports its public API, and nothing else. A symbol that was released may never go."""

import re
import subprocess
from pathlib import Path

from command_line import PROGRAM, ROOT
from packages import require_built

PROMISED = sorted(Path(ROOT, "tests/api/symbols.txt").read_text().split())


def exports_of(name):
    library = PROGRAM.parents[1] / "lib" / name
    listing = subprocess.run(
        ["nm", "-DP", "--defined-only", library], capture_output=True, text=True, check=True
    )
    return sorted(line.split()[0] for line in listing.stdout.splitlines())


def test_the_library_exports_exactly_the_listed_symbols():
    assert exports_of("libnnpass.so") == PROMISED


def test_the_headers_declare_exactly_the_listed_symbols():
    headers = "".join(path.read_text() for path in ROOT.glob("include/nnpass/*.h"))
    assert sorted(re.findall(r"^NNPASS_API [^(]*\b(\w+)\(", headers, re.MULTILINE)) == PROMISED


def test_the_provider_exports_only_its_entry_points():
    require_built("lib/libnnpass_ort.so")
    own = ["nnpass_ort_append", "nnpass_ort_get_tensor", "nnpass_ort_wrap"]
    assert exports_of("libnnpass_ort.so") == ["CreateEpFactories", "ReleaseEpFactory", *own]
