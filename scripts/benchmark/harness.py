"""What the benchmark's parts share: running contestants in turn, and reporting."""

import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).resolve().parent.parent
TIMEOUT_SECONDS = 300
OURS = ("shardloader", "defaults")


@dataclass
class Bench:
    folder: Path
    base: str
    peer_python: str
    rounds: int

    def urls(self, shards: Sequence[Path]) -> list[str]:
        return [f"{self.base}/{shard.relative_to(self.folder)}" for shard in shards]

    def epoch(self, entry: tuple[str, str], workload: str, shards: Sequence[Path]) -> Any:
        name, setting = entry
        python = sys.executable if entry == OURS else self.peer_python
        script = str(SCRIPTS / "benchmark/contestant.py")
        return last_line([python, script, name, workload, setting, *self.urls(shards)])

    def race(
        self,
        workload: str,
        shards: Sequence[Path],
        peers: Sequence[tuple[str, str]],
        target: float,
        scale: float = 1,
    ) -> bool:
        """Print each contestant's records per second times `scale`, and judge the medians."""
        runs: dict[tuple[str, str], list[Any]] = {entry: [] for entry in (OURS, *peers)}
        for _ in range(self.rounds):
            for entry, results in runs.items():
                results.append(self.epoch(entry, workload, shards))
        tallies = {(run["count"], run["total"]) for results in runs.values() for run in results}
        if len(tallies) > 1:
            sys.exit(f"The loaders did not give the same records: {tallies}")
        medians = {}
        for entry, results in runs.items():
            speeds = [run["speed"] * scale for run in results]
            medians[entry] = statistics.median(speeds)
            spread = f"{min(speeds):,.0f} to {max(speeds):,.0f}"
            print(f"  {', '.join(entry):24}{medians[entry]:9,.0f}   {spread}")
        ratio = medians.pop(OURS) / max(medians.values())
        return verdict(f"{ratio:.1f}x the peer, target {target}x", ratio >= target)


def last_line(command: list[str]) -> Any:
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    if done.returncode:
        sys.exit(f"{' '.join(command[:5])} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def verdict(text: str, met: bool) -> bool:
    print(f"  {text}: {'met' if met else 'MISSED'}", flush=True)
    return met
