"""AUTOTUNE against the best of several fixed settings."""

import asyncio
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import loader
from benchmark import data
from benchmark.harness import OURS, Bench, Entry
from benchmark.wan import slow_link

# Counts outside these always lose.
CONNECTIONS = {"nginx": (1, 2, 4), "slow link": (8, 16, 32)}
CALLS = (64, 256, 1024)
_RECORDS, _CALL_SECONDS, _SERVED_AT_ONCE = 10_000, 0.02, 40


def _compare(bench: Bench, measure: Callable[[Any], float], fixed: tuple[int, ...]) -> None:
    """After the first round, only AUTOTUNE and the best two fixed settings go on."""
    runs = {setting: [measure(setting)] for setting in (loader.AUTOTUNE, *fixed)}
    finalists = sorted(fixed, key=runs.__getitem__)[-2:]
    for _ in range(bench.rounds - 1):
        for setting in (loader.AUTOTUNE, *finalists):
            runs[setting].append(measure(setting))
    speeds = {setting: statistics.median(results) for setting, results in runs.items()}
    best = max(finalists, key=speeds.__getitem__)
    print("  " + "; ".join(f"{setting!r}: {speed:,.0f}" for setting, speed in speeds.items()))
    print(f"  AUTOTUNE has {speeds[loader.AUTOTUNE] / speeds[best]:.0%} of the speed of {best}")


def _connections(bench: Bench, link: str) -> None:
    def measure(workload: str, count: int, setting: Any) -> float:
        entry = OURS if setting is loader.AUTOTUNE else Entry(OURS.loader, f"connections={setting}")
        run = bench.epoch(entry, workload, bench.urls(shards[:count]))
        if run["count"] != count * data.PHOTOS_PER_SHARD:
            sys.exit(f"{entry.setting} gave {run['count']} records of {count} shards")
        return float(count * shards[0].stat().st_size / 1e6 / run["seconds"])

    shards = bench.shards("photos-*.tar")
    for workload, count in (("photos in order", 3), ("photos", len(shards))):
        print(f"Connections, {link}: {count} shards, {workload} (MB/s)")
        _compare(bench, partial(measure, workload, count), CONNECTIONS[link])


def _blocking() -> Callable[[Any], Any]:
    return lambda record: time.sleep(_CALL_SECONDS)


def _awaiting(at_once: int = _RECORDS) -> Callable[[Any], Any]:
    service = asyncio.Semaphore(at_once)

    async def call(record: Any) -> None:
        async with service:
            await asyncio.sleep(_CALL_SECONDS)

    return call


def _calls(bench: Bench, title: str, new_function: Callable[[], Callable[[Any], Any]]) -> None:
    def measure(calls: Any) -> float:
        count = _RECORDS if calls is loader.AUTOTUNE else min(_RECORDS, 100 * calls)
        stream = loader.from_items(range(count)).map(new_function(), num_parallel_calls=calls)
        began = time.perf_counter()
        return len(list(stream)) / (time.perf_counter() - began)

    print(f"Calls of a map that waits {_CALL_SECONDS * 1000:.0f} ms, {title} (records/s)")
    _compare(bench, measure, CALLS)


def autotune(bench: Bench) -> None:
    _connections(bench, "nginx")
    with slow_link(bench) as slow:
        _connections(slow, "slow link")
    _calls(bench, "on threads", _blocking)
    _calls(bench, "async", _awaiting)
    limited = f"async, for a service that takes {_SERVED_AT_ONCE} at once"
    # The service sets this speed, so it hardly varies.
    _calls(replace(bench, rounds=bench.few_rounds), limited, lambda: _awaiting(_SERVED_AT_ONCE))
