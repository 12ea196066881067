"""What the benchmark's parts share: running contestants in turn, and reporting."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

SCRIPTS = Path(__file__).resolve().parent.parent
TIMEOUT_SECONDS = 300
_SAMPLING_SECONDS = 0.1


class Entry(NamedTuple):
    loader: str
    setting: str
    own_copy: str | None = None  # that it reads instead of the shards


OURS = Entry("shardloader", "defaults")


@dataclass
class Bench:
    folder: Path
    base: str
    peer_python: str
    tensorflow_python: str
    rounds: int

    def shards(self, pattern: str) -> list[Path]:
        return sorted(self.folder.glob(pattern))

    def urls(self, shards: Sequence[Path]) -> list[str]:
        return [f"{self.base}/{shard.relative_to(self.folder)}" for shard in shards]

    def python(self, loader: str) -> str:
        own = {"shardloader": sys.executable, "tf.data": self.tensorflow_python}
        return own.get(loader, self.peer_python)

    def epoch(self, entry: Entry, workload: str, urls: Sequence[str], mode: str = "time") -> Any:
        command = [self.python(entry.loader), "-m", "benchmark.contestant", mode, entry.loader]
        command += [workload, entry.setting, *([entry.own_copy] if entry.own_copy else urls)]
        return last_line(command) if mode == "time" else _with_the_workers_memory(command)

    def race(
        self, workload: str, urls: Sequence[str], entries: Sequence[Entry], scale: float = 1
    ) -> dict[Entry, float]:
        """Print each one's figures, and return its median records per second times `scale`."""
        checks = {entry: self.epoch(entry, workload, urls, "check") for entry in entries}
        runs: dict[Entry, list[Any]] = {entry: [] for entry in entries}
        for number in range(self.rounds):
            for entry in reversed(entries) if number % 2 else entries:
                runs[entry].append(self.epoch(entry, workload, urls))
        counts = {run["count"] for entry in entries for run in (checks[entry], *runs[entry])}
        if len(counts) > 1 or len({check["total"] for check in checks.values()}) > 1:
            sys.exit(f"The loaders did not give the same records: {counts}, {checks}")
        medians = {}
        for entry, results in runs.items():
            speeds = [run["speed"] * scale for run in results]
            medians[entry] = statistics.median(speeds)
            spread = f"{min(speeds):,.0f} to {max(speeds):,.0f}"
            cpu = statistics.median(run["cpu"] for run in results)
            print(
                f"  {', '.join(entry[:2]):42}{medians[entry]:9,.0f}   {spread:22}"
                f"{cpu:6.2f} s of CPU{checks[entry]['peak']:7,.0f} MB"
            )
        return medians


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


def _proportional_bytes(pid: int) -> Iterator[int]:
    """Of a process and each under it. Pages that they share are divided among them."""
    with suppress(OSError, IndexError):  # it has just ended
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        yield int(rollup.partition("Pss:")[2].split()[0]) * 1024
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from _proportional_bytes(int(child))


def _with_the_workers_memory(command: list[str]) -> Any:
    """Sampling slows the process, so this is not for a timed run."""
    peak, deadline = 0.0, time.monotonic() + TIMEOUT_SECONDS
    with _started(command) as process:
        try:
            while time.monotonic() < deadline:
                with suppress(subprocess.TimeoutExpired):
                    result = _result(process, _SAMPLING_SECONDS)
                    return {**result, "peak": max(peak, result["peak"])}
                peak = max(peak, sum(_proportional_bytes(process.pid)) / 1e6)
        finally:
            process.kill()
    sys.exit(f"{' '.join(command[:7])} timed out")


def verdict(text: str, met: bool) -> bool:
    print(f"  {text}: {'met' if met else 'MISSED'}", flush=True)
    return met
