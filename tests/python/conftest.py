import os

import pytest

from command_line import devices

# Lavapipe compiles a kernel several times faster, and these tests run each only once.
os.environ.setdefault("GALLIVM_PERF", "nopt")
# ONNX Runtime would otherwise report to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_generate_tests(metafunc):
    """A test that takes `device` runs on each device present, but for its module's SLOW_DEVICES."""
    left_out = () if os.environ.get("NNPASS_ALL_CASES") else getattr(metafunc.module, "SLOW_DEVICES", ())
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", [device for device in devices() if device not in left_out])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
