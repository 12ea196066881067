"""Workers serve one epoch after another, and each epoch sees what a fresh worker would."""

import asyncio
import atexit
import copy
import gc
import importlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import cloudpickle
import pytest

import loader
from loader.workers import process
from support import consume, until_error

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="looks into /proc")


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(process, "_SECONDS_TO_FINISH", 30)


def tagged(function=int, count=4, workers=1):
    stream = loader.from_items(range(count))
    return stream.map(lambda n: (function(n), os.getpid())).parallel(workers)


def epoch(stream, *arguments, **options):
    values, pids = zip(*consume(stream, *arguments, **options), strict=True)
    return list(values), set(pids)


def exist(pids):
    return [pid for pid in pids if os.path.exists(f"/proc/{pid}")]


@pytest.fixture
def module(tmp_path, monkeypatch):
    """A function that writes a module of the program, and imports it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def module(text, folder=tmp_path):
        (folder / "own_module.py").write_text(text)
        sys.modules.pop("own_module", None)
        importlib.invalidate_caches()
        with warnings.catch_warnings(action="ignore"):
            return importlib.import_module("own_module")

    yield module
    sys.modules.pop("own_module", None)


def test_workers_outlive_epochs_and_end_with_their_stream():
    def build():
        stream = loader.from_items(range(40)).shuffle(buffer_size=9)
        return stream.map(lambda n: (n, os.getpid())).parallel(2)

    gc.collect()
    before = set(threading.enumerate()), os.listdir("/proc/self/fd")
    stream, fresh = build(), build()
    first, pids = epoch(stream)
    for each in (stream, fresh):
        each.set_epoch(1)
    second = epoch(fresh)[0]
    assert second != first and len(pids) == 2
    assert epoch(stream) == epoch(stream, use_async=True) == epoch(stream) == (second, pids)
    assert epoch(stream.take(40)) == (second, pids)
    del stream, fresh, each
    assert not exist(pids)
    assert (set(threading.enumerate()), os.listdir("/proc/self/fd")) == before


def test_a_dataloader_keeps_its_workers():
    pytest.importorskip("torch")
    batches = loader.from_items(range(8)).map(lambda _: os.getpid()).batch(2).parallel(2)
    batches = batches.to_dataloader()
    first, second = ({int(batch[0]) for batch in batches} for _ in range(2))
    assert first == second and len(exist(first)) == 2
    del batches
    gc.collect()
    assert not exist(first)


@pytest.mark.parametrize("use_async", [False, True])
def test_an_epoch_that_was_left_leaves_nothing_behind(use_async):
    stream = tagged(lambda n: (n, bytes(300_000)), 60)
    _, pids = epoch(stream, 2, use_async=use_async)
    values, later = epoch(stream)
    assert [n for n, _ in values] == list(range(60)) and (use_async or later == pids)


def test_a_failure_ends_the_workers(tmp_path):
    stream = tagged(lambda n: n if n < 3 else len((tmp_path / "a").read_text()), workers=2)
    records, _ = until_error(stream, FileNotFoundError)
    assert not exist(pid for _, pid in records)
    (tmp_path / "a").write_text("abc")
    assert epoch(stream)[0] == [0, 1, 2, 3]


def test_a_worker_that_died_while_idle_is_replaced_in_silence(tmp_path, caplog):
    (tmp_path / "a.txt").write_text("a\nb\n")
    stream = loader.read(tmp_path / "a.txt", deterministic=False)
    stream = stream.map(lambda r: (r, os.getpid())).parallel(1)
    values, [pid] = epoch(stream)
    os.kill(pid, signal.SIGKILL)
    assert epoch(stream)[0] == values and not exist([pid]) and not caplog.text


def test_two_iterators_have_workers_of_their_own():
    stream = tagged(count=50)
    epoch(stream)
    left, right = zip(*zip(stream, stream, strict=True), strict=True)
    assert [n for n, _ in left] == [n for n, _ in right] == list(range(50))
    pids = {pid for _, pid in left + right}
    assert len(pids) == 2 and epoch(stream)[1] == set(exist(pids))


def test_a_deep_copy_has_workers_of_its_own():
    stream = tagged()
    values, pids = epoch(stream)
    for twin in (copy.deepcopy(stream), pickle.loads(cloudpickle.dumps(stream))):
        again, others = epoch(twin)
        assert again == values and others != pids
    assert epoch(copy.copy(stream)) == epoch(stream) == (values, pids)


def test_a_changed_inheritance_brings_fresh_workers(tmp_path, monkeypatch):
    stream = tagged(lambda _: (os.environ.get("COLOUR"), os.getcwd(), sys.path[0]), 1)
    _, pids = epoch(stream)
    changes = (lambda path: monkeypatch.setenv("COLOUR", path)), monkeypatch.chdir
    for at, change in enumerate((*changes, monkeypatch.syspath_prepend)):
        change(str(tmp_path))
        [seen], later = epoch(stream)
        assert seen[at] == str(tmp_path) and not exist(pids)
        pids = later


COUNTING = """
import itertools, typing, warnings
warnings.warn("on import")
counter = itertools.count({})
class Number:
    def next(self): return next(counter)
def count(_: typing.Optional[Number]):
    warnings.warn("on a call")
    return Number().next()
"""


def test_the_programs_modules_start_over_and_warn_again(module):
    module(COUNTING.format(0))
    stream, runs = tagged(lambda n: importlib.import_module("own_module").count(n), 2), []
    for start in (0, 0, 7):
        if start:
            module(COUNTING.format(start))
        with pytest.warns(UserWarning) as caught:
            values, pids = epoch(stream)
        runs.append(pids)
        assert values == [start, start + 1]
        assert [str(warning.message) for warning in caught] == ["on import", "on a call"]
    assert runs[0] == runs[1] == runs[2]


@pytest.mark.parametrize(
    "line",
    [
        "import sys; sys.kept = lambda: 0",
        "import os; os.chdir('..')",
        "import logging; logging.getLogger(__name__).addHandler(logging.StreamHandler())",
        "import logging; logging.getLogger().addHandler(logging.StreamHandler())",
        "import threading, time; threading.Thread(target=time.sleep, args=[99], daemon=1).start()",
        "import sys; assert not hasattr(sys, 'once'); sys.once = True",
    ],
)
def test_a_module_that_cannot_start_over_brings_fresh_workers(module, tmp_path, line):
    (tmp_path / "own_module.py").write_text(f"{line}\nvalue = 5")
    stream = tagged(lambda _: importlib.import_module("own_module").value, 1)
    (first, pids), (second, _) = epoch(stream), epoch(stream)
    assert first == second == [5] and not exist(pids)


def test_a_librarys_log_handler_does_not_cost_the_workers(module, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)
    module("import logging; logging.getLogger('any').addHandler(logging.NullHandler())", folder)
    stream = tagged(lambda _: importlib.import_module("own_module").__name__, 1)
    assert epoch(stream) == epoch(stream)


def test_an_exit_handler_runs_as_its_epoch_ends_and_its_class_starts_over(tmp_path):
    class Counter:
        calls = 0

        def __call__(self, _):
            atexit.register(self.close)
            Counter.calls += 1
            return Counter.calls

        def close(self):
            (tmp_path / "closed").touch()

    stream = tagged(Counter(), 1)
    values, pids = epoch(stream)
    assert (tmp_path / "closed").exists() and not exist(pids)
    assert epoch(stream)[0] == values == [1]


def test_a_stream_that_is_dropped_on_a_loop_ends_its_workers_elsewhere(monkeypatch):
    async def main():
        return {pid async for _, pid in tagged(workers=2)}

    def noted(worker):
        threads.append(threading.current_thread())
        kill(worker)

    threads, kill = [], process.Worker._kill
    monkeypatch.setattr(process.Worker, "_kill", noted)
    pids = asyncio.run(main())
    for thread in threading.enumerate():
        if thread.name == "loader worker" and not thread.daemon:
            thread.join()
    assert len(threads) == 2 and threading.current_thread() not in threads and not exist(pids)


def test_a_changed_library_brings_fresh_workers(module, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)
    stream = tagged(lambda _: importlib.import_module("own_module").value, 1)
    for value in (1, 2):
        module(f"value = {value}", folder)
        assert epoch(stream)[0] == [value]


def test_an_idle_worker_lets_go_of_its_records():
    def resident():
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    stream = loader.from_items(range(3000)).map(lambda _: b"x" * 100_000)
    stream = stream.shuffle(buffer_size=3000).map(lambda _: (0, os.getpid())).parallel(1)
    _, [pid] = epoch(stream)
    for _ in range(1000):
        time.sleep(0.01 * (resident() > 200 << 20))
    assert resident() <= 200 << 20


SCRIPT = """
import gc, os, sys, loader
def scaled(n): return n * SCALE, os.getpid()
stream = loader.from_items([1]).map(scaled).parallel(1)
SCALE = 1
[(one, pid)] = stream
SCALE = 2
if sys.argv[1] == "fork":
    for uses_it in (True, False):
        if not os.fork():
            sys.exit(uses_it and list(stream)[0][1] == pid)
        assert os.wait()[1] == 0
assert (one, *stream) == (1, (2, pid))
print(pid, flush=True)
if sys.argv[1] == "kill":
    os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("way", ["exit", "fork", "kill"])
def test_a_script_changes_a_global_and_leaves_no_idle_worker(way):
    command = [sys.executable, "-Werror", "-Wignore:This process", "-c", SCRIPT, way]
    # The worker has these pipes too, so they close only when it has ended.
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.stderr == "" and done.stdout.strip().isdigit()
