"""What the benchmark measured: as a table, and as a JSON file."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

CPU_PEER = "onnxruntime"


@dataclass
class Timing:
    """It counts only if it has no problem."""

    us: float = 0.0
    error: float = 0.0
    ready_s: float = 0.0
    problem: str = ""


def typical(timings: list[Timing]) -> Timing:
    """The median, unless one has a problem."""
    median = sorted(timings, key=lambda timing: timing.us)[len(timings) // 2]
    return next((timing for timing in timings if timing.problem), median)


@dataclass
class Results:
    """Timings by workload, and then by device or peer."""

    nnpass: dict[str, dict[str, Timing]] = field(default_factory=dict)
    peers: dict[str, dict[str, Timing]] = field(default_factory=dict)
    hardware: dict[str, str] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    def load_peers(self, path: Path) -> None:
        stored = json.loads(path.read_text())
        for workload, ways in stored["peers"].items():
            self.peers[workload] = {way: Timing(**timing) for way, timing in ways.items()}
        self.hardware["peers"] = f"{stored['hardware'].get('peers', 'unknown')}, stored in {path.name}"

    def peers_of(self, workload: str, device: str) -> dict[str, Timing]:
        ways = self.peers.get(workload, {})
        return {way: timing for way, timing in ways.items() if (way == CPU_PEER) == (device == "cpu")}

    def ratio(self, workload: str, device: str) -> float | None:
        """Ours over the fastest peer's."""
        ours = self.nnpass[workload][device]
        theirs = [timing.us for timing in self.peers_of(workload, device).values() if not timing.problem]
        return ours.us / min(theirs) if theirs and not ours.problem else None

    def table(self, workloads: list[str], devices: list[str]) -> str:
        """In Markdown."""
        ways = list(
            dict.fromkeys(way for workload in workloads for way in self.peers_of(workload, devices[0]))
        )
        rows = [["workload (us)", *ways]]
        rows += [
            [name, *(time_cell(self.peers.get(name, {}).get(way)) for way in ways)] for name in workloads
        ]
        rows += [["geometric mean", *("" for _ in ways)]]
        for device in devices:
            rows[0] += [f"nnpass {device}", "/ best peer", "error", "compile s"]
            ratios = [self.ratio(workload, device) for workload in workloads]
            for row, workload, ratio in zip(rows[1:], workloads, ratios, strict=False):
                ours = self.nnpass[workload][device]
                row += [time_cell(ours), ratio_cell(ratio), f"{ours.error:.1e}", f"{ours.ready_s:.1f}"]
            known = [ratio for ratio in ratios if ratio is not None]
            mean = statistics.geometric_mean(known) if len(known) == len(ratios) else None
            rows[-1] += ["", ratio_cell(mean), "", ""]
        return markdown(rows)

    def problems(self) -> list[str]:
        return [
            f"{workload}, {prefix}{who}: {timing.problem}"
            for prefix, timings in (("peer ", self.peers), ("nnpass ", self.nnpass))
            for workload, row in timings.items()
            for who, timing in row.items()
            if timing.problem
        ]

    def all_right(self) -> bool:
        return not any(timing.problem for row in self.nnpass.values() for timing in row.values())


def time_cell(timing: Timing | None) -> str:
    if timing is None:
        return "-"
    return "failed" if timing.problem else f"{timing.us:.1f}"


def ratio_cell(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.3f}"


def markdown(rows: list[list[str]]) -> str:
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    padded = [
        [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in [rows[0], rule, *rows[1:]]
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)
