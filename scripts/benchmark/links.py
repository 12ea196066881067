"""`fetch` on a table of URLs, of which some are slow and some dead, beside bare aiohttp."""

import asyncio
import random
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial

import aiohttp
import uvloop

import loader
from benchmark.harness import SCRIPTS, Bench
from loader.util.arguments import Autotune

_URLS, _BYTES, _AT_ONCE = 4000, 20_000, 128


def _urls(base: str) -> list[str]:
    paths = [f"slow/2/size/{_BYTES}"] * (_URLS // 100) + ["slow/0.1/status/404"] * (_URLS // 50)
    paths += [f"slow/0.1/size/{_BYTES}"] * (_URLS - len(paths))
    random.Random(0).shuffle(paths)
    return [f"{base}/{path}/{number}" for number, path in enumerate(paths)]


async def _gathered(urls: list[str]) -> int:
    async def get(url: str) -> bytes:
        async with session.get(url) as response:
            return await response.read() if response.ok else b""

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=_AT_ONCE)) as session:
        return sum(map(len, await asyncio.gather(*map(get, urls))))


def _fetched(urls: list[str], base: str, concurrency: int | Autotune) -> int:
    rows = loader.from_items([{"url": url} for url in urls])
    stream = rows.fetch("url", "data", allow=base, concurrency=concurrency, on_error="skip")
    with warnings.catch_warnings(action="ignore"):
        return sum(len(row["data"]) for row in stream)


def links(bench: Bench) -> bool:
    print(f"{_URLS:,} URLs of 20 KB at 100 ms, 1% of them at 2 s and 2% dead (seconds)")
    command = [sys.executable, str(SCRIPTS.parent / "tests/linkserver.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            urls = _urls(base := server.stdout.readline().strip())
            entries: dict[str, Callable[[], int]] = {
                f"asyncio.gather, {_AT_ONCE} connections": lambda: uvloop.run(_gathered(urls)),
                f"fetch, concurrency={_AT_ONCE}": partial(_fetched, urls, base, _AT_ONCE),
                "fetch, AUTOTUNE": partial(_fetched, urls, base, loader.AUTOTUNE),
            }
            times, totals = {name: list[float]() for name in entries}, set[int]()
            for _ in range(bench.few_rounds):
                for name, run in entries.items():
                    began = time.perf_counter()
                    totals.add(run())
                    times[name].append(time.perf_counter() - began)
        finally:
            server.kill()
    medians = {name: statistics.median(each) for name, each in times.items()}
    for name, seconds in medians.items():
        print(f"  {name}: {seconds:.2f}, {next(iter(medians.values())) / seconds:.2f}x")
    return len(totals) == 1
