"""The share of an epoch's CPU time that goes to the meters behind `stats()`.

Timing epochs with and without them cannot tell one percent from four on a noisy machine, so
py-spy samples the stacks instead.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmark import pipelines
from benchmark.harness import SCRIPTS, TIMEOUT_SECONDS, Bench
from benchmark.races import RACES

_RACES = ("tar", "photos", "jsonl", "parquet-batches", "examples")
_SECONDS_A_ROUND, _SAMPLES_A_SECOND = 3, 300
_IDLE = re.compile(r"importlib|(get \(\S+loop_thread|_worker \(\S+thread|wait \(threading)\.py\)$")
# A meter's frame is below every stage, so it counts only as the innermost. Sizing counts whole.
_METERING = re.compile(r"(tally|watched)\.py\)$|Meter\.count |\.note \(\S+plan/stage\.py")


def _samples(bench: Bench, name: str) -> list[tuple[str, int]]:
    """Return each stack of a thread that was running, and how often it was seen."""
    with tempfile.NamedTemporaryFile("r") as output:
        command = [str(Path(sys.executable).with_name("py-spy")), "record", "--nolineno"]
        command += ["--format=raw", f"--output={output.name}", f"--rate={_SAMPLES_A_SECOND}", "--"]
        command += [sys.executable, "-m", __name__, RACES[name].workload]
        command += [str(_SECONDS_A_ROUND * bench.rounds)]
        command += bench.urls(bench.shards(RACES[name].files))
        subprocess.run(command, cwd=SCRIPTS, capture_output=True, timeout=TIMEOUT_SECONDS)
        lines = [line.rpartition(" ") for line in output]
    return [(stack, int(count)) for stack, _, count in lines if not _IDLE.search(stack)]


def stats_cost(bench: Bench) -> None:
    print("The meters' share of the CPU time, with its 95% confidence interval")
    for name in _RACES:
        samples = _samples(bench, name)
        total = sum(count for _, count in samples)
        share = sum(count for stack, count in samples if _METERING.search(stack)) / total
        error = 1.96 * (share * (1 - share) / total) ** 0.5
        print(f"  {RACES[name].title}: {share:.1%} \N{PLUS-MINUS SIGN} {error:.1%}")


if __name__ == "__main__":
    workload, seconds, *urls = sys.argv[1:]
    stream = pipelines.shardloader(workload, "defaults")(urls)
    deadline = time.monotonic() + float(seconds)
    while time.monotonic() < deadline:
        for _ in stream:
            pass
