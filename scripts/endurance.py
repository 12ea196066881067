"""Stream through random faults for ten minutes, or `python scripts/endurance.py SECONDS`.

Two readers run side by side. One is killed every few seconds and resumed from a recent state. The
other lives throughout, and its memory, threads and open files must stay level. Every batch of
both is compared with an undisturbed run over the same files on disk. Needs Linux.

The second reads over HTTP, S3 and the Hub. After each epoch, in turn, the server of the first two
goes away for five minutes on a fast clock, the AWS key expires, or the Hub token is renewed.
"""

import importlib
import itertools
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
from loader.stores import clock
from run import OFFLINE

KINDS = ("tar", "tar.gz", "jsonl", "jsonl.zst", "tfrecord", "parquet")
SHARDS_EACH, RECORDS_EACH, BATCH_SIZE = 4, 1500, 50
MOST_GROWTH = 1.1
CLOCK_SPEED, OUTAGE_SECONDS = 100, 300
BATCHES_IN_AN_EPOCH = len(KINDS) * SHARDS_EACH * RECORDS_EACH // BATCH_SIZE


def checksum(records: list[Any]) -> int:
    same = [{**r, "__url__": None} if isinstance(r, dict) else r for r in records]
    return zlib.crc32(repr(same).encode())


def pipeline(urls: list[str]) -> loader.Stream:
    stream = loader.read(urls, read_timeout=0.5).shuffle(buffer_size=2000).repeat()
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


class Troubles:
    """What befalls a long run, one thing after another."""

    def __init__(self, folder: str, server: str, hub: Any) -> None:
        self._server, self._hub, self._serial = server, hub, itertools.count()
        self._keys, self._token = Path(folder, "credentials"), Path(folder, "token")
        self._turns = itertools.cycle([self.outages, self.expired_keys, self.renewed_tokens])
        self.counts: Counter[str] = Counter()
        for name in [n for n in os.environ if n.startswith(("AWS_", "HF_", "HUGGING_FACE_"))]:
            del os.environ[name]
        os.environ.update(
            OFFLINE | {clock.SPEED: str(CLOCK_SPEED), "HF_ENDPOINT": hub.url},
            HF_HOME=folder,
            AWS_ENDPOINT_URL=server,
            AWS_CONFIG_FILE=os.devnull,
            AWS_SHARED_CREDENTIALS_FILE=str(self._keys),
        )
        self.expired_keys()
        self.renewed_tokens()

    def cause_one(self) -> None:
        (trouble := next(self._turns))()
        self.counts[trouble.__name__.replace("_", " ")] += 1

    def _tell(self, order: str) -> None:
        urllib.request.urlopen(f"{self._server}/{order}").close()

    def _save(self, path: Path, text: str) -> None:
        path.with_suffix(".new").write_text(text)
        path.with_suffix(".new").replace(path)

    def outages(self) -> None:
        self._tell(f"_outage?seconds={OUTAGE_SECONDS}&how={random.choice(['drop', 503, 522])}")

    def expired_keys(self) -> None:
        key = f"KEY{next(self._serial)}"
        self._tell(f"_renew?key={key}")
        self._save(self._keys, f"[default]\naws_access_key_id={key}\naws_secret_access_key=s\n")

    def renewed_tokens(self) -> None:
        self._save(self._token, token := f"token{next(self._serial)}")
        self._hub.token = token


def resources(pid: int) -> tuple[float, int, int]:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    threads, files = (len(os.listdir(f"/proc/{pid}/{name}")) for name in ("task", "fd"))
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6, threads, files


def main(seconds: float) -> None:
    sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
    faultserver, rng = importlib.import_module("faultserver"), random.Random(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        faultserver.serve(folder) as steady,
        faultserver.serve(folder, clock_speed=CLOCK_SPEED) as base,
        importlib.import_module("fake_hub").serve() as hub,
    ):
        paths = []
        for kind in KINDS:
            count = SHARDS_EACH * RECORDS_EACH
            rows = ({"txt": rng.randbytes(rng.randrange(1000)).hex()} for _ in range(count))
            paths += loader.write(rows, f"{folder}/%d.{kind}", max_count=RECORDS_EACH)
        hub.push("me/x", {Path(p).name: Path(p).read_bytes() for p in paths}, access="private")
        roots = itertools.cycle([f"{base}/random", "s3://random", "hf://datasets/me/x"])
        urls = [path.replace(folder, next(roots)) for path in paths]
        # A process that starts in an outage cannot tell it from a wrong URL.
        steady_urls = [path.replace(folder, f"{steady}/random") for path in paths]
        troubles = Troubles(folder, base, hub)
        reference, until, samples = Reference(paths), time.monotonic() + seconds, []
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(killed_often, steady_urls, reference, until)
            for step, (batch, _, pid) in enumerate(reader(urls, None, until)):
                reference.check(step, batch)
                samples.append(resources(pid))
                if step and step % BATCHES_IN_AN_EPOCH == 0:
                    troubles.cause_one()
        with urllib.request.urlopen(f"{base}/_stats") as response:
            served = json.load(response)
    counts, quarter = other.result(), len(samples) // 4
    print(f"{served['faults']:,} faults in {served['requests']:,} requests")
    print("Outlasted:", ", ".join(f"{count} {name}" for name, count in troubles.counts.items()))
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
