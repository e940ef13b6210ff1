"""Lavapipe gets shorter kernels than a GPU does, so those for GPUs are checked without a device."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from command_line import ROOT, nnpass


@pytest.mark.parametrize("target", ["nvidia", "baseline"])
def test_kernels_for_gpus_validate(target):
    validator = os.environ.get("SPIRV_VAL")
    if not os.environ.get("CI") and not (validator and shutil.which(validator)):
        pytest.skip("SPIRV_VAL does not name a spirv-val that knows cooperative matrices")
    options = ["--precision", "f16", "--shape", "1x3x360..1080x640..1920"]
    textures = ["-O", "texture=input=r11g11b10f", "-O", "texture=output=bgra8-srgb"]
    nnpass(
        "explain",
        ROOT / "demo/upscale.onnx",
        "--target",
        f"vulkan:{target}",
        "--dump",
        "code",
        *options,
        *textures,
    )
    shaders = list(Path("code").glob("*.spv"))
    assert len(shaders) == 9
    assert any("matrix_product" in shader.name for shader in shaders) == (target == "nvidia")
    for shader in shaders:
        subprocess.run([validator, "--target-env", "vulkan1.2", shader], check=True)
