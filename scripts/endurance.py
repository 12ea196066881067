"""Stream through random faults for ten minutes, or `python scripts/endurance.py SECONDS`.

Two readers run side by side. One is killed every few seconds and resumed from a recent state. The
other lives throughout, and its memory, threads and open files must stay level. Every batch of
both is compared with an undisturbed run over the same files on disk. Needs Linux.
"""

import importlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
import zlib
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import loader

KINDS = ("tar", "tar.gz", "jsonl", "jsonl.zst", "tfrecord", "parquet")
SHARDS_EACH, RECORDS_EACH, BATCH_SIZE = 4, 1500, 50
MOST_GROWTH = 1.1


def checksum(records: list[Any]) -> int:
    same = [{**r, "__url__": None} if isinstance(r, dict) else r for r in records]
    return zlib.crc32(repr(same).encode())


def pipeline(urls: list[str]) -> loader.Stream:
    stream = loader.read(urls, read_timeout=0.5, retries=20).shuffle(buffer_size=2000).repeat()
    return stream.batch(BATCH_SIZE, collate=checksum).prefetch(4)


def read_for_ever() -> None:
    urls, state = json.load(sys.stdin)
    stream = pipeline(urls)
    if state:
        stream.load_state_dict(state)
    for batch in stream:
        print(json.dumps([batch, stream.state_dict()]), flush=True)


class Reference:
    def __init__(self, paths: list[str]) -> None:
        self._batches, self._turn = iter(pipeline(paths)), threading.Lock()
        self._seen: list[int] = []

    def check(self, step: int, batch: int) -> None:
        with self._turn:
            while len(self._seen) <= step:
                self._seen.append(next(self._batches))
        if batch != self._seen[step]:
            raise AssertionError(f"batch {step} differs from the undisturbed run")


def reader(urls: list[str], state: Any, until: float) -> Iterator[tuple[int, Any, int]]:
    """Each batch, its state and the process's number. It ends with SIGKILL."""
    command = [sys.executable, __file__, "--reader"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        try:
            process.stdin.write(json.dumps([urls, state]).encode())
            process.stdin.close()
            for line in process.stdout:
                batch, state = json.loads(line)
                yield batch, state, process.pid
                if time.monotonic() > until:
                    return
            raise AssertionError("a reader has failed")
        finally:
            process.kill()


def killed_often(urls: list[str], reference: Reference, until: float) -> Counter[str]:
    recent: deque[tuple[int, Any]] = deque([(0, None)], maxlen=20)
    counts: Counter[str] = Counter()
    while (now := time.monotonic()) < until:
        step, saved = random.choice(recent)
        for batch, state, _ in reader(urls, saved, min(until, now + random.uniform(1, 8))):
            reference.check(step, batch)
            recent.append((step := step + 1, state))
            counts["batches"] += 1
        counts["kills"] += 1
    return counts


def resources(pid: int) -> tuple[float, int, int]:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    threads, files = (len(os.listdir(f"/proc/{pid}/{name}")) for name in ("task", "fd"))
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6, threads, files


def main(seconds: float) -> None:
    sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
    faultserver, rng = importlib.import_module("faultserver"), random.Random(0)
    with tempfile.TemporaryDirectory() as folder, faultserver.serve(folder) as base:
        paths = []
        for kind in KINDS:
            count = SHARDS_EACH * RECORDS_EACH
            rows = ({"txt": rng.randbytes(rng.randrange(1000)).hex()} for _ in range(count))
            paths += loader.write(rows, f"{folder}/%d.{kind}", max_count=RECORDS_EACH)
        urls = [path.replace(folder, f"{base}/random") for path in paths]
        reference, until, samples = Reference(paths), time.monotonic() + seconds, []
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(killed_often, urls, reference, until)
            for step, (batch, _, pid) in enumerate(reader(urls, None, until)):
                reference.check(step, batch)
                samples.append(resources(pid))
        with urllib.request.urlopen(f"{base}/_stats") as response:
            served = json.load(response)
    counts, quarter = other.result(), len(samples) // 4
    print(f"{served['faults']:,} faults in {served['requests']:,} requests")
    print(f"Never killed: {len(samples) * BATCH_SIZE:,} records, all right")
    print(f"Killed {counts['kills']} times: {counts['batches'] * BATCH_SIZE:,} records, all right")
    is_level = True
    for index, name in enumerate(("Resident MB", "Threads", "Open files")):
        early, late = (
            statistics.mean(sample[index] for sample in part)
            for part in (samples[quarter : 2 * quarter], samples[-quarter:])
        )
        print(f"{name}, mean of the second and of the last quarter: {early:.1f} and {late:.1f}")
        is_level &= late <= MOST_GROWTH * early
    sys.exit(0 if is_level else "That is not level.")


if __name__ == "__main__":
    read_for_ever() if "--reader" in sys.argv else main(float((*sys.argv, "600")[1]))
