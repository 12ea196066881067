"""The parts about training at scale: waiting for data, and planning for many shards."""

import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import loader
from benchmark.harness import Bench, last_line, verdict

# Each workload has a title and its shards.
TRAININGS = {
    "convolutional": ("Fashion-MNIST, convolutional net", "fashion-0?.tar"),
    "photos": ("JPEGs resized to 224, convolutional net", "photos-*.tar"),
    "dense": ("Fashion-MNIST, small dense net", "fashion-0?.tar"),
}
FEEDERS = {
    "shardloader, prefetch(4)": ("shardloader", 0),
    "shardloader, parallel(1)": ("shardloader", 1),
    "shardloader, parallel(2)": ("shardloader", 2),
    "webdataset, 1 worker": ("webdataset", 1),
    "webdataset, 2 workers": ("webdataset", 2),
}
MANY_SHARDS, MANY_RANKS = 100_000, 1024


def waiting(bench: Bench) -> None:
    shards = {name: bench.urls(bench.shards(files)) for name, (_, files) in TRAININGS.items()}
    runs: dict[str, list[Any]] = {feeder: [] for feeder in FEEDERS}
    for _ in range(bench.few_rounds):
        for feeder, (name, workers) in FEEDERS.items():
            command = [bench.python(name), "-m", "benchmark.trainee", name, str(workers)]
            runs[feeder].append(last_line([*command, json.dumps(shards)]))
    for workload, (title, _) in TRAININGS.items():
        print(f"{title} (share of time waiting; records/s)")
        for feeder, results in runs.items():
            share = statistics.median(run[workload]["waiting"] for run in results)
            speed = statistics.median(run[workload]["speed"] for run in results)
            print(f"  {feeder:26}{share:7.2%}{speed:8,.0f}")


def planning(bench: Bench) -> bool:
    print(f"From `read` to the first record: {MANY_SHARDS:,} shards, rank 0 of {MANY_RANKS:,}")
    met = True
    with tempfile.TemporaryDirectory(dir=bench.folder) as scratch:
        for shard in range(MANY_SHARDS):
            Path(scratch, f"{shard:05}.jsonl").write_text('{"id": 0}\n' * (200 + shard % 100))
        os.sync()
        [served] = bench.urls([Path(scratch)])
        patterns = {
            "braces, behind nginx": f"{served}/{{00000..{MANY_SHARDS - 1}}}.jsonl",
            "a local folder, dealt by size": scratch,
        }
        for way, pattern in patterns.items():
            command = [sys.executable, "-m", __name__, pattern]
            runs = [last_line(command) for _ in range(bench.rounds)]
            seconds, size = statistics.median(run[0] for run in runs), runs[0][1]
            text = f"{way}: {seconds:.2f} s and a state of {size} bytes, limits 2 s and 8 KB"
            met &= verdict(text, seconds < 2 and size < 8000)
    return met


if __name__ == "__main__":
    began = time.perf_counter()
    records = iter(loader.read(sys.argv[1]).distribute(0, MANY_RANKS).shuffle())
    next(records)
    print(json.dumps([time.perf_counter() - began, len(json.dumps(records.state_dict()))]))
