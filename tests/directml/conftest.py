import os

import pytest

from client import create_device

# Before anything loads ONNX Runtime, which would report to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def device():
    return create_device()
