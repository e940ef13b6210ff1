"""Trained networks on a photograph, against ONNX Runtime."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import resnet18
from command_line import PROGRAM, ROOT, nnpass, require_cuda_back_end

DEMO = ROOT / "demo/upscale.onnx"
PHOTO = Image.open(ROOT / "demo/photo.png")
ERROR_LIMIT = {"f32": 1e-5, "f16": 5e-3}


def error_against_onnxruntime(result, model, pixels):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (expected,) = session.run(
        None, {session.get_inputs()[0].name: np.float32(pixels).transpose(2, 0, 1)[None]}
    )
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    if prepared := os.environ.get("NNPASS_RESNET18"):
        return Path(prepared).resolve()
    try:
        weights = resnet18.download_weights()
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"ResNet-18 cannot be downloaded, and NNPASS_RESNET18 is not set: {error}")
    path = tmp_path_factory.mktemp("resnet18") / "resnet18.onnx"
    onnx.save(resnet18.build(weights), path)
    return path


def result_for(model, picture, device, precision, options):
    picture.save("x.png")
    nnpass("run", model, "-i", "x.png", "-o", "y.npy", "--device", device, "--precision", precision, *options)
    return np.load("y.npy")


@pytest.mark.parametrize("precision", ERROR_LIMIT)
def test_resnet18_gives_the_same_logits(classifier, device, precision):
    picture = PHOTO.resize((224, 224), Image.Resampling.BICUBIC)
    normalise = ["--mean", ",".join(map(str, resnet18.MEAN)), "--std", ",".join(map(str, resnet18.STD))]
    logits = result_for(classifier, picture, device, precision, normalise)
    pixels = (np.asarray(picture) / 255 - resnet18.MEAN) / resnet18.STD
    assert error_against_onnxruntime(logits, classifier, pixels) < ERROR_LIMIT[precision]


@pytest.mark.parametrize("precision", ERROR_LIMIT)
@pytest.mark.parametrize("options", ["", "--shape input=1x3x8..100x8..150", "--without all"])
def test_the_demo_network_at_an_odd_size(device, precision, options):
    picture = PHOTO.crop((100, 300, 171, 345))
    upscaled = result_for(DEMO, picture, device, precision, options.split())
    assert error_against_onnxruntime(upscaled, DEMO, np.asarray(picture) / 255) < ERROR_LIMIT[precision]


@pytest.mark.parametrize("where", ["--device cpu", "--target cuda:sm_90a --precision f16"])
@pytest.mark.parametrize("network", ["demo", "resnet18"])
def test_scratch_is_tight_and_fusion_does_not_add_to_it(network, where, request):
    if "cuda" in where:
        require_cuda_back_end()
    if network == "demo":
        model, shape = DEMO, "1x3x360..1080x640..1920"
    else:
        model, shape = request.getfixturevalue("classifier"), "1x3x224x224"
    words = ["explain", model, "--shape", shape, "--json", "--quick", *where.split()]
    fused, apart = json.loads(nnpass(*words)), json.loads(nnpass(*words, "--without", "fusion"))
    assert fused["peak_live_bytes"] <= fused["scratch_bytes"] <= 1.2 * fused["peak_live_bytes"]
    assert 0 < fused["scratch_bytes"] <= apart["scratch_bytes"]


def test_the_demo_beats_bicubic_by_a_decibel():
    words = [sys.executable, ROOT / "demo/demo.py", "--nnpass", PROGRAM, "--folder", "."]
    lines = subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()
    scores = {line.split()[0]: float(line.split()[2]) for line in lines if " PSNR " in line}
    assert scores["bicubic"] == pytest.approx(30.21, abs=0.01)
    assert scores["nnpass"] > scores["bicubic"] + 1
    assert DEMO.stat().st_size < 300_000
