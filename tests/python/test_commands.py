import json
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from command_line import ROOT, nnpass, refusal, require_cuda_back_end
from tiny_models import identity, save_model, seen_by

DEMO = ROOT / "demo/upscale.onnx"
SMALL = ["--shape", "input=1x3x16x24"]
A, B = np.float32([[1, 2, 3]]), np.float32([[10, 20, 30]])


@pytest.fixture
def two_by_two():
    np.save("a.npy", A)
    np.save("b.npy", B)
    return save_model("""pair (float[1, 3] a, float[1, 3] b) => (float[1, 3] sum, float[1, 3] difference) {
        sum = Add(a, b)
        difference = Sub(a, b)
    }""")


def test_run_picks_the_first_device_listed_and_says_so(two_by_two):
    best = json.loads(nnpass("devices", "--json"))["devices"][0]
    assert nnpass("devices").startswith(best["id"])
    printed = nnpass("run", two_by_two, "-i", "a.npy", "-i", "b.npy")
    assert f"ran on {best['api']} ({best['name']})" in printed
    assert '"difference" float32 1x3 [-9, -18, -27]' in printed


def test_files_go_by_name_and_then_in_order(two_by_two, device):
    files = ["-i", "b.npy", "-i", "a=a.npy", "-o", "difference=d.npy", "-o", "s.npy"]
    nnpass("run", *files, two_by_two, "--device", device)
    assert_array_equal(np.load("d.npy"), A - B)
    assert_array_equal(np.load("s.npy"), A + B)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("-i a.npy", 'input "b" needs a file'),
        ("-i a.npy -i c=b.npy", 'no input named "c"; it has "a", "b"'),
        ("-i a=a.npy -i a=b.npy", "two files"),
        ("-i a.npy -i b.npy -i b.npy", "no input is left"),
        ("-i a.npy -i missing.npy", 'cannot read "missing.npy"'),
        ("-i a.npy -i b.npy -o total=t.npy", 'no output named "total"'),
        ("-i a.npy -i b.npy -o t.txt", "must end in"),
        ("-i a.npy -i b.npy -o nowhere/t.npy", 'cannot write "nowhere/t.npy"'),
        ("-i a.npy -i b.npy -o s.npy -o nowhere/t.npy", 'cannot write "nowhere/t.npy"'),
        ("-i a.npy -i b.npy -o s.npy -o s.npy", '"s.npy" is given to two outputs'),
        ("-i a.npy -i b.npy --device abacus", '"abacus"'),
        ("-i a.npy -i b.npy --device cpu:7", '"cpu:7"'),
        ("-i a.npy -i b.npy --without magic", '"magic"'),
        ("-i a.npy -i b.npy -O colour=red", '"colour"'),
        ("-i a.npy -i b.npy --shape a=1x4", '"a"'),
    ],
)
def test_a_failure_names_its_cause_and_writes_nothing(two_by_two, words, cause):
    assert cause in refusal("run", two_by_two, *words.split())
    assert sorted(os.listdir()) == ["a.npy", "b.npy", "model.onnx"]


def test_a_failure_leaves_an_older_output_alone():
    np.save("x.npy", np.float32([1, 2]))
    Path("y.png").write_text("older")
    assert "not one picture" in refusal("run", identity("float[2]"), "-i", "x.npy", "-o", "y.png")
    assert Path("y.png").read_text() == "older"


@pytest.mark.parametrize("command", ["run", "bench", "explain"])
def test_a_bad_model_is_named_with_its_fault(command):
    Path("cut.onnx").write_bytes(DEMO.read_bytes()[:100_000])
    Path("text.onnx").write_text("Dear reader, this is no model.\n")
    np.save("x.npy", np.float32([1, 2]))
    save_model("g (float[2] x) => (float[2] y) { y = Frobnicate(x) }")
    assert '"missing.onnx": No such file' in refusal(command, "missing.onnx")
    assert "cut off" in refusal(command, "cut.onnx")
    assert "not an ONNX" in refusal(command, "text.onnx")
    assert "Frobnicate" in refusal(command, "model.onnx", "-i", "x.npy")
    assert "its shape is 2, but the model takes 1x3x?x?" in refusal(command, DEMO, "-i", "x.npy")


@pytest.mark.parametrize(
    "words",
    [
        "",
        "fly",
        "run",
        "run m n",
        "run m --fast",
        "run m --precision f8",
        "run m --threads many",
        "run m -O knob",
        "run m --scale 0",
        "run m --node conv1",
        "run m --mean 1,,2",
        "explain m --profile --target cuda:sm_80",
        "explain m --format trace --target cuda:sm_80",
    ],
)
def test_bad_usage_exits_with_2(words):
    assert "--help" in refusal(*words.split(), status=2)


def test_a_misspelt_command_is_named():
    assert '"rnu" is no command: use one of devices, run' in refusal("rnu", "model.onnx", status=2)


def test_help_and_version():
    assert "--shape" in nnpass("run", "--help")
    assert nnpass("--version").startswith("nnpass 0.")


def test_sizes_come_from_the_input_or_lie_in_the_declared_range():
    x = np.arange(10, dtype=np.float32).reshape(2, 5)
    np.save("x.npy", x)
    model = identity("float[2, N]")
    assert_array_equal(seen_by(model, "x.npy"), x)
    assert_array_equal(seen_by(model, "x.npy", "--shape", "x=2x1..9"), x)
    assert_array_equal(seen_by(model, "x.npy", "--shape", "2x5..6"), x)
    assert "6..9" in refusal("run", model, "-i", "x.npy", "--shape", "x=2x6..9")
    assert "--shape" in refusal("bench", model)


@pytest.mark.parametrize("texture", ["rgba8", "rgba32f", "rgba8,name=colour"])
def test_a_texture_can_be_timed_but_takes_no_file(texture):
    np.save("x.npy", np.ones((1, 3, 4, 5), np.float32))
    words = [identity("float[1, 3, 4, 5]"), "--device", "cpu", "-O", f"texture=x={texture}"]
    assert "it was made a texture" in refusal("run", *words, "-i", "x.npy")
    assert len(json.loads(nnpass("explain", *words, "--format", "trace"))["traceEvents"]) == 1


@pytest.mark.parametrize("shape", ["2x3x4x5", "2x3x1..8x1..8"])
@pytest.mark.parametrize("layout", ["channels-last", "400,1,40,4", "any"])
def test_files_stay_row_major_whatever_the_layout_on_the_device(layout, shape):
    x = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
    np.save("x.npy", x)
    options = ["--shape", shape, "-O", f"layout=x={layout}", "-O", f"layout=y={layout}"]
    assert_array_equal(seen_by(identity("float[2, 3, H, W]"), "x.npy", *options), x)


def test_bench_times_and_writes_its_result(two_by_two, device):
    files = ["-i", "a.npy", "-i", "b.npy", "-o", "s.npy"]
    report = json.loads(nnpass("bench", two_by_two, *files, "--json", "--device", device))
    assert report["device"] == device and report["batches"] == 15 and report["compile_s"] > 0
    assert 0 < report["min_us"] <= report["median_us"] <= report["max_us"]
    assert_array_equal(np.load("s.npy"), A + B)


def test_bench_makes_up_missing_inputs():
    assert "median" in nnpass("bench", identity("float[N]"), "--shape", "x=1..1000", "-o", "y.npy")
    made_up = np.load("y.npy")
    assert made_up.shape == (1000,) and 0.4 < made_up.mean() < 0.6


def explained(*options):
    return json.loads(nnpass("explain", DEMO, *SMALL, "--json", *options))["kernels"]


def test_explain_lists_the_kernel_of_each_group_of_nodes(device):
    kernels = explained("--device", device)
    assert any({"conv2", "relu2"} <= set(kernel["nodes"]) for kernel in kernels)
    table = nnpass("explain", DEMO, *SMALL, "--device", device)
    assert all(kernel["name"] in table for kernel in kernels)


def test_compile_options_reach_the_compiler():
    kernels = explained()
    assert len(explained("--without", "all")) > len(kernels)
    chosen = next(kernel["name"] for kernel in kernels if "conv2" in kernel["nodes"])
    assert chosen not in [kernel["name"] for kernel in explained("--disable-kernel", chosen)]


def test_profile_times_each_kernel(device):
    assert all(kernel["time_us"] > 0 for kernel in explained("--profile", "--device", device))


def test_explain_dumps_the_code_for_a_gpu_that_is_not_here():
    require_cuda_back_end()
    kernels = explained("--target", "cuda:sm_90a", "--dump", "new/folder")
    sources = list(Path("new/folder").glob("*.cu"))
    assert len(sources) == len(kernels)
    assert all("__global__" in source.read_text() for source in sources)
