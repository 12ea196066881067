"""What a mix of very many sources takes, and the longest that the caller's event loop is held."""

import asyncio
import json
import os
import resource
import statistics
import sys
import time
from contextlib import aclosing
from itertools import islice

import loader
from benchmark.harness import Bench, last_line, verdict
from benchmark.usage import peak_megabytes

SOURCES, SHARDS_EACH, OPEN_FILES = 100, 10, 256
MOST_MEGABYTES, MOST_SECONDS, LONGEST_STALL = 600, 3, 0.1
_MIXED_RECORDS, _NAMES = 100_000, 300_000


def bounds(bench: Bench) -> bool:
    def median(*arguments: str) -> list[float]:
        command = [sys.executable, "-m", __name__, *arguments]
        runs = [last_line(command) for _ in range(bench.rounds)]
        return [statistics.median(figures) for figures in zip(*runs, strict=True)]

    [documents, *_] = bench.urls(bench.shards("documents-*.jsonl.gz"))
    print(f"A mix of {SOURCES} shuffled HTTP sources, with a limit of {OPEN_FILES} open files")
    seconds, peak, files = median("mix", documents)
    met = verdict(f"{peak:.0f} MB and {files:.0f} files, limit 600 MB", peak < MOST_MEGABYTES)
    met &= verdict(f"{seconds:.1f} s to the first record, limit 3 s", seconds < MOST_SECONDS)
    print("The longest stall of the caller's event loop under async for")
    for case, urls in {
        "names": [f"{documents}?copy={{1..{_NAMES}}}"],
        "images": bench.urls(bench.shards("photos-00.tar")),
        "parquet": bench.urls(bench.shards("documents-*.parquet")),
    }.items():
        [stall] = median(case, *urls)
        met &= verdict(f"{case}: {stall * 1000:.0f} ms, limit 100 ms", stall < LONGEST_STALL)
    return met


def _mix(url: str) -> list[float]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    began = time.perf_counter()
    sources = (loader.read(f"{url}?{n}={{1..{SHARDS_EACH}}}") for n in range(SOURCES))
    records = iter(loader.mix(source.shuffle(buffer_size=100).repeat() for source in sources))
    next(records)
    seconds, files = time.perf_counter() - began, 0
    for _ in islice(records, 0, _MIXED_RECORDS, 100):
        files = max(files, len(os.listdir("/proc/self/fd")))
    return [seconds, peak_megabytes(), files]


async def _longest_stall(case: str, urls: list[str]) -> list[float]:
    longest = 0.0

    async def watch() -> None:
        nonlocal longest
        while True:
            began = time.perf_counter()
            await asyncio.sleep(0)
            longest = max(longest, time.perf_counter() - began)

    stream = loader.read(urls).shuffle()
    stream = {"names": stream.take(1000), "images": stream.decode()}.get(case, stream.batch(256))
    watcher = asyncio.create_task(watch())
    await asyncio.sleep(0)
    async with aclosing(aiter(stream)) as records:
        async for _ in records:
            pass
    watcher.cancel()
    return [longest]


if __name__ == "__main__":
    case, *urls = sys.argv[1:]
    print(json.dumps(_mix(*urls) if case == "mix" else asyncio.run(_longest_stall(case, urls))))
