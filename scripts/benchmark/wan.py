"""The parts that run on the fault server's slow link: 50 ms, and 20 MB/s a connection."""

import json
import statistics
import subprocess
import sys
import tempfile
import urllib.request
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import loader
from benchmark import data
from benchmark.harness import OURS, SCRIPTS, Bench, Entry, verdict

RESUME_GROWTH_LIMIT = 1.1


@contextmanager
def slow_link(bench: Bench) -> Iterator[Bench]:
    command = [sys.executable, str(SCRIPTS.parent / "tests/faultserver.py"), str(bench.folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield replace(bench, base=f"{server.stdout.readline().strip()}/wan")
        finally:
            server.kill()


def speed(bench: Bench) -> None:
    shards = bench.shards("photos-*.tar")
    megabytes = shards[0].stat().st_size / 1e6
    scale = megabytes / data.PHOTOS_PER_SHARD
    with slow_link(bench) as slow:
        for count, setting in ((1, "0 workers"), (len(shards), "4 workers")):
            print(f"{count} x {megabytes:.0f} MB of JPEGs, slow link (MB/s)")
            entries = [OURS, Entry("webdataset", setting)]
            ours, theirs = slow.race("photos in order", slow.urls(shards[:count]), entries)
            spread = f"{min(ours.speeds) * scale:.0f} to {max(ours.speeds) * scale:.0f}"
            print(f"  {ours.speed * scale:.0f} ({spread}), {ours.speed / theirs.speed:.1f}x")
            print(f"  webdataset, {setting}: {theirs.speed * scale:.0f}")


def _bytes_to_resume(slow: Bench, shards: list[Path], records: int) -> int:
    def counter(name: str) -> int:
        with urllib.request.urlopen(slow.base.replace("/wan", f"/{name}")) as response:
            return int(json.load(response)["bytes_sent"])

    stream = loader.read(slow.urls(shards)).shuffle(buffer_size=1000).batch(50)
    for step, _ in enumerate(stream, 1):
        if step * 50 >= records * 0.9:
            break
    state, fetched = stream.state_dict(), []
    for _ in range(slow.rounds):
        stream.load_state_dict(state)
        counter("_reset")
        with closing(iter(stream)) as batches:
            next(batches)
            fetched.append(counter("_stats"))
    return statistics.median_low(fetched)


def resume(bench: Bench) -> bool:
    print("Resuming at 90% of an epoch with a buffer of 1,000 (MB fetched before the first batch)")
    shards, fetched = bench.shards("photos-*.tar"), []
    with slow_link(bench) as slow, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*comes back after others")  # `lengthen` repeats keys
        for times in (1, 3, 9):
            with tempfile.TemporaryDirectory(dir=bench.folder) as scratch:
                longer = data.lengthen(shards, Path(scratch), times)
                records = len(shards) * data.PHOTOS_PER_SHARD * times
                fetched.append(_bytes_to_resume(slow, longer, records))
                print(
                    f"  shards of {longer[0].stat().st_size / 1e6:.0f} MB: {fetched[-1] / 1e6:.0f}"
                )
    return verdict("no growth, within 10%", max(fetched) <= RESUME_GROWTH_LIMIT * fetched[0])
