#!/usr/bin/env python3
"""The headline benchmark: nnpass beside PyTorch on the networks of networks.py, on one GPU in one run.

nnpass takes the float32 ONNX file with precision=f16. The peer is the faster of PyTorch as it is and under
torch.compile, both with autocast to float16 and channels last, and replayed as a CUDA graph. Each network
has a process. All prepare at once, and then each is timed alone. It exits with 1 if nnpass's result is wrong.

It needs the nnpass package, and those that networks.py lists.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Lock
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import networks
import peers
from estimates import LARGEST_RESULT_ERROR, Network, microseconds
from unseen_networks import UNSEEN

Report = dict[str, Any]
SHALLOW = {"esrgan", "real_plksr", "swinir", "dat", "omnisr", "nafnet", "scunet", "lama", "raft"}
NEED_OLDER_EXPORTER = {"safmn", "swinir", "dat"}
# PyTorch cannot capture NonMaxSuppression, whose result has a size that depends on data.
USUAL = [name for name in networks.ZOO if name not in [*UNSEEN, "yolo11n_nms"]]
# These make constant tensors on the host in each run, which a CUDA graph cannot hold.
CONSTANT_METHODS = ["calculate_mask", "generate_mask", "relative_embedding"]


def remember_first_result(layer: nn.Module, name: str) -> None:
    method = getattr(layer, name)

    def first_call(*arguments: object, **options: object) -> object:
        result = method(*arguments, **options)
        setattr(layer, name, lambda *_, **__: result)
        return result

    setattr(layer, name, first_call)


def give_up(*_: object) -> None:
    raise TimeoutError("it ran out of time")


class Contest:
    """One network in nnpass on each device, and in PyTorch."""

    def __init__(self, name: str, folder: Path, arguments: argparse.Namespace) -> None:
        self.report: Report = {"network": name, "nnpass": {}, "peers": {}}
        path = folder / f"{name}.onnx"
        networks.export(name, path, legacy=name in NEED_OLDER_EXPORTER, shallow=name in SHALLOW)
        # The exporter leaves its fake tensors in modules that cache, so this is a new one of the same seed.
        module, inputs = networks.ZOO[name](shallow=name in SHALLOW)
        self.path, self.module, self.inputs, self.arguments = path, module, inputs, arguments
        self.programs: dict[str, Network] = {}
        self.ways: dict[str, Callable[..., Any]] = {}

    def compute_expected(self) -> None:
        names = [f"x{index}" for index in range(len(self.inputs))]
        networks.save_expected(
            self.module, dict(zip(names, self.inputs, strict=True)), self.path.with_suffix(".npz")
        )

    def prepare_nnpass(self) -> None:
        settings = argparse.Namespace(precision="f16", option=[], disable=False, save=None)
        for device in self.arguments.devices.split(","):
            self.programs[device] = Network(self.path, device, settings)

    def run_peer(self, way: Callable[..., Any]) -> Tensor:
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            result = way(*self.inputs)
        return result if isinstance(result, Tensor) else result[0]

    def prepare_peers(self, gpu: Lock, deadline: float) -> None:
        torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.benchmark = True
        torch.set_default_device("cuda")
        # The cast weights are kept, as an application would keep them, so that autocast has nothing to cast.
        for layer in self.module.cuda().modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
                layer.half().to(memory_format=torch.channels_last)
            for name in CONSTANT_METHODS:
                if hasattr(layer, name):
                    remember_first_result(layer, name)
        self.inputs = tuple(
            x.cuda().contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x.cuda()
            for x in self.inputs
        )
        signal.signal(signal.SIGALRM, give_up)
        for name, way in {"graph": self.module, "compiled": torch.compile(self.module)}.items():
            try:
                # cuDNN picks its algorithms by timing them, once for each process.
                with gpu if name == "graph" else contextlib.nullcontext():
                    signal.alarm(max(int(deadline - time.time()), 1) if name == "compiled" else 0)
                    self.run_peer(way)
                    torch.cuda.synchronize()
                self.ways[name] = way
            except Exception as error:
                self.report["peers"][name] = {"problem": repr(error)[:200]}
            finally:
                signal.alarm(0)
                torch.cuda.empty_cache()

    def time_nnpass(self) -> None:
        while self.programs:
            device, network = self.programs.popitem()
            self.report["nnpass"][device] = {
                "us": microseconds(network.usual, network.inputs, 7, 0.02),
                "error": network.report["result_error"],
                "steps": network.usual.profile(*network.inputs, format="json", thorough=False)["kernels"],
            }

    def time_peers(self) -> None:
        for name, way in self.ways.items():
            try:
                replay, _ = peers.captured(lambda _, way=way: self.run_peer(way), self.inputs[0])  # type: ignore[misc]
                self.report["peers"][name] = {"us": peers.microseconds(replay)}
            except Exception as error:
                self.report["peers"][name] = {"problem": repr(error)[:200]}


def compete(name: str, folder: Path, arguments: argparse.Namespace, gpu: Lock, main: Connection) -> None:
    """Says when it is ready, waits for its turn, and sends its report."""
    torch.set_num_threads(1)
    with torch.no_grad():
        contest = Contest(name, folder, arguments)
        with gpu:
            contest.compute_expected()
        contest.prepare_nnpass()
        if name not in arguments.stored:
            contest.prepare_peers(gpu, arguments.deadline)
        main.send("ready")
        main.recv()
        contest.time_nnpass()
        contest.time_peers()
        main.send(contest.report | {"card": torch.cuda.get_device_name(), "torch": torch.__version__})


def peer_microseconds(report: Report) -> float | None:
    return min((way["us"] for way in report["peers"].values() if "us" in way), default=None)


def print_row(report: Report, devices: list[str]) -> None:
    peer = peer_microseconds(report)
    cells = [f"{report['network']:<18}", f"{peer:>8.0f}" if peer else " " * 8]
    for ours in (report["nnpass"][device] for device in devices):
        cells += [
            f"{ours['us']:>8.0f}",
            f"{ours['us'] / peer:>5.2f}" if peer else " " * 5,
            f"{ours['error']:>7.1e}",
        ]
    print(
        *cells,
        *(f"({way}: {how['problem'][:60]})" for way, how in report["peers"].items() if "problem" in how),
    )


def print_means(title: str, reports: list[Report], devices: list[str]) -> None:
    timed = [(report, peer) for report in reports if (peer := peer_microseconds(report))]
    for device in devices if timed else []:
        mean = statistics.geometric_mean(report["nnpass"][device]["us"] / peer for report, peer in timed)
        print(f"{device}: the geometric mean of {len(timed)} {title} is {mean:.3f}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=USUAL + UNSEEN, help=" ".join(USUAL + UNSEEN))
    parser.add_argument("--devices", default="cuda,vulkan")
    parser.add_argument(
        "--budget", type=float, default=900, metavar="S", help="torch.compile is given up then"
    )
    parser.add_argument("--peers", type=Path, metavar="FILE", help="take their times from what --save wrote")
    parser.add_argument("--save", type=Path, metavar="FILE", help="a line of JSON for each, with its steps")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(networks.ZOO):
        parser.error(f"there is no network {min(unknown)}")
    arguments.deadline = time.time() + arguments.budget
    lines = arguments.peers.read_text(encoding="utf-8").splitlines() if arguments.peers else []
    arguments.stored = {report["network"]: report["peers"] for report in map(json.loads, lines)}
    return arguments


def main() -> int:
    arguments = parse_arguments()
    devices = arguments.devices.split(",")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    context = multiprocessing.get_context("spawn")
    gpu = context.Lock()
    reports = []
    with tempfile.TemporaryDirectory() as folder:
        workers = {}
        for name in arguments.names:
            ours, theirs = context.Pipe()
            workers[name] = (
                ours,
                context.Process(target=compete, args=(name, Path(folder), arguments, gpu, theirs)),
            )
            workers[name][1].start()
            theirs.close()
        for pipe, _ in workers.values():
            with contextlib.suppress(EOFError):
                pipe.recv()
        print(f"{'network':<18} {'peer us':>8}", *(f"{device:>8} ratio   error" for device in devices))
        for name, (pipe, process) in workers.items():
            try:
                pipe.send("go")
                report = pipe.recv()
            except (EOFError, OSError):
                print(f"{name:<18} failed")
                continue
            finally:
                process.kill()
            report["peers"] = arguments.stored.get(name, report["peers"])
            reports.append(report)
            print_row(report, devices)
            if arguments.save:
                arguments.save.write_text(
                    "".join(json.dumps(each) + "\n" for each in reports), encoding="utf-8"
                )

    print_means("networks", [report for report in reports if report["network"] not in UNSEEN], devices)
    print_means("unseen networks", [report for report in reports if report["network"] in UNSEEN], devices)
    errors = [ours["error"] for report in reports for ours in report["nnpass"].values()]
    return 0 if len(reports) == len(workers) and all(error < LARGEST_RESULT_ERROR for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
