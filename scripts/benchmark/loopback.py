"""The parts that run behind nginx."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import loader
from benchmark import data
from benchmark.harness import OURS, Bench, last_line, verdict

KILL_STEPS = (170, 640)
MEMORY_GROWTH_LIMIT = 1.1
OPEN_SHARDS = 12  # under a default shuffle: ten in the cycle and two opened early


class Workload(NamedTuple):
    title: str
    files: str
    peer: str
    target: float

    def shards(self, bench: Bench) -> list[Path]:
        return sorted(bench.folder.glob(self.files))


WORKLOADS = {
    "tar": Workload("small tar records, undecoded", "fashion-0?.tar", "webdataset", 6),
    "jsonl": Workload("JSONL.gz, rows", "documents-*.jsonl.gz", "datasets", 2),
    "parquet": Workload("Parquet, batches of 256", "documents-*.parquet", "datasets", 5),
}


def speed(bench: Bench) -> bool:
    met = True
    for key, workload in WORKLOADS.items():
        print(f"{workload.title}, shuffled (records/s: median, lowest to highest)")
        peers = [(workload.peer, "0 workers"), (workload.peer, "2 workers")]
        met &= bench.race(key, workload.shards(bench), peers, workload.target)
    return met


def training(bench: Bench) -> bool:
    print("Fashion-MNIST, softmax regression")
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "benchmark.fashion", bench.base]
        unbroken = last_line([*command, f"{scratch}/unbroken.npz"])
        command.append(f"{scratch}/killed.npz")
        for kill_step in KILL_STEPS:
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
                assert process.stdout
                next(line for line in process.stdout if int(line) >= kill_step)
                process.kill()
        resumed = last_line(command)
    print(f"  killed at steps {KILL_STEPS} of {unbroken['steps']}")
    print(f"  last resumed from step {resumed['first_step']}")
    accuracy, weights = resumed["accuracy"], (unbroken["weights"], resumed["weights"])
    same = weights[0] == weights[1] and resumed["first_step"] > 0
    return verdict(f"test accuracy {accuracy:.1%}, target 80%", accuracy > 0.8) & verdict(
        f"weights' SHA-256, unbroken {weights[0]} and resumed {weights[1]}", same
    )


def memory(bench: Bench) -> bool:
    def peak(key: str, shards: list[Path]) -> float:
        runs = [bench.epoch(OURS, key, shards) for _ in range(bench.rounds)]
        return float(statistics.median(run["peak"] for run in runs))

    print("Peak resident memory (MB, median), and with ten times the data")
    met = True
    for key, workload in WORKLOADS.items():
        shards = workload.shards(bench)
        # Memory follows the count of open shards, so both runs of a pair must open as many.
        all_open = (shards * 2)[:OPEN_SHARDS]
        with tempfile.TemporaryDirectory(dir=bench.folder) as scratch:
            pairs = {
                "longer shards": (shards, data.lengthen(shards, Path(scratch), 10)),
                "more shards": (all_open, all_open * 10),
            }
            for way, (small, large) in pairs.items():
                before, after = peak(key, small), peak(key, large)
                text = f"{workload.title}, {way}: {before:.0f} and {after:.0f}, target within 10%"
                met &= verdict(text, after <= MEMORY_GROWTH_LIMIT * before)
    return met


def state(bench: Bench) -> bool:
    print("A state with 10 open shards")
    stream = loader.read(bench.urls(WORKLOADS["tar"].shards(bench) * 2)).shuffle(buffer_size=10_000)
    for count, _ in enumerate(stream):
        if count == 50_000:
            break
    size = len(json.dumps(stream.state_dict()))
    return verdict(f"{size} bytes of JSON, target under 4,096", size < 4096)
