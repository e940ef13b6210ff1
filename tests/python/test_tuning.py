"""`tune`, its file, `bench --against`, register caps and `explain`."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from command_line import PROGRAM, ROOT, call, nnpass, refusal, require_cuda_back_end
from tiny_models import save_model, tuning_file

DEMO = [ROOT / "demo/upscale.onnx", "--shape", "input=1x3x16x24"]
CPU = ["--device", "cpu", "--threads", "1"]
VERSION_1 = Path(ROOT, "tests/python/tuning_version_1.json")


def two_steps():
    return save_model("""g (float[8, 8] x) => (float[8, 8] y) {
        [first] product = MatMul(x, x)
        [second] y = MatMul(product, x)
    }""")


def merged(*files):
    Path("merged.json").unlink(missing_ok=True)
    nnpass(
        "tune", two_steps(), *CPU, "--budget", 0, "-o", "merged.json", *(f"--tuning={file}" for file in files)
    )
    return Path("merged.json").read_text()


def test_a_version_1_file_opens_and_is_written_back_as_it_was():
    assert merged(VERSION_1) == VERSION_1.read_text()
    [note] = json.loads(nnpass("explain", two_steps(), *CPU, "--tuning", VERSION_1, "--json"))["notes"]
    assert "2 tuning entries are skipped: they are not for this device" in note


def test_a_file_of_which_no_entry_applies_is_reported_with_the_reason():
    def notes(tuning):
        return json.loads(nnpass("explain", two_steps(), *CPU, "--tuning", tuning, "--json"))["notes"]

    kernels = json.loads(nnpass("explain", two_steps(), *CPU, "--json"))["kernels"]
    problem = next(kernel["problem"] for kernel in kernels if kernel["problem"].startswith("MatMul"))
    assert notes(tuning_file(problem, "cpu.reduce")) == []
    assert (
        "no tuning entry applies: 1 name a kernel that has changed" in notes(tuning_file(problem, "gone"))[0]
    )
    assert "no tuning entry applies: 1 were tuned for other layers" in notes(tuning_file())[0]
    assert re.match(r'no tuning entry applies: .*, but for .*"cuda:sm_90a:132"', notes(VERSION_1)[0])


@pytest.mark.parametrize("body", ["y = Relu(x)", "found = NonZero(x)  y = Cast<to = 1>(found)"])
def test_run_says_that_no_entry_applies_even_in_stages(body):
    np.save("x.npy", np.float32([[1, 0, 2]]))
    model = save_model(f"g (float[1, 3] x) => (float[?, ?] y) {{ {body} }}")
    done = call("run", model, *CPU, "-i", "x.npy", "--tuning", tuning_file())
    assert done.returncode == 0 and done.stderr.count("no tuning entry applies") == 1


def test_a_file_from_windows_or_from_a_formatter_means_the_same():
    spread = json.dumps(json.loads(VERSION_1.read_text()), indent="\t", sort_keys=True)
    Path("edited.json").write_bytes(("\ufeff// tuned by hand\n" + spread).replace("\n", "\r\n").encode())
    assert merged("edited.json") == VERSION_1.read_text()


def test_files_merge_and_the_later_entry_counts():
    other = json.loads(VERSION_1.read_text())
    other["entries"][0]["device"] = "cpu:avx2:1001"
    other["entries"][1]["max_registers"] = 64
    Path("other.json").write_text(json.dumps(other))
    assert [entry["max_registers"] for entry in json.loads(merged(VERSION_1, "other.json"))["entries"]] == [
        0,
        0,
        64,
    ]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 2', "it has version 2"),
        ("nnpass-tuning", "other", "not a tuning file"),
        ('"stages":3', '"stages":3.5', 'entry 2: "stages" must be a whole number'),
        (":96", ":-1", "from 24 to 255"),
        ('"kernel":"cpu.conv",', "", 'entry 1: it has no "kernel"'),
        ("\n  ]\n}", "", "not JSON"),
        ("[\n", "[\n<<<<<<< HEAD\n", "merge conflict"),
    ],
)
def test_a_bad_file_is_refused_and_never_overwritten(old, new, words):
    text = VERSION_1.read_text().replace(old, new)
    Path("bad.json").write_text(text)
    assert words in refusal("explain", two_steps(), "--tuning", "bad.json")
    assert words in refusal("tune", two_steps(), "-o", "bad.json")
    assert Path("bad.json").read_text() == text


def test_tuning_fails_early_and_leaves_no_file():
    assert "missing/t.json" in refusal("tune", *DEMO, "-o", "missing/t.json")
    assert "not a number of seconds" in refusal("tune", *DEMO, "-o", "t.json", "--budget", "soon")
    assert "free" in refusal("tune", DEMO[0], "-o", "t.json")
    assert list(Path().iterdir()) == []


def test_the_tuner_finds_the_faster_kernel_and_its_file_is_used():
    # The first choice is to sum the product through its definition, which is many times slower.
    model = save_model("g (float[96, 96] x) => (float[96, 96] y) { y = MatMul(x, x) }")
    words = [model, *CPU, "--priority", "cpu.reduce=1"]
    report = json.loads(nnpass("tune", *words, "-o", "t.json", "--json"))
    assert report["confirmation"]["difference_percent"] < -30
    entries = json.loads(Path("t.json").read_text())["entries"]
    assert len(entries) == len(report["improvements"]) > 0
    kernels = json.loads(nnpass("explain", *words, "--tuning", "t.json", "--json"))["kernels"]
    for entry in entries:
        assert {kernel["name"] for kernel in kernels if kernel["problem"] == entry["problem"]} == {
            entry["kernel"]
        }

    comparison = json.loads(nnpass("bench", *words, "--against", "tuning=t.json", "--json"))
    assert (
        comparison["different"]
        and comparison["low_us"] < comparison["difference_us"] < comparison["high_us"] < 0
    )
    assert comparison["won_by_second"] >= 15


def test_ctrl_c_ends_the_search_and_writes_the_file():
    slow = [DEMO[0], "--shape", "input=1x3x8x8", *CPU, "--priority", "cpu.reduce=1"]
    words = [PROGRAM, "tune", *slow, "-o", "t.json", "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline().startswith("tuning: ")
        process.send_signal(signal.SIGINT)
        assert json.loads(process.communicate(timeout=60)[0])["end"] == "interrupted"
    assert process.returncode == 0
    assert json.loads(Path("t.json").read_text())["version"] == 1


def test_bench_compares_two_models():
    save_model("g (float[256, 256] x) => (float[256, 256] y) { y = MatMul(x, x) }", "large.onnx")
    assert "A is faster" in nnpass("bench", two_steps(), *CPU, "--against", "large.onnx")


def dumped(folder, *options, **environment):
    """The report, and the PTX of each step that has its own."""
    require_cuda_back_end()
    words = ["explain", two_steps(), "--target", "cuda:sm_80", "--json", "--dump", folder, *options]
    words += ["-O", "without=chains"]
    report = json.loads(nnpass(*words, env=os.environ | environment))
    if not os.environ.get("CI") and any("NVRTC" in note for note in report["notes"]):
        pytest.skip("NVRTC is not installed")
    return report, [path.read_text() for path in sorted(Path(folder).glob("*.ptx"))]


def test_a_register_cap_ends_in_the_ptx():
    free, free_ptx = dumped("free")
    assert "__launch_bounds__" in next(Path("free").glob("*.cu")).read_text()
    assert ".entry" in free_ptx[0] and ".maxnreg" not in free_ptx[0]
    assert dumped("zero", "--max-registers", "cuda=0")[1] == free_ptx
    assert "negative" in refusal("explain", two_steps(), "--max-registers", "cuda=-1")

    capped, ptx = dumped("capped", "--max-registers", "cuda=24", "--node", "second")
    assert [re.findall(r"\.maxnreg (\d+)", text) for text in ptx] == [[], ["24"]]
    assert capped["kernels"][1]["registers"] <= 24 < free["kernels"][1]["registers"]


def test_a_kernel_that_cannot_run_under_its_cap_passes_to_the_next():
    dumped("needs_nvrtc")
    model = save_model("g (float16[256, 256] x) => (float16[256, 256] y) { y = MatMul(x, x) }")
    words = ["--target", "cuda:sm_90a", "--pin", "cuda.conv_gemm_wgmma", "--max-registers", "cuda=24"]
    report = json.loads(nnpass("explain", model, *words, "--knob", "small_products=1", "--json", "--quick"))
    assert "cuda.conv_gemm_wgmma" not in [kernel["name"] for kernel in report["kernels"]]
    assert any(re.search('conv_gemm_wgmma" is passed over .* registers', note) for note in report["notes"])


def test_a_cap_for_another_api_is_silent_unless_that_api_has_none():
    assert call("bench", two_steps(), *CPU, "--max-registers", "cuda=64").stderr == ""
    warned = call(
        "bench", two_steps(), *CPU, "--max-registers", "vulkan=64", "--node", "first", "--node", "second"
    )
    assert warned.stderr.count("vulkan has no such control") == 1


def test_the_disassembly_is_written_and_counted():
    listing = """
        .text.kernel:
        /*0000*/                   LDG.E.128 R4, [R2.64] ;
        /*0010*/              @!P0 LDS R5, [R3] ;
        /*0020*/                   BAR.SYNC.DEFER_BLOCKING 0x0 ;
        /*0030*/                   FFMA R6, R4, R5, R6 ;
        /*0040*/                   HMMA.16816.F32 R8, R4, R6, R8 ;
        /*0050*/                   EXIT ;
        /*0060*/                   NOP;
    """
    Path("nvdisasm").write_text(f"#!/bin/sh\necho '{listing}'\n")
    Path("nvdisasm").chmod(0o755)
    report, _ = dumped("out", PATH=str(Path.cwd()))
    assert report["kernels"][0]["instructions"] == {
        "all": 6,
        "barriers": 1,
        "fma": 1,
        "loads": 2,
        "tensor": 1,
    }
    assert "FFMA" in next(Path("out").glob("*.sass")).read_text()


def test_a_profile_names_a_step_that_is_far_from_its_roofline():
    # A sine of a sine, eight deep, is work that the roofline does not count.
    nodes = " ".join(f"v{i + 1} = Sin(v{i})" for i in range(8))
    model = save_model(f"g (float[65536] v0) => (float[65536] v8) {{ {nodes} }}")
    report = json.loads(nnpass("explain", model, *CPU, "--profile", "--json"))
    slow = [i for i, step in enumerate(report["kernels"]) if step["roofline_share"] < 0.4]
    named = [int(i) for note in report["notes"] for i in re.findall(r"step (\d+) .* of its roofline", note)]
    assert named == slow != []


def test_a_long_run_of_layers_is_cut_into_chains():
    layers = " ".join(f"p{i} = MatMul(v{i}, w) v{i + 1} = Softmax(p{i})" for i in range(30))
    weights = "<float[3, 3] w = {1, 2, 3, 4, 5, 6, 7, 8, 10}>"
    model = save_model(f"g (float[65536, 3] v0) => (float[65536, 3] v30) {weights} {{ {layers} }}")
    steps = json.loads(nnpass("explain", model, "--target", "vulkan:h200", "--json"))["kernels"]
    assert {step["name"] for step in steps} == {"shared.pixel_chain"} and len(steps) <= 4


def test_a_profile_has_the_roofline_and_a_trace():
    report = json.loads(nnpass("explain", two_steps(), *CPU, "--profile", "--json", "--dump", "out"))
    first = next(kernel for kernel in report["kernels"] if kernel["problem"].startswith("MatMul"))
    assert first["operations"] == 2 * 8**3
    least = max(
        first["bytes"] / report["roofline"]["bytes_per_s"],
        2 * 8**3 / report["roofline"]["operations_per_s_32bit"],
    )
    assert first["roofline_share"] == pytest.approx(least * 1e6 / first["time_us"])

    events = json.loads(Path("out/trace.json").read_text())["traceEvents"]
    assert [event["dur"] for event in events] == [kernel["time_us"] for kernel in report["kernels"]]
    assert events[1]["ts"] == events[0]["dur"]


def test_graphviz_has_the_edges_and_keeps_names_as_text():
    model = Path(two_steps())
    model.write_bytes(model.read_bytes().replace(b"second", b'a"];\\&'))
    text = nnpass("explain", model, *CPU, "--pin", "cpu.reduce", "--format", "graphviz")
    edges = {("input0", "step0"), ("input0", "step1"), ("step0", "step1"), ("step1", "output0")}
    assert set(re.findall(r"(\w+) -> (\w+)", text)) == edges
    assert r'\na\"];\\&amp;"];' in text
