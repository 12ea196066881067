"""Promise 7. Warnings are errors here, so an unclosed session or file fails its test."""

import asyncio
import gc
import os
import random
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref
from contextlib import suppress

import pytest

import loader
from support import KINDS, consume, id_of, write, write_shards

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts files in /proc")


def resources():
    return set(threading.enumerate()), len(os.listdir("/proc/self/fd"))


async def passed_on(record):
    await asyncio.sleep(0)
    return record


@pytest.fixture
def busy(site):
    """A stream with connections, files, threads and tasks all in use."""
    kinds = ["tar", "jsonl.gz", "parquet"]
    paths = [write(site.folder / f"a.{kind}", range(1500), pad=1000, group=100) for kind in kinds]
    urls = [*paths, *(site.url(path.name) for path in paths)]
    stream = loader.read(urls * 2, cycle_length=6, max_buffer_bytes=1).shuffle(buffer_size=50)
    stream = stream.map(id_of, num_parallel_calls=2).prefetch(9)
    stream = stream.map(passed_on, num_parallel_calls=3).flat_map(lambda n: [n]).prefetch(2)
    consume(stream, 1)  # libraries open files of their own, once
    gc.collect()
    gc.disable()  # leaving must not wait for a collection
    yield stream
    gc.enable()
    gc.collect()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("way", ["break", "raise", "close", "failure"])
def test_leaving_a_for_loop(busy, way, seed):
    stop, before = random.Random(seed).choice([0, 1, 70, 900]), resources()
    if way == "close":
        iterator = iter(busy)
        consume(iterator, stop)
        iterator.close()
        assert list(iterator) == []
    elif way == "failure":
        with pytest.raises(ZeroDivisionError):
            list(busy.map(lambda n: 1 / (n - stop // 9)))
    else:
        with suppress(KeyError):
            for count, _ in enumerate(busy):
                if count == stop and way == "raise":
                    raise KeyError
                if count == stop:
                    break
    assert resources() == before
    assert busy.state_dict()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("way", ["break", "aclose", "cancel"])
async def test_leaving_an_async_for_loop(busy, way, seed):
    rng, before = random.Random(seed), resources()
    stop = rng.choice([0, 1, 70, 900])

    async def run(stop):
        count = 0
        async for _ in busy:
            if count == stop:
                break
            count += 1

    if way == "aclose":
        iterator = aiter(busy)
        for _ in range(stop):
            await anext(iterator)
        await iterator.aclose()
        assert asyncio.all_tasks() == {asyncio.current_task()}
    elif way == "break":
        await run(stop)
    else:
        task = asyncio.create_task(run(None))
        await asyncio.sleep(rng.choice([0, 0.001, 0.005, 0.02, 0.05]))
        task.cancel()
        [kept] = await asyncio.gather(task, return_exceptions=True)
        assert isinstance(kept, asyncio.CancelledError)
    async with asyncio.timeout(20):
        while len(asyncio.all_tasks()) > 1:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
    await asyncio.sleep(0)
    assert resources() == before


async def test_a_timeout_around_anext_loses_nothing():
    async def slow(number):
        await asyncio.sleep(0.02)
        return number

    iterator, got, timeouts = aiter(loader.from_items(range(5)).map(slow)), [], 0
    while len(got) < 5:
        try:
            async with asyncio.timeout(0.003):
                got.append(await anext(iterator))
        except TimeoutError:
            timeouts += 1
    await iterator.aclose()
    assert got == list(range(5)) and timeouts


async def test_tasks_may_share_an_iterator():
    iterator = aiter(loader.from_items(range(500)).map(passed_on))

    async def share():
        return [await passed_on(number) async for number in iterator]

    first, second = await asyncio.gather(share(), share())
    assert first and second and sorted(first + second) == list(range(500))


async def test_plain_for_works_inside_a_running_loop(tmp_path):
    stream = loader.read(write_shards(tmp_path, "jsonl", [3, 3]))
    assert list(stream) == [record async for record in stream] and stream.num_shards == 2


def test_a_position_holds_no_record():
    alive = weakref.WeakSet()

    class Record:
        def __init__(self, _):
            alive.add(self)

    stream = loader.from_items(range(999)).map(Record).shuffle(buffer_size=50)
    stream = stream.filter(bool).flat_map(lambda record: [record]).batch(3)
    consume(stream, 20)
    gc.collect()
    assert stream.state_dict()["position"] and not alive


PRELUDE = """
import asyncio, os, sys, loader
stream = loader.read([sys.argv[1]] * 4, max_buffer_bytes=1).shuffle(buffer_size=9)
stream = stream.map(lambda r: r["id"], num_parallel_calls=2).prefetch(3)
"""


def start(site, body, mode="ok"):
    write(site.folder / "a.jsonl", range(2000), pad=2000)
    command = [sys.executable, "-X", "dev", "-W", "ignore:This process:DeprecationWarning"]
    command += ["-c", PRELUDE + body, site.url("a.jsonl", mode)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def complaints(stderr):
    return [line for line in stderr.splitlines() if not line.startswith("Executing <")]


@pytest.mark.parametrize(
    "body",
    [
        "it = iter(stream); next(it)",
        "for _ in stream: sys.exit()",
        "async def main():\n async for _ in stream: break\nasyncio.run(main())",
        "async def main():\n async for _ in stream: break\n await asyncio.sleep(0)\n"
        "asyncio.run(main())",
        "async def main():\n global it; it = aiter(stream); await anext(it)\nasyncio.run(main())",
    ],
    ids=range(5),
)
def test_exiting_in_the_middle_is_silent(site, body):
    with start(site, body) as process:
        assert complaints(process.communicate()[1]) == [] and process.returncode == 0


@pytest.mark.parametrize(
    "loop",
    ["for _ in stream: pass", "asyncio.run(main())"],
)
def test_ctrl_c_while_waiting_for_a_stalled_server(site, loop):
    body = f"""
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
async def main():
    async for _ in stream: pass
try:
    {loop}
except KeyboardInterrupt:
    print(threading.active_count(), stream.state_dict()["epoch"])
"""
    with start(site, body, "stall") as process:
        while not site.stats()["faults"]:
            time.sleep(0.05)
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert (output, complaints(errors)) == ("1 0\n", [])


def test_fork_in_the_middle_of_an_epoch(site):
    body = """
def sockets_to_the_server():
    with open("/proc/net/tcp") as table:
        connections = {f"socket:[{line.split()[9]}]" for line in list(table)[1:]}
    links = [os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd")]
    return sum(os.path.basename(link) in connections for link in links)

expected = list(stream)
it = iter(stream)
first = [next(it) for _ in range(100)]
assert sockets_to_the_server()
if os.fork() == 0:
    assert not sockets_to_the_server()
    stream.load_state_dict(stream.state_dict())
    assert list(stream) == expected[100:]
    try:
        list(it)
    except loader.LoaderError as error:
        print(error)
    sys.exit()
assert os.wait()[1] == 0
print(first + list(it) == expected)
"""
    with start(site, body) as process:
        output, errors = process.communicate()
    assert complaints(errors) == []
    assert "does not survive fork" in output and output.endswith("True\n")


@pytest.mark.parametrize("kind", [*KINDS, "jsonl.gz"])
def test_no_fetched_bytes_wait_for_the_collector(site, kind):
    paths = write_shards(site.folder, kind, [300] * 6, pad=4000)
    stream = loader.read([site.url(path.name) for path in paths]).shuffle(buffer_size=10)
    consume(stream)  # It imports what it needs.
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        consume(stream)
        before, _ = tracemalloc.get_traced_memory()
        gc.collect()
        after, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert before - after < 300_000
