"""Drives peers.py, one process for each workload: they load and compile at once, but are timed alone."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from results import Timing

Reply = dict[str, Any]
STEP_LIMIT_S = 120


class PeerProcess:
    def __init__(self, workload: str, log_folder: Path) -> None:
        self.log = log_folder / f"{workload}.peers.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("peers.py"), workload],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                env={"TORCHINDUCTOR_COMPILE_THREADS": "8", **os.environ},
                start_new_session=True,
            )

    def send(self, request: str) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # `receive` reports it.
            self.process.stdin.write(f"{request}\n".encode())

    def receive(self, limit_s: float = STEP_LIMIT_S) -> Reply:
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], max(limit_s, 0))[0]:
            self.stop()
            return {"problem": "it ran out of time"}
        line = self.process.stdout.readline()
        if not line:
            last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            return {"problem": f"it stopped: {last_words[:200]}"}
        reply: Reply = json.loads(line)
        return reply

    def time(self, prepared: Reply) -> Timing:
        if "problem" in prepared:
            return Timing(**prepared)
        self.send("time")
        return Timing(**prepared, **self.receive())

    def stop(self) -> None:
        """With the compilers that it started."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class GpuPeers:
    def __init__(self, workloads: list[str], log_folder: Path) -> None:
        self.processes = {workload: PeerProcess(workload, log_folder) for workload in workloads}

    def wait_until_loaded(self) -> str:
        """Gives the card and PyTorch's version."""
        replies = [process.receive() for process in self.processes.values()]
        return next(
            (f"{reply['card']}, PyTorch {reply['torch']}" for reply in replies if "card" in reply), "none"
        )

    def time_alone(self, way: str) -> dict[str, Timing]:
        """Prepared alone too, since cuDNN picks its algorithms by timing them, once for each process."""
        timings = {}
        for workload, process in self.processes.items():
            process.send(way)
            timings[workload] = process.time(process.receive())
        return timings

    def compile_together_and_time(self, deadline: float) -> dict[str, Timing]:
        for process in self.processes.values():
            process.send("compiled")
        prepared = {
            name: process.receive(deadline - time.monotonic()) for name, process in self.processes.items()
        }
        return {name: process.time(prepared[name]) for name, process in self.processes.items()}

    def close(self) -> None:
        for process in self.processes.values():
            process.stop()
