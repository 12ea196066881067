"""Whether time and memory grow faster than the data, what a refusal costs, and the other bounds."""

import gzip
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import loader
from benchmark.bounds import bounds
from benchmark.harness import Bench, last_line, verdict
from benchmark.usage import peak_megabytes

MOST_GROWTH = 13  # for ten times the data, with room for noise
KINDS = ("tar", "jsonl", "tfrecord", "parquet", "csv", "json")


def _write(kind: str, shards: int, records: int, length: int, folder: Path) -> None:
    text, first = "x" * length, folder / f"0.{kind}"
    if kind == "csv":
        first.write_text("txt\n" + f'"{text}"\n' * records)
    elif kind == "json":
        first.write_text(json.dumps([{"txt": text}] * records))
    else:
        loader.write(({"txt": text} for _ in range(records)), first)
    for shard in range(1, shards):
        (folder / f"{shard}.{kind}").hardlink_to(first)


def growth(bench: Bench) -> bool:
    def measure(make: Callable[[Path], object], rounds: int) -> tuple[float, float]:
        with tempfile.TemporaryDirectory(dir=bench.folder) as scratch:
            make(Path(scratch))
            runs = [last_line([sys.executable, "-m", __name__, scratch]) for _ in range(rounds)]
        seconds, peaks = zip(*runs, strict=True)
        return statistics.median(seconds), statistics.median(peaks)

    ways = {
        "one record of 20 and of 200 MB": ((1, 1, 20 * 10**6), (1, 1, 200 * 10**6)),
        "20,000 and 200,000 records": ((1, 20_000, 100), (1, 200_000, 100)),
        "200 and 2,000 shards": ((200, 10, 100), (2000, 10, 100)),
    }
    met = True
    for way, sizes in ways.items():
        print(f"Ten times the data: {way} (seconds; peak resident MB)")
        for kind in KINDS:
            makers = [partial(_write, kind, *size) for size in sizes]
            # One short run is easily disturbed, so a pair that fails is judged on more.
            for rounds in (bench.few_rounds, bench.rounds):
                small, large = (measure(make, rounds) for make in makers)
                if holds := all(b <= MOST_GROWTH * a for a, b in zip(small, large, strict=True)):
                    break
            text = f"{kind}: {small[0]:.2f} and {large[0]:.2f}; {small[1]:.0f} and {large[1]:.0f}"
            met &= verdict(text, holds)
    line = gzip.compress(b"x" * (1 << 24)) * 1024
    seconds, peak = measure(lambda f: (f / "a.txt.gz").write_bytes(line), bench.few_rounds)
    print(f"A gzipped line of 16 GiB is refused in {seconds:.1f} s and {peak:.0f} MB")
    return met & bounds(bench)


if __name__ == "__main__":
    began = time.perf_counter()
    try:
        for _ in loader.read(sys.argv[1]):
            pass
    except loader.FormatError as error:
        if "max_record_bytes" not in error.cause:
            raise
    print(json.dumps([time.perf_counter() - began, peak_megabytes()]))
