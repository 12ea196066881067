"""What is paid before the first record, and for `stats()`."""

import statistics
import subprocess
import time
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from benchmark import pipelines
from benchmark.harness import Bench, extra_cost
from benchmark.races import RACES
from loader.plan import Stage
from loader.shards import source
from loader.stats.tally import Tally

_FIRST_RECORD = {
    "shardloader": "import loader; records = loader.read(sys.argv[1])",
    "webdataset": "import webdataset as w; records = w.WebDataset(sys.argv[1], shardshuffle=False)",
}
_PAIRS_A_ROUND, _SHARDS = 10, 2


def _seconds_to_the_first_record(bench: Bench, name: str, url: str) -> float:
    code = f"import sys; {_FIRST_RECORD[name]}; print(next(iter(records))['__key__'], flush=True)"
    command, began = [bench.python(name), "-c", code, url], time.perf_counter()
    quiet = subprocess.DEVNULL  # curl complains of being left
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=quiet) as process:
        if not process.stdout or process.stdout.readline() != b"000000\n":
            raise RuntimeError(f"{name} gave no first record")
        return time.perf_counter() - began


def start_up(bench: Bench) -> None:
    print("From the start of a process to the first record of a remote tar (seconds, median)")
    url = bench.urls(bench.shards(RACES["tar"].files))[0]
    runs = [
        [_seconds_to_the_first_record(bench, name, url) for name in _FIRST_RECORD]
        for _ in range(bench.rounds + 2)
    ]
    ours, theirs = map(statistics.median, zip(*runs, strict=True))
    print(f"  {ours:.2f} against webdataset's {theirs:.2f}, {ours / theirs:.0%}")


def _cpu_seconds(records: Iterable[Any], *, is_metered: bool) -> float:
    with ExitStack() as stack:
        if not is_metered:
            stack.enter_context(patch.object(Stage, "run", lambda self, *args: self.chunks(*args)))
            stack.enter_context(patch.object(Tally, "charged", lambda self, _, items, *__: items))
            stack.enter_context(patch.object(source, "Watched", lambda file, *_: file))
        began = time.process_time()
        for _ in records:
            pass
        return time.process_time() - began


def stats_cost(bench: Bench) -> None:
    print("CPU time with the stages' meters over that without (median of pairs of short epochs)")
    for race in (RACES[name] for name in ("tar", "photos", "jsonl", "parquet-batches", "examples")):
        # Tuning reads a meter, so left to itself only one side would add connections.
        build = pipelines.shardloader(race.workload, "connections=1")
        stream, ratios = build(bench.urls(bench.shards(race.files)[:_SHARDS])), []
        for pair in range(_PAIRS_A_ROUND * bench.rounds):
            order = (True, False) if pair % 2 else (False, True)
            seconds = {metered: _cpu_seconds(stream, is_metered=metered) for metered in order}
            ratios.append(seconds[True] / seconds[False])
        print(f"  {race.title}: {extra_cost(ratios)}")
