#!/usr/bin/env python3
"""Checks and times nnpass, and prints it beside its peers: PyTorch on a GPU, ONNX Runtime on the CPU.

It exits with 1 if nnpass fails or gives a wrong result. Needs torch, torchvision, onnx and onnxscript,
onnxruntime for the CPU, and no network.
"""

import argparse
import contextlib
import os
import shlex
import signal
import sys
import time
from pathlib import Path

from export import cache_folder, export_missing
from gpu_peers import GpuPeers
from measure import time_nnpass, time_onnxruntime
from results import CPU_PEER, Results, Timing, typical

ROOT = Path(__file__).resolve().parents[1]
FRAME_WORKLOADS = ["espcn_1080p", "upscaler_540p", "denoiser_1080p"]
GPU_WORKLOADS = ["separable", *FRAME_WORKLOADS, "mobilenetv2_b1", "resnet50_b1", "resnet50_b32"]
CPU_WORKLOADS = ["demo_540p", "mobilenetv2_b1_f32", "resnet50_b1_f32", "minilm_b1_f32"]
CORES = len(os.sched_getaffinity(0))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        help="by default the seven convolutional ones, and four in float32 for the CPU",
    )
    add("--devices", default="cuda,vulkan", help="such as cuda,vulkan,cpu")
    add("--peers", default="run", metavar="run|none|FILE", help="FILE is one that --save wrote")
    add("--ways", default="eager,graph,fused,compiled", help="those of PyTorch's ways that are to run")
    add(
        "--budget",
        type=float,
        default=900,
        metavar="S",
        help="torch.compile is given up this long after the start",
    )
    add("--limit", type=float, default=60, metavar="S", help="for each run of nnpass")
    add("--nnpass", type=Path, default=ROOT / "build/bin/nnpass", metavar="PATH", help="the program")
    add("--options", default="", help="for nnpass bench, as in --options='--without fusion'")
    add("--threads", type=int, default=CORES, help="for the CPU")
    add("--rounds", type=int, default=5, help="on the CPU: turns for nnpass and its peer")
    add("--folder", type=Path, default=ROOT / "build/workloads", help="keeps the exported workloads")
    add("--save", type=Path, metavar="FILE", help="write all figures as JSON")
    arguments = parser.parse_args()
    if not os.access(arguments.nnpass, os.X_OK):
        parser.error(f"{arguments.nnpass} is not a program: build it, or give its path with --nnpass")
    if arguments.peers not in ("run", "none") and not Path(arguments.peers).is_file():
        parser.error(f"--peers: there is no file {arguments.peers}")
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return arguments


class Benchmark:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.began = time.monotonic()
        self.folder = cache_folder(arguments.folder)
        self.results = Results()
        devices = arguments.devices.split(",")
        self.gpus = [device for device in devices if device != "cpu"]
        self.gpu_workloads = (arguments.workloads or GPU_WORKLOADS) if self.gpus else []
        self.cpu_workloads = (arguments.workloads or CPU_WORKLOADS) if "cpu" in devices else []
        if arguments.peers not in ("run", "none"):
            self.results.load_peers(Path(arguments.peers))

    def progress(self, message: str) -> None:
        """Also saves, so that a run that is cut short leaves what it had."""
        print(f"[{time.monotonic() - self.began:5.1f} s] {message}", file=sys.stderr, flush=True)
        if self.arguments.save:
            self.results.save(self.arguments.save)

    def run_nnpass(self, workload: str, device: str) -> None:
        arguments = self.arguments
        options = ["--device", device, "--threads", str(arguments.threads), *shlex.split(arguments.options)]
        timing, name = time_nnpass(
            arguments.nnpass.resolve(), self.folder / workload, options, arguments.limit
        )
        self.results.nnpass.setdefault(workload, {})[device] = timing
        if name:
            self.results.hardware[device] = (
                f"{name}, {arguments.threads} threads" if device == "cpu" else name
            )
        self.progress(f"nnpass {device} {workload}: {timing.problem or f'{timing.us:.1f} us'}")

    def add_peer(self, way: str, timings: dict[str, Timing]) -> None:
        for workload, timing in timings.items():
            self.results.peers.setdefault(workload, {})[way] = timing
        self.progress(
            f"{way}: " + ", ".join(f"{name} {t.problem or round(t.us, 1)}" for name, t in timings.items())
        )

    def run_gpus(self, peers: GpuPeers | None) -> None:
        if peers:
            self.results.hardware["peers"] = peers.wait_until_loaded()
        for workload in self.gpu_workloads:
            for device in self.gpus:
                self.run_nnpass(workload, device)
        if not peers:
            return
        for way in self.arguments.ways.split(","):
            deadline = self.began + self.arguments.budget
            self.add_peer(
                way, peers.compile_together_and_time(deadline) if way == "compiled" else peers.time_alone(way)
            )

    def run_cpu(self) -> None:
        """The two take turns, since a shared processor's speed drifts from second to second."""
        for workload in self.cpu_workloads:
            ours, theirs = [], []
            for _ in range(self.arguments.rounds):
                self.run_nnpass(workload, "cpu")
                ours.append(self.results.nnpass[workload]["cpu"])
                if self.arguments.peers == "run":
                    theirs.append(time_onnxruntime(self.folder / workload, self.arguments.threads))
                    self.add_peer(CPU_PEER, {workload: theirs[-1]})
            self.results.nnpass[workload]["cpu"] = typical(ours)
            if theirs:
                self.results.peers[workload][CPU_PEER] = typical(theirs)
        self.progress("the CPU is done")

    def run(self) -> None:
        with contextlib.ExitStack() as stack:
            peers = None
            in_floats = [name for name in self.gpu_workloads if not name.endswith("_int8")]
            if self.gpus and self.arguments.peers == "run":  # They load while the workloads are exported.
                peers = stack.enter_context(contextlib.closing(GpuPeers(in_floats, self.folder)))
            export_missing(list(dict.fromkeys(self.gpu_workloads + self.cpu_workloads)), self.folder, CORES)
            self.progress(f"the workloads are in {self.folder}")
            self.run_gpus(peers)
        self.run_cpu()

    def print_tables(self) -> None:
        for workloads, devices in ((self.gpu_workloads, self.gpus), (self.cpu_workloads, ["cpu"])):
            if workloads:
                print(f"\n{self.results.table(workloads, devices)}\n")
        for who, hardware in self.results.hardware.items():
            print(f"{who}: {hardware}")
        for problem in self.results.problems():
            print(problem)


def main() -> int:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # So that the peers are stopped too.
    benchmark = Benchmark(parse_arguments())
    benchmark.run()
    benchmark.print_tables()
    return 0 if benchmark.results.all_right() else 1


if __name__ == "__main__":
    sys.exit(main())
