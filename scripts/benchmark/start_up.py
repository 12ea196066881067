"""What is paid before the first record."""

import statistics
import subprocess
import time

from benchmark.harness import Bench
from benchmark.races import RACES

_FIRST_RECORD = {
    "shardloader": "import loader; records = loader.read(sys.argv[1])",
    "webdataset": "import webdataset as w; records = w.WebDataset(sys.argv[1], shardshuffle=False)",
}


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
