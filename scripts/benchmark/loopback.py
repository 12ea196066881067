"""Behind nginx, and with no peer: training through kills, memory, and the size of a state."""

import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import loader
from benchmark import data
from benchmark.harness import OURS, Bench, last_line, verdict
from benchmark.races import RACES

KILL_STEPS = (170, 640)
MEMORY_GROWTH_LIMIT = 1.1
OPEN_SHARDS = 12  # under a default shuffle: ten in the cycle and two opened early


def training(bench: Bench) -> bool:
    print("Fashion-MNIST, softmax regression")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as thread:
        command = [sys.executable, "-m", "benchmark.fashion", bench.base]
        # Nothing here is timed, so the runs may overlap.
        beside = thread.submit(last_line, [*command, f"{scratch}/unbroken.npz"])
        command.append(f"{scratch}/killed.npz")
        for kill_step in KILL_STEPS:
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
                assert process.stdout
                next(line for line in process.stdout if int(line) >= kill_step)
                process.kill()
        resumed, unbroken = last_line(command), beside.result()
    print(f"  killed at steps {KILL_STEPS} of {unbroken['steps']}")
    print(f"  last resumed from step {resumed['first_step']}")
    accuracy, weights = resumed["accuracy"], (unbroken["weights"], resumed["weights"])
    same = weights[0] == weights[1] and resumed["first_step"] > 0
    return verdict(f"test accuracy {accuracy:.1%}, at least 80%", accuracy > 0.8) & verdict(
        f"weights' SHA-256, unbroken {weights[0]} and resumed {weights[1]}", same
    )


def memory(bench: Bench) -> bool:
    def peak(workload: str, shards: list[Path], rounds: int) -> float:
        runs = [bench.epoch(OURS, workload, bench.urls(shards)) for _ in range(rounds)]
        return float(statistics.median(run["peak"] for run in runs))

    print("Peak resident memory (MB), and with ten times the data")
    met = True
    for race in (RACES[name] for name in ("tar", "jsonl", "parquet-batches", "examples")):
        shards = bench.shards(race.files)
        # Memory follows the count of open shards, so both runs of a pair must open as many.
        all_open = (shards * 2)[:OPEN_SHARDS]
        with tempfile.TemporaryDirectory(dir=bench.folder) as scratch:
            pairs = {
                "longer shards": (shards, data.lengthen(shards, Path(scratch), 10)),
                "more shards": (all_open, all_open * 10),
            }
            for way, (small, large) in pairs.items():
                before = peak(race.workload, small, bench.rounds)  # A short run's peak varies more.
                after = peak(race.workload, large, bench.few_rounds)
                text = f"{race.title}, {way}: {before:.0f} and {after:.0f}, limit 10% more"
                met &= verdict(text, after <= MEMORY_GROWTH_LIMIT * before)
    return met


def state(bench: Bench) -> bool:
    print("A state with 10 open shards")
    stream = loader.read(bench.urls(bench.shards(RACES["tar"].files) * 2)).shuffle(
        buffer_size=10_000
    )
    for count, _ in enumerate(stream):
        if count == 50_000:
            break
    size = len(json.dumps(stream.state_dict()))
    return verdict(f"{size} bytes of JSON, limit 4,096", size < 4096)
