"""The library exports its public API, and nothing else. A symbol that was released may never go."""

import re
import subprocess
from pathlib import Path

from command_line import PROGRAM, ROOT

PROMISED = sorted(Path(ROOT, "tests/api/symbols.txt").read_text().split())


def test_the_library_exports_exactly_the_listed_symbols():
    library = PROGRAM.parents[1] / "lib/libnnpass.so"
    listing = subprocess.run(
        ["nm", "-DP", "--defined-only", library], capture_output=True, text=True, check=True
    )
    assert sorted(line.split()[0] for line in listing.stdout.splitlines()) == PROMISED


def test_the_headers_declare_exactly_the_listed_symbols():
    headers = "".join(path.read_text() for path in ROOT.glob("include/nnpass/*.h"))
    assert sorted(re.findall(r"^NNPASS_API [^(]*\b(\w+)\(", headers, re.MULTILINE)) == PROMISED
