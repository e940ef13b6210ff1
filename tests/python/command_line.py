"""Running the built `nnpass`. NNPASS names the program, and NNPASS_TEST_DEVICES narrows the devices."""

import functools
import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("NNPASS", ROOT / "build/bin/nnpass")).resolve()


def call(*words, **options):
    return subprocess.run(
        [PROGRAM, *map(str, words)], capture_output=True, text=True, timeout=300, check=False, **options
    )


def nnpass(*words, **options):
    """What it prints. It must succeed."""
    done = call(*words, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusal(*words, status=1, **options):
    """Its one line of complaint."""
    done = call(*words, **options)
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert done.stderr.startswith("nnpass: ") and done.stderr.count("\n") == 1, done.stderr
    return done.stderr


@functools.cache
def devices():
    """The first device of each API that is present."""
    if wanted := os.environ.get("NNPASS_TEST_DEVICES"):
        return wanted.split(",")
    return list(dict.fromkeys(device["api"] for device in json.loads(nnpass("devices", "--json"))["devices"]))


def require_cuda_back_end():
    """It needs no GPU, and CI must have it."""
    listed = json.loads(nnpass("devices", "--json"))
    apis = [entry["api"] for entry in listed["devices"] + listed["unavailable"]]
    if "cuda" not in apis and not os.environ.get("CI"):
        pytest.skip("this build has no CUDA back end")
