"""`parallel`, with real processes."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import loader
from loader.stages.parallel import MOST_RESTARTS
from support import (
    all_ids,
    consume,
    flat,
    id_of,
    ids,
    plain,
    resumed,
    saved,
    until_error,
    write,
    write_shards,
)

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="looks into /proc")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_lambdas_run_in_other_processes_in_a_fixed_order(site):
    write_shards(site.folder, "tar", [40, 7, 25, 31, 2])
    stream = loader.read(site.url("{000..004}.tar")).shuffle(buffer_size=9)
    stream = stream.map(lambda r: time.sleep(os.urandom(1)[0] / 1e5) or (id_of(r), os.getpid()))
    runs = [consume(stream.parallel(2), use_async=use_async) for use_async in (False, True)]
    numbers, pids = zip(*runs[0], strict=True)
    assert sorted(numbers) == all_ids([40, 7, 25, 31, 2])
    assert list(numbers) == [number for number, _ in runs[1]]
    assert len(set(pids) - {os.getpid()}) == 2 and not any(map(is_running, pids))


def test_one_row_in_three_on_two_workers_resumes_exactly(tmp_path):
    write_shards(tmp_path, "jsonl", [130, 70, 100])
    stream = loader.read(tmp_path).shuffle(buffer_size=20).filter(lambda r: r["id"] % 3 == 0)
    stream = stream.parallel(2)
    expected = ids(stream)
    consume(stream, 50)
    assert ids(resumed(stream, saved(stream))) == expected[50:]


@pytest.mark.parametrize(
    "build",
    [
        lambda s: s.batch(4).parallel(3),
        lambda s: s.parallel(3).batch(4),
        lambda s: s.parallel(2).shuffle(buffer_size=7).take(30).repeat(2),
    ],
)
def test_the_state_is_exact_at_every_record(tmp_path, build, light_workers, recut):
    write_shards(tmp_path, "parquet", [20, 3, 11, 8])
    stream = build(loader.read(tmp_path).shuffle(buffer_size=5))
    expected = [(plain(record), saved(stream)) for record in stream]
    for stop, (_, state) in enumerate(expected, 1):
        recut(stop)
        assert [(plain(r), saved(stream)) for r in resumed(stream, state)] == expected[stop:]


def test_large_arrays_are_mapped_and_hold_no_files(monkeypatch, tmp_path):
    stream = loader.from_items(range(200)).map(lambda n: np.full((256, 257), n, np.float32))
    stream = stream.map(lambda a: {"c": a, "f": np.asfortranarray(a), "small": a[0]}).parallel(1)
    list(loader.from_items([0]))  # The first loop of a process leaves libuv's own pipe open.
    files, mappings = len(os.listdir("/proc/self/fd")), Path("/proc/self/maps")
    # Conda's Python has no memfd_create, and then the file is a temporary one.
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    name = "memfd:loader" if hasattr(os, "memfd_create") else str(tmp_path)
    tracemalloc.start()
    records = list(stream)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del stream
    assert peak < 0.05 * sum(record["c"].nbytes for record in records)
    assert len(os.listdir("/proc/self/fd")) == files and name in mappings.read_text()
    for number, record in enumerate(records):
        for array in record.values():
            array += 1
            assert (array == number + 1).all() and array.flags.aligned
    del records, record, array
    gc.collect()
    assert name not in mappings.read_text()


def test_a_slow_consumer_holds_the_workers_back(tmp_path):
    def logged(number):
        with open(tmp_path / "log", "a") as log:
            log.write("x")
        return np.zeros(1 << 18)

    iterator = iter(loader.from_items(range(9999)).map(logged).batch(20).parallel(1))
    next(iterator)
    time.sleep(1)
    assert len((tmp_path / "log").read_text()) < 15 * 20
    iterator.close()


class Fussy(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")
        self.lock = threading.Lock()


@pytest.mark.parametrize("kind", [ZeroDivisionError, Fussy])
def test_an_exception_arrives_in_its_turn_with_its_traceback(kind):
    def invert(number):
        if number == 7 and kind is Fussy:
            raise Fussy(code=number)
        return 1 / (number - 7)

    records, error = until_error(loader.from_items(range(20)).map(invert).parallel(2), kind)
    text = "".join(traceback.format_exception(error))
    assert len(records) == 7 and "in invert" in text and "on the record from item 7" in text


def test_our_errors_and_warnings_arrive_too(tmp_path):
    path = write(tmp_path / "a.jsonl.gz", range(50))
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.warns(UserWarning, match="by stride") as caught:
        records, error = until_error(loader.read(path).parallel(2), loader.FormatError)
    assert ids(records) == list(range(50)) and error.shard == str(path) and len(caught) == 1


def test_what_does_not_pickle_is_explained():
    numbers, lock = loader.from_items(range(3)), threading.Lock()
    _, error = until_error(numbers.map(lambda _: lock).parallel(1), TypeError)
    assert "all of it must pickle" in error.__notes__[-1]  # Python 3.14 adds some of its own
    _, error = until_error(numbers.map(lambda _: threading.Lock()).parallel(1), TypeError)
    assert "pickling a record at or after item 0" in "".join(error.__notes__)


def test_a_killed_worker_restarts_with_nothing_lost_or_repeated(tmp_path, caplog):
    write_shards(tmp_path, "tar", [300] * 4)
    stream = loader.read(tmp_path).shuffle(buffer_size=50).map(lambda r: time.sleep(1e-3) or r)
    stream = stream.batch(10, collate=lambda records: (ids(records), os.getpid())).parallel(2)
    expected, got, pids = [numbers for numbers, _ in stream], [], set()
    for numbers, pid in stream:
        got.append(numbers)
        pids.add(pid)
        if len(got) in (1, 50):
            os.kill(pid, signal.SIGKILL)
    assert got == expected and len(pids) == 4 and sorted(flat(got)) == all_ids([300] * 4)
    assert caplog.text.count("signal 9") == 2


def test_restarts_are_bounded(tmp_path):
    def crash(number):
        if number == 5:
            (tmp_path / str(os.getpid())).touch()
            os._exit(3)
        return number

    stream = loader.from_items(range(9)).map(crash).parallel(1)
    records, error = until_error(stream, loader.LoaderError)
    assert records == list(range(len(records))) and f"after item {records[-1]}" in str(error)
    assert "status 3" in str(error) and len(os.listdir(tmp_path)) == 1 + MOST_RESTARTS


def test_an_unordered_stream_cannot_restart(tmp_path):
    stream = loader.read(write(tmp_path / "a.txt", range(9)), deterministic=False)
    _, error = until_error(stream.map(lambda _: os._exit(1)).parallel(1), loader.LoaderError)
    assert "cannot restart" in str(error)


@pytest.mark.parametrize("way", ["break", "cancel", "stuck"])
def test_leaving_and_dropping_the_stream_leaves_no_process(way):
    def pid(number):
        time.sleep(999 if way == "stuck" and number > 1 else 0.003)
        return os.getpid()

    async def cancelled():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                async for found in stream:
                    pids.append(found)
                    if len(pids) == 2:
                        timeout.reschedule(0)

    stream, pids = loader.from_items(range(9999)).map(pid).parallel(2), []
    before = set(threading.enumerate()), os.listdir("/proc/self/fd")
    asyncio.run(cancelled()) if way == "cancel" else pids.extend(consume(stream, 2))
    stream = None
    gc.collect()
    assert len(set(pids)) == 2 and not any(os.path.exists(f"/proc/{pid}") for pid in pids)
    assert (set(threading.enumerate()), os.listdir("/proc/self/fd")) == before


UNGUARDED_SCRIPT = """
import os, signal, sys, time, loader
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
class Found(int): ...
def pid(n):
    return sum(range(10**12)) if n > 1 else time.sleep(0.003) or Found(os.getpid())
records = iter(loader.from_items(range(9)).map(pid).parallel(2))
try:
    found = [next(records), next(records)]
    print(*found, type(found[0]) is Found, flush=True)
    sys.argv[1] == "exit" or next(records)
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize("way", ["SIGKILL", "SIGINT", "exit"])
def test_no_worker_outlives_its_parent(way, tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, "-W", "error", tmp_path / "script.py", way]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, process_group=0) as parent:
        try:
            *pids, is_the_same_class = parent.stdout.readline().split()
            if way != "exit":
                os.killpg(parent.pid, getattr(signal, way))
            assert parent.communicate(timeout=20) == ("", "") and is_the_same_class == "True"
        finally:
            parent.kill()  # Or its busy workers would starve the tests that follow.
    for _ in range(500):
        time.sleep(0.01 * any(map(is_running, pids)))
    assert len(pids) == 2 and not any(map(is_running, pids))


def test_bad_arguments_and_missing_extras(monkeypatch):
    stream = loader.from_items([1])
    for build in (
        lambda: stream.parallel(0),
        lambda: stream.parallel(1, engine="thread"),
        lambda: stream.parallel(2).batch(2).parallel(2),
    ):
        with pytest.raises(ValueError):
            build()
    for extra, use in [
        ("ray", lambda: stream.parallel(1, engine="ray")),
        ("torch", stream.to_torch),
    ]:
        monkeypatch.setitem(sys.modules, extra, None)
        monkeypatch.delitem(sys.modules, f"loader.integrations.{extra}", raising=False)
        with pytest.raises(ImportError, match=f"pip install {extra}"):
            use()
