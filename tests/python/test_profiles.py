"""The option `profile`, the targets that profiles describe, and `nnpass calibrate`."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from command_line import ROOT, call, nnpass, refusal, require_cuda_back_end
from graphs import assert_agree, model_of, node, peer_outputs
from packages import import_or_skip

VERSION_1 = ROOT / "tests/python/profile_version_1.json"
HEAD = {"format": "nnpass-profile", "version": 1}
X = {"x": np.random.default_rng(1).random((64, 96), np.float32)}
MODEL = model_of([node("Softmax", "x")], X, "y")


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    onnx.save(MODEL, "model.onnx")
    np.save("x.npy", X["x"])


def plan(*words, model="model.onnx", **options):
    return json.loads(nnpass("explain", model, "--json", "--quick", *words, **options))


def estimate(report):
    return sum(kernel["estimate_us"] for kernel in report["kernels"])


def write_profile(**members):
    Path("mine.json").write_text(json.dumps(HEAD | members))


def test_a_file_of_version_1_sets_the_estimates(device):
    own = plan("--device", device)
    slow = plan("--device", device, "-O", f"profile={VERSION_1}")
    assert slow["profile"] == VERSION_1.name != own["profile"]
    # Its launches take 250 us, and no built-in profile's take 3.
    assert estimate(slow) > 5 * estimate(own)


def test_software_devices_get_their_own_profile():
    for entry in json.loads(nnpass("devices", "--json"))["devices"]:
        if entry["api"] != "cpu":
            assert (plan("--device", entry["id"])["profile"] == "software") == entry["software"]
    assert "profile default" in nnpass("explain", "model.onnx", "--device", "cpu").splitlines()[0]


def test_targets_come_from_the_files():
    require_cuda_back_end()
    for path in (ROOT / "src/target/profiles").glob("*.json"):
        for api, section in json.loads(path.read_text())["apis"].items():
            if "target" in section and api != "d3d12":
                for name in {path.stem, section.get("stands_for", path.stem)}:
                    assert plan("--target", f"{api}:{name}")["profile"] == path.stem
    assert plan("--target", "cuda:sm_90a") == plan("--target", "cuda:h200")
    assert (
        plan("--target", "vulkan:nvidia")["kernels"]
        == plan("--target", "vulkan:h200", "-O", "profile=nvidia")["kernels"]
    )
    assert "is not one of baseline, nvidia" in refusal("explain", "model.onnx", "--target", "vulkan:software")


def test_a_built_in_name_changes_the_schedules_and_not_the_limits():
    usual = plan("--target", "vulkan:baseline")
    short = plan("--target", "vulkan:baseline", env=os.environ | {"NNPASS_OPTIONS": "profile=software"})
    assert (short["target"], short["profile"]) == ("vulkan:baseline", "software")
    assert [kernel["knobs"]["elements"] for kernel in usual["kernels"] + short["kernels"]] == [16, 8]


def test_a_file_as_windows_saves_it_gives_the_same_plan():
    Path(VERSION_1.name).write_bytes(b"\xef\xbb\xbf" + VERSION_1.read_bytes().replace(b"\n", b"\r\n"))
    words = ("--device", "cpu", "-O")
    assert plan(*words, f"profile={VERSION_1.name}") == plan(*words, f"profile={VERSION_1}")


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"format": "nnpass-tuning"}, "it is not a profile"),
        ({"version": 2}, "it has version 2"),
        ({"base": "h300"}, 'its base: "h300" is not one of the built-in profiles'),
        ({"clock_mzh": 1000}, 'no figure "clock_mzh"'),
        ({"apis": {"cpu": {}, "cuda": {"schedules": {"map": {"element": 8}}}}}, '"schedules/map/element"'),
        ({"clock_mhz": 0}, '"clock_mhz" cannot be 0: it must be positive'),
        ({"clock_mhz": "1000"}, '"clock_mhz" must be a number'),
        ({"clock_mhz": {}}, '"clock_mhz" must be a number'),
        ({"costs": {"cpu.map": {"loads": -1}}}, "cannot be -1"),
        ({"schedules": {"attention": {"queries": 24}}}, "a power of two from 16 to 64"),
        ({"apis": {"metal": {}}}, 'the API "metal" is not one of'),
        ({"apis": {"cuda": {}}}, 'the profile "mine.json" has no section for cpu'),
        ({"base": "h200"}, "has no section for cpu"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(members, words):
    write_profile(**members)
    assert words in refusal("explain", "model.onnx", "--device", "cpu", "-O", "profile=mine.json")


def test_a_missing_file_is_refused_with_the_built_in_names():
    message = refusal("explain", "model.onnx", "--device", "cpu", "-O", "profile=h20")
    assert '"h20": there is no such file' in message and "h100, h200" in message


def test_a_saved_program_needs_no_file(device):
    shutil.copy(VERSION_1, "mine.json")
    nnpass("compile", "model.onnx", "-o", "model.nnp", "--device", device, "-O", "profile=mine.json")
    expected = estimate(plan("--device", device, "-O", "profile=mine.json"))
    os.remove("mine.json")
    done = call("run", "model.nnp", "-i", "x.npy", "-o", "y.npy", "--device", device)
    assert (done.returncode, done.stderr) == (0, "")
    assert_agree({"y": np.load("y.npy")}, peer_outputs(MODEL, X))
    # Another option has it compiled again.
    for words in [(), ("-O", "seed=1")]:
        report = plan("--device", device, *words, model="model.nnp")
        assert (report["profile"], estimate(report)) == ("mine.json", expected)


def test_a_saved_program_runs_on_an_api_that_its_profile_lacks():
    nnpass("compile", "model.onnx", "-o", "model.nnp", "--target", "vulkan:nvidia", "-O", "profile=h100")
    assert plan("--device", "cpu", model="model.nnp")["profile"] == "default"


def test_a_deferred_program_and_the_tuner_take_it():
    onnx.save(model_of([node("NonZero", "x")], X, "y"), "deferred.onnx")
    write_profile(apis={"cuda": {}})
    words = ("--device", "cpu", "-O", "profile=mine.json")
    assert "no section for cpu" in refusal("run", "deferred.onnx", "-i", "x.npy", "-o", "y.npy", *words)
    assert "no section for cpu" in refusal("tune", "model.onnx", "-o", "tuning.json", *words)


def test_calibrate_adds_a_section_that_loads_and_can_be_fitted_again():
    write_profile(base="h100", apis={"cuda": {"launch_us": 7}})
    shutil.copy("mine.json", "again.json")
    nnpass("calibrate", "-o", "mine.json", "--device", "cpu", "--budget", 0, "--timings", "timings.json")
    sections = json.loads(Path("mine.json").read_text())["apis"]
    assert sections["cuda"] == {"launch_us": 7}
    assert sections["cpu"]["memory_gb_per_s"] > 0 and sections["cpu"]["costs"]
    assert plan("--device", "cpu", "-O", "profile=mine.json")["profile"] == "mine.json"
    nnpass("calibrate", "-o", "again.json", "--target", "cpu", "--timings", "timings.json")
    assert Path("again.json").read_text() == Path("mine.json").read_text()


def test_calibrate_keeps_a_file_with_no_sections_valid_for_its_other_apis():
    write_profile(base="h100", launch_us=7)
    words = ("--target", "vulkan:nvidia", "-O", "profile=mine.json")
    before = estimate(plan(*words))
    nnpass("calibrate", "-o", "mine.json", "--device", "cpu", "--budget", 0)
    assert estimate(plan(*words)) == before


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"memory_gb": 3}, 'no figure "memory_gb"'),
        ({"apis": []}, "an object"),
        ({"apis": {"cpu": 3}}, "an object"),
    ],
)
def test_calibrate_refuses_a_profile_that_would_not_load(members, words):
    write_profile(**members)
    message = refusal("calibrate", "-o", "mine.json", "--device", "cpu", "--budget", 0)
    assert words in message and "mine.json" in message


def test_calibrate_refuses_one_file_for_the_profile_and_the_timings():
    assert "both" in refusal("calibrate", "-o", "a.json", "--timings", "./a.json", "--device", "cpu")


@pytest.mark.parametrize("rates", [{"processors": 0}, {"processors": "9"}, {"procesors": 9}])
def test_calibrate_writes_no_profile_from_bad_timings(rates):
    section = {"networks": 0, "rates": rates, "us": {}}
    Path("t.json").write_text(
        json.dumps({"format": "nnpass-timings", "version": 1, "apis": {"cpu": section}})
    )
    assert next(iter(rates)) in refusal(
        "calibrate", "-o", "new.json", "--target", "cpu", "--timings", "t.json"
    )
    assert not Path("new.json").exists()


@pytest.mark.parametrize("path", sorted(ROOT.glob("src/target/profiles/*.json")), ids=lambda path: path.stem)
def test_a_copy_of_a_built_in_file_loads(path):
    target = "cpu" if path.stem == "default" else "vulkan:nvidia"
    own = json.loads(path.read_text())
    if target != "cpu":
        own.setdefault("apis", {}).setdefault("vulkan", {})
    write_profile(**own)
    assert plan("--target", target, "-O", "profile=mine.json")["profile"] == "mine.json"


@pytest.mark.parametrize("words", [("-o", "model.onnx"), ("-o", "new.json", "--timings", "model.onnx")])
def test_calibrate_leaves_another_kind_of_file_alone(words):
    before = Path("model.onnx").read_bytes()
    assert "model.onnx" in refusal("calibrate", "--device", "cpu", "--budget", 0, *words)
    assert Path("model.onnx").read_bytes() == before and not Path("new.json").exists()


def test_python_calibrates_and_takes_the_profile():
    package = import_or_skip("nnpass.backend")
    lines = []
    report = package.calibrate(Path("mine.json"), "cpu", budget=0, progress=lines.append)
    assert report["networks"] >= 1 and lines
    program = package.compile("model.onnx", "cpu", profile=Path("mine.json"))
    assert program.explain(format="json")["profile"] == "mine.json"
    assert_agree({"y": program(X["x"])}, peer_outputs(MODEL, X))


def test_a_long_attention_is_fused_at_any_price():
    write_profile(costs={"shared.attention": {"start": 1e6}})
    nodes = [node("MatMul", "q,k", "s"), node("Softmax", "s", "p"), node("MatMul", "p,v")]

    def kernels(tokens):
        sizes = {"q": (4, tokens, 32), "k": (4, 32, tokens), "v": (4, tokens, 32)}
        onnx.save(
            model_of(nodes, {name: np.ones(size, np.float32) for name, size in sizes.items()}, "y"), "a.onnx"
        )
        report = plan("--target", "vulkan:nvidia", "-O", "profile=mine.json", model="a.onnx")
        return [kernel["name"] for kernel in report["kernels"]]

    assert "shared.attention" not in kernels(256)
    assert "shared.attention" in kernels(8192)
