"""The wait from one epoch's last batch to the next one's first, with two workers."""

import json
import statistics
import sys
import time
from itertools import pairwise
from typing import Any

from benchmark import pipelines
from benchmark.harness import Bench, last_line
from benchmark.races import RACES


def gap(bench: Bench) -> None:
    urls = bench.urls(bench.shards(RACES["tar-batches"].files))
    seconds = last_line([sys.executable, "-m", __name__, str(bench.rounds + 2), *urls])
    print("From one epoch's last batch to the next one's first, with parallel(2)")
    print(f"  {statistics.median(seconds):.3f} s ({min(seconds):.3f} to {max(seconds):.3f})")


def gaps(count: int, urls: list[str]) -> list[float]:
    """Return the seconds of each gap, in `count + 1` epochs of one stream."""
    stream: Any = pipelines.shardloader("tar batches", "parallel(2)")(urls)
    arrivals = []
    for epoch in range(count + 1):
        stream.set_epoch(epoch)
        arrivals.append([time.perf_counter() for _ in stream])
    return [after[0] - before[-1] for before, after in pairwise(arrivals)]


if __name__ == "__main__":
    print(json.dumps(gaps(int(sys.argv[1]), sys.argv[2:])))
