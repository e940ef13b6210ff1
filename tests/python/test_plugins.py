"""Plug-ins, `check`, and the example in examples/custom_kernels."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.testing import assert_array_equal

from command_line import PROGRAM, ROOT, call, nnpass, refusal, require_cuda_back_end
from tiny_models import save_model

LIBRARIES = PROGRAM.parents[1] / "lib"
EXAMPLE = LIBRARIES / "libexample_kernels.so"
TIED = [LIBRARIES / "libtied_a.so", LIBRARIES / "libtied_b.so"]


@pytest.fixture
def relu():
    np.save("x.npy", np.float32([-1, 1]))
    return [save_model("g (float[2] x) => (float[2] y) { y = Relu(x) }"), "-i", "x.npy", "--device", "cpu"]


def test_plugins_in_either_order_give_one_choice_and_a_report_of_the_tie(relu):
    for first, second in (TIED, TIED[::-1]):
        done = call("run", *relu, "-o", "y.npy", "--plugin", first, "--plugin", second)
        assert_array_equal(np.load("y.npy"), [9, 11])
        assert '"tied.a" and "tied.b" both apply' in done.stderr
        assert '"tied.a" and "tied.b"' in refusal(
            "run", *relu, "--plugin", first, "--plugin", second, "-O", "strict=on"
        )


def test_a_custom_kernel_must_outrank_every_built_in_one_that_accepts():
    require_cuda_back_end()
    # At this size shared.reduce (100) is cheaper than shared.tiled_product (40).
    words = ["--shape", "1x3x16x16", "--target", "cuda:rtx4090", "--plugin", EXAMPLE, "--quick", "--json"]

    def steps(priority):
        ranking = ["--priority", f"example.conv_general={priority}", "-O", "strict=on"]
        return json.loads(nnpass("explain", ROOT / "demo/upscale.onnx", *words, *ranking))["kernels"]

    assert {step["name"] for step in steps(50)} == {step["name"] for step in steps(100)} == {"shared.reduce"}
    custom = [step for step in steps(39) if step["name"] == "example.conv_general"]
    assert len(custom) == 8 and not any("estimate_us" in step for step in custom)


def test_a_bad_plugin_is_named_with_its_fault(relu):
    assert "No such file" in refusal("run", *relu, "--plugin", "missing.so")
    assert 'plug-in "x.npy"' in refusal("run", *relu, "--plugin", "x.npy")
    assert "does not define nnpass_plugin_register" in refusal(
        "run", *relu, "--plugin", LIBRARIES / "libnnpass.so"
    )
    assert "another kernel has that name" in refusal("run", *relu, "--plugin", TIED[0], "--plugin", TIED[0])


def test_the_debug_layer_can_be_turned_on_from_outside(relu):
    done = call("run", *relu, env=os.environ | {"NNPASS_OPTIONS": "debug=on"})
    assert done.stderr.startswith('nnpass: debug: node "y": kernel cpu.map')


def test_the_example_falls_back():
    require_cuda_back_end()
    table = subprocess.run([PROGRAM.with_name("fallback")], capture_output=True, text=True, check=True).stdout
    assert re.search(r'example\.conv_general .*"three_channels" "Relu', table)
    assert re.search(r'example\.conv_tensor_cores .*"round_channels" "Relu', table)
    assert re.search(r'cuda\.conv_\w+ .*"auto_padded" "Relu', table)
    assert re.search(
        r"example\.conv_tensor_cores +0 +declined +needs one group, and channels in eights", table
    )


def test_the_examples_cuda_kernels_compile():
    require_cuda_back_end()
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 19, "com.example": 1]>
        g (float16[1, 8, 4, 4] x, float16[8, 8, 1, 1] v) => (float[1, 8, 4, 4] y) {
            a = Conv(x, w)
            b = Conv(a, v)
            c = Cast<to = 1>(b)
            y = com.example.SoftShrink(c)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((8, 8, 1, 1), np.float16), "w"))
    onnx.save(model, "model.onnx")
    report = json.loads(
        nnpass("explain", "model.onnx", "--plugin", EXAMPLE, "--target", "cuda:sm_80", "--json")
    )
    if not os.environ.get("CI") and any("NVRTC" in note for note in report["notes"]):
        pytest.skip("NVRTC is not installed")
    assert report["notes"] == []
    compiled = {kernel["name"] for kernel in report["kernels"] if kernel["registers"] > 0}
    assert compiled >= {"example.conv_tensor_cores", "example.conv_general", "example.soft_shrink_cuda"}


def test_a_new_operator_runs_from_an_onnx_file(device):
    text = """<ir_version: 9, opset_import: ["": 19, "com.example": 1]>
        g (float[N] x) => (float[N] y) { y = com.example.SoftShrink<threshold = 2.0>(x) }"""
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    np.save("x.npy", np.float32([-5, -1, 0, 2, 3]))
    nnpass("run", "model.onnx", "--plugin", EXAMPLE, "-i", "x.npy", "-o", "y.npy", "--device", device)
    assert_array_equal(np.load("y.npy"), [-3, 0, 0, 0, 1])
    assert "com.example.SoftShrink" in refusal("run", "model.onnx", "-i", "x.npy")


def test_the_example_passes_the_check(device):
    kernels = json.loads(nnpass("check", "--plugin", EXAMPLE, "--device", device, "--json"))["kernels"]
    assert {kernel["verdict"] for kernel in kernels if kernel["api"] == device} == {"passed"}


def test_the_manuals_plugin_passes_the_check():
    (code,) = re.findall(
        r"```c\n(.*?)```", Path(ROOT, "docs/guides/custom-kernels.md").read_text(), re.DOTALL
    )
    Path("mine.c").write_text("#include <nnpass/nnpass_kernels.h>\n" + code)
    flags = ["-std=c99", "-shared", "-fPIC", f"-I{ROOT}/include", f"-L{LIBRARIES}", "-lnnpass"]
    subprocess.run([os.environ.get("CC", "cc"), "mine.c", *flags, "-o", "mine.so"], check=True)
    assert nnpass("check", "--plugin", "mine.so").startswith("passed   my.relu: 12 cases")


def test_a_wrong_kernel_fails_the_check():
    Path("here.so").write_bytes(TIED[0].read_bytes())
    done = call("check", "--plugin", "here.so")
    assert done.returncode == 1
    assert re.match(
        r"FAILED +tied\.a: seed \d+ \(x0 float32 \d+\): output 0: .* elements differ", done.stdout
    )
