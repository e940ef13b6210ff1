"""The main job, from an installed package. scripts/test-packages runs it outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

import nnpass
import nnpass.ort

DEMO = Path(__file__).resolve().parents[2] / "demo"
MODEL = DEMO / "upscale.onnx"
COMMAND = Path(sys.executable).with_name("nnpass")


def test_the_module_the_command_and_the_provider_agree_with_the_cpu_provider(tmp_path):
    assert Path(nnpass.__file__).is_relative_to(sys.prefix)
    picture = Image.open(DEMO / "photo.png").convert("RGB").crop((0, 0, 64, 48))
    x = np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / 255
    (want,) = onnxruntime.InferenceSession(MODEL).run(None, {"input": x})

    picture.save(tmp_path / "x.png")
    subprocess.run([COMMAND, "run", MODEL, "-i", tmp_path / "x.png", "-o", tmp_path / "y.npy"], check=True)
    session = onnxruntime.InferenceSession(MODEL, nnpass.ort.options())
    assert session.get_providers()[0] == "nnpass"
    for got in [nnpass.compile(MODEL)(x), np.load(tmp_path / "y.npy"), session.run(None, {"input": x})[0]]:
        np.testing.assert_allclose(got, want, atol=1e-4)


def test_nvrtc_comes_from_the_wheel(tmp_path):
    shape = "1x3x8x8"
    nnpass.explain(MODEL, "cuda:sm_80", shape=shape)
    loaded = {
        line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libnvrtc" in line
    }
    assert loaded and all(Path(path).is_relative_to(sys.prefix) for path in loaded)

    graph = ["--shape", shape, "--target", "cuda:sm_80", "-o", tmp_path / "m.nnp"]
    environment = os.environ | {"LD_DEBUG": "libs"}
    done = subprocess.run(
        [COMMAND, "compile", MODEL, *graph], env=environment, capture_output=True, text=True, check=True
    )
    assert any(
        "calling init" in line and f"{sys.prefix}/" in line and "libnvrtc.so" in line
        for line in done.stderr.splitlines()
    )


def test_the_library_is_small_and_the_package_is_typed():
    package = Path(nnpass.__file__).parent
    assert (package / "lib/libnnpass.so.0").stat().st_size < 8e6
    assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
