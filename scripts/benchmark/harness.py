"""What the benchmark's parts share: running contestants in turn, and reporting."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchmark.usage import family_megabytes

SCRIPTS = Path(__file__).resolve().parent.parent
TIMEOUT_SECONDS = 300
_SAMPLING_SECONDS = 0.1
_SLOW_PEERS = ("webdataset", "datasets", "LitData", "Mosaic")  # to run, or to import


class Entry(NamedTuple):
    loader: str
    setting: str
    own_copy: tuple[str, ...] = ()  # It reads these instead of the shards.
    total_bytes: int = 0  # A loop that gives no records must count this many bytes.


class Figures(NamedTuple):
    speeds: list[float]  # Each timed epoch gives its records per second.
    cpu: float
    peak: float

    @property
    def speed(self) -> float:
        return statistics.median(self.speeds)


OURS = Entry("shardloader", "defaults")


@dataclass
class Bench:
    folder: Path
    base: str
    peer_python: str
    tensorflow_python: str
    mosaic_python: str
    rounds: int

    @property
    def few_rounds(self) -> int:
        """Return the count of runs for what is slow to measure, or hardly varies."""
        return max(1, self.rounds // 3)

    def shards(self, pattern: str) -> list[Path]:
        return sorted(self.folder.glob(pattern))

    def urls(self, shards: Sequence[Path]) -> list[str]:
        return [f"{self.base}/{shard.relative_to(self.folder)}" for shard in shards]

    def python(self, loader: str) -> str:
        if loader in ("shardloader", "loader.hf") or loader.endswith(" alone"):
            return sys.executable
        apart = {"tf.data": self.tensorflow_python, "Mosaic": self.mosaic_python}
        return apart.get(loader, self.peer_python)

    def epoch(self, entry: Entry, workload: str, urls: Sequence[str], mode: str = "time") -> Any:
        command = [self.python(entry.loader), "-m", "benchmark.contestant", mode, entry.loader]
        command += [workload, entry.setting, *(entry.own_copy or urls)]
        return last_line(command) if mode == "time" else _with_the_workers_memory(command)

    def race(self, workload: str, urls: Sequence[str], entries: list[Entry]) -> list[Figures]:
        """Check that all entries give the first one's records, then time them in turn."""
        checks = {entry: self.epoch(entry, workload, urls, "check") for entry in entries}
        records, total = checks[entries[0]]["count"], checks[entries[0]]["total"]
        runs: dict[Entry, list[Any]] = {entry: [] for entry in entries}
        for number in range(self.rounds):
            for entry in reversed(entries) if number % 2 else entries:
                if number < self.few_rounds or entry.loader not in _SLOW_PEERS:
                    runs[entry].append(self.epoch(entry, workload, urls))
        figures = []
        for entry, check in checks.items():
            counts = {run["count"] for run in (check, *runs[entry])}
            wanted = ({entry.total_bytes}, 0) if entry.total_bytes else ({records}, total)
            if (counts, check["total"]) != wanted:
                sys.exit(f"{entry.loader} did not give the same records: {counts}, {checks}")
            speeds = [records / run["seconds"] for run in runs[entry]]
            cpu = statistics.median(run["cpu"] for run in runs[entry])
            figures.append(Figures(speeds, cpu, check["peak"]))
        return figures


def _started(command: list[str]) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=SCRIPTS, stdout=pipe, stderr=pipe, text=True)


def _result(process: subprocess.Popen[str], timeout: float) -> Any:
    output, errors = process.communicate(timeout=timeout)
    if process.returncode:
        sys.exit(f"{str(process.args)[:200]} failed:\n{errors}")
    return json.loads(output.splitlines()[-1])


def last_line(command: list[str]) -> Any:
    with _started(command) as process:
        try:
            return _result(process, TIMEOUT_SECONDS)
        finally:
            process.kill()


def _with_the_workers_memory(command: list[str]) -> Any:
    """Sampling slows the process, so this is not for a timed run."""
    peak, deadline = 0.0, time.monotonic() + TIMEOUT_SECONDS
    with _started(command) as process:
        try:
            while time.monotonic() < deadline:
                with suppress(subprocess.TimeoutExpired):
                    result = _result(process, _SAMPLING_SECONDS)
                    return {**result, "peak": max(peak, result["peak"])}
                peak = max(peak, family_megabytes(process.pid))
        finally:
            process.kill()
    sys.exit(f"{' '.join(command[:7])} timed out")


def rounded(figure: float) -> str:
    """Keep three digits."""
    return f"{float(f'{figure:.3g}'):,.0f}"


def extra_cost(ratios: list[float]) -> str:
    """Give the median of paired ratios with its 95% confidence interval, from their ranks."""
    extras = sorted(ratio - 1 for ratio in ratios)
    rank = max(0, int(len(extras) / 2 - 0.98 * len(extras) ** 0.5) - 1)
    return f"{statistics.median(extras):+.1%} ({extras[rank]:+.1%} to {extras[-1 - rank]:+.1%})"


def verdict(text: str, holds: bool) -> bool:
    print(f"  {text}: {'holds' if holds else 'FAILED'}")
    return holds
