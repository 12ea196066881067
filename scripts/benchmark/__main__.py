"""Run the benchmark's parts, one process at a time. Exits with 1 if a target is missed."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import loader
import nginx
from benchmark import data

SCRIPTS = Path(__file__).resolve().parent.parent
TIMEOUT_SECONDS = 300
KILL_STEPS = (170, 640)
MEMORY_GROWTH_LIMIT = 1.1


class Workload(NamedTuple):
    title: str
    files: str
    records: int
    peer: str
    target: float


WORKLOADS = {
    "tar": Workload("small tar records, undecoded", "fashion-0?.tar", data.IMAGES, "webdataset", 6),
    "jsonl": Workload("JSONL.gz, rows", "documents-*.jsonl.gz", data.DOCUMENTS, "datasets", 2),
    "parquet": Workload(
        "Parquet, batches of 256", "documents-*.parquet", data.DOCUMENTS, "datasets", 5
    ),
}


@dataclass
class Bench:
    folder: Path
    base: str
    peer_python: str
    rounds: int

    def shards(self, workload: str) -> list[Path]:
        return sorted(self.folder.glob(WORKLOADS[workload].files))

    def urls(self, shards: Sequence[Path]) -> list[str]:
        return [f"{self.base}/{shard.relative_to(self.folder)}" for shard in shards]

    def epoch(self, name: str, workload: str, setting: str, shards: Sequence[Path]) -> Any:
        python = sys.executable if name == "shardloader" else self.peer_python
        script = str(SCRIPTS / "benchmark/contestant.py")
        return last_line([python, script, name, workload, setting, *self.urls(shards)])


def last_line(command: list[str]) -> Any:
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    if done.returncode:
        sys.exit(f"{' '.join(command[:5])} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def verdict(text: str, met: bool) -> bool:
    print(f"  {text}: {'met' if met else 'MISSED'}", flush=True)
    return met


def speed(bench: Bench) -> bool:
    met = True
    for key, workload in WORKLOADS.items():
        ours = ("shardloader", "defaults")
        entries = [ours, (workload.peer, "0 workers"), (workload.peer, "2 workers")]
        runs: dict[tuple[str, str], list[Any]] = {entry: [] for entry in entries}
        for _ in range(bench.rounds):
            for name, setting in entries:
                runs[name, setting].append(bench.epoch(name, key, setting, bench.shards(key)))
        tallies = {(run["count"], run["total"]) for results in runs.values() for run in results}
        if len(tallies) > 1 or runs[ours][0]["count"] != workload.records:
            sys.exit(f"{workload.title}: the loaders did not give the same records: {tallies}")
        print(f"{workload.title}, shuffled (records/s: median, lowest to highest)")
        medians = {}
        for entry, results in runs.items():
            speeds = [run["speed"] for run in results]
            medians[entry] = statistics.median(speeds)
            spread = f"{min(speeds):,.0f} to {max(speeds):,.0f}"
            print(f"  {', '.join(entry):24}{medians[entry]:9,.0f}   {spread}")
        ratio = medians.pop(ours) / max(medians.values())
        met &= verdict(
            f"{ratio:.1f}x the peer, target {workload.target}x", ratio >= workload.target
        )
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
    print("Peak resident memory (MB, median): the data once, in 10x the shards, in 10x longer ones")
    met = True
    for key, workload in WORKLOADS.items():
        shards = bench.shards(key)
        with tempfile.TemporaryDirectory(dir=bench.folder) as scratch:
            once, more, longer = (
                statistics.median(
                    bench.epoch("shardloader", key, "defaults", files)["peak"]
                    for _ in range(bench.rounds)
                )
                for files in (shards, shards * 10, data.lengthen(shards, Path(scratch), 10))
            )
        text = f"{workload.title}: {once:.0f}, {more:.0f}, {longer:.0f}, target within 10%"
        met &= verdict(text, max(more, longer) <= MEMORY_GROWTH_LIMIT * once)
    return met


def state(bench: Bench) -> bool:
    print("A state with 10 open shards")
    stream = loader.read(bench.urls(bench.shards("tar") * 2)).shuffle(buffer_size=10_000)
    for count, _ in enumerate(stream):
        if count == 50_000:
            break
    size = len(json.dumps(stream.state_dict()))
    return verdict(f"{size} bytes of JSON, target under 4,096", size < 4096)


PARTS: dict[str, Callable[[Bench], bool]] = {
    "speed": speed,
    "training": training,
    "memory": memory,
    "state": state,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmark", description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="may be repeated")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=Path, default=SCRIPTS.parent / "build/benchmark")
    parser.add_argument("--peer-python", required=True, help="has webdataset, datasets and torch")
    options = parser.parse_args()
    folder = options.data.resolve()
    data.build(folder)
    with nginx.serve(folder) as base:
        bench = Bench(folder, base, options.peer_python, options.rounds)
        met = [PARTS[part](bench) for part in options.only or PARTS]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
