"""AUTOTUNE against the best of several fixed settings."""

import asyncio
import statistics
import time
from collections.abc import Callable
from typing import Any

import loader
from benchmark import data
from benchmark.harness import OURS, Bench, Entry, verdict
from benchmark.wan import slow_link

LEAST_SHARE = 0.75
CONNECTIONS = (1, 2, 4, 8, 16, 32)
CALLS = (4, 16, 64, 256, 1024)
_RECORDS, _CALL_SECONDS, _SERVED_AT_ONCE = 10_000, 0.02, 40


def _judge(speeds: dict[str, float]) -> bool:
    """The first is AUTOTUNE's."""
    (_, tuned), *fixed = speeds.items()
    setting, best = max(fixed, key=lambda pair: pair[1])
    return verdict(f"{tuned / best:.0%} of {setting}, target 75%", tuned >= LEAST_SHARE * best)


def _connections(bench: Bench, link: str) -> bool:
    shards, met = bench.shards("photos-*.tar"), True
    entries = [OURS, *(Entry(OURS.loader, f"connections={count}") for count in CONNECTIONS)]
    scale = shards[0].stat().st_size / 1e6 / data.PHOTOS_PER_SHARD
    for workload, count in (("photos in order", 3), ("photos", len(shards))):
        print(f"Connections, {link}: {count} shards, {workload} (MB/s)")
        speeds = bench.race(workload, bench.urls(shards[:count]), entries, scale)
        met &= _judge({entry.setting: speed for entry, speed in speeds.items()})
    return met


def _blocking() -> Callable[[Any], Any]:
    return lambda record: time.sleep(_CALL_SECONDS)


def _awaiting(at_once: int = _RECORDS) -> Callable[[Any], Any]:
    service = asyncio.Semaphore(at_once)

    async def call(record: Any) -> None:
        async with service:
            await asyncio.sleep(_CALL_SECONDS)

    return call


def _calls(bench: Bench, title: str, new_function: Callable[[], Callable[[Any], Any]]) -> bool:
    print(f"A map that waits {_CALL_SECONDS * 1000:.0f} ms, {title} (records/s)")
    runs: dict[Any, list[float]] = {calls: [] for calls in (loader.AUTOTUNE, *CALLS)}
    for _ in range(bench.rounds):
        for calls, results in runs.items():
            count = _RECORDS if calls is loader.AUTOTUNE else min(_RECORDS, 100 * calls)
            stream = loader.from_items(range(count)).map(new_function(), num_parallel_calls=calls)
            began = time.perf_counter()
            results.append(len(list(stream)) / (time.perf_counter() - began))
    speeds = {f"{calls!r} calls": statistics.median(results) for calls, results in runs.items()}
    print("  " + "; ".join(f"{setting} {speed:,.0f}" for setting, speed in speeds.items()))
    return _judge(speeds)


def autotune(bench: Bench) -> bool:
    met = _connections(bench, "nginx")
    with slow_link(bench) as slow:
        met &= _connections(slow, "slow link")
    met &= _calls(bench, "on threads", _blocking)
    met &= _calls(bench, "async", _awaiting)
    limited = f"async, for a service that takes {_SERVED_AT_ONCE} at once"
    return met & _calls(bench, limited, lambda: _awaiting(_SERVED_AT_ONCE))
