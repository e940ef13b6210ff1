"""The Ray example, on a cluster of this machine alone. scripts/test-packages runs it."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnpass

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """It listens on loopback, and asks no other host anything."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # Otherwise Ray finds its own address by a route to a public one.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # With no description of the cluster it asks the clouds' metadata services, even with statistics off.
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    import ray

    context = ray.init(
        "local", num_cpus=3, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20
    )
    assert context.address_info["gcs_address"].startswith("127.0.0.1:")
    yield context.address_info["gcs_address"]
    ray.shutdown()


def test_two_workers_upscale_a_folder(cluster, tmp_path):
    pictures, results, model = tmp_path / "in", tmp_path / "out", ROOT / "demo/upscale.onnx"
    pictures.mkdir()
    random = np.random.default_rng(1)
    given = {f"{i}.png": random.integers(0, 256, (32, 48 + i % 2, 3), np.uint8) for i in range(40)}
    for name, pixels in given.items():
        Image.fromarray(pixels).save(pictures / name)
    (pictures / "broken.jpg").write_text("<html>")

    words = [
        sys.executable,
        ROOT / "examples/ray/upscale_folder.py",
        model,
        pictures,
        results,
        "--address",
        cluster,
    ]
    done = subprocess.run(words, capture_output=True, text=True, timeout=580, check=False)
    assert "40 of 41 pictures, by 2 workers" in done.stdout, done.stderr
    assert done.returncode == 1 and "broken.jpg" in done.stderr
    assert len(os.listdir(results)) == 40
    program = nnpass.compile(model, "cpu")
    for name, pixels in given.items():
        want = program(pixels.transpose(2, 0, 1)[None].astype(np.float32) / 255)[0].transpose(1, 2, 0)
        assert abs(np.asarray(Image.open(results / f"{name}.png")) - want.clip(0, 1) * 255).max() < 0.51
