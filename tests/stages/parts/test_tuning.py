"""AUTOTUNE's rules, on a simulated clock, and what it may never do."""

import asyncio
import random
import subprocess
import sys
import threading
import time

import pytest

import loader
from loader.stages.parts.tuning import Moment, Slots, Tuner, Work
from support import consume, ids, write


class Simulation:
    """Calls of 20 ms each, of which `cpu` seconds compute, to a service with a capacity."""

    def __init__(self):
        self.now = Moment(0, 0)
        self.tuner = Tuner(2, 2, self.now)

    def run(self, seconds, *, cpu=0, capacity=10**6, is_waited_for=True, most=256, cores=2, wait=0):
        widths, end = [], self.now.wall + seconds
        while self.now.wall < end:
            widths.append(width := self.tuner.width)
            latency = wait + max(0.02, 0.02 * width / capacity, cpu * width / cores)
            self.now = Moment(self.now.wall + latency, self.now.cpu + cpu * width)
            work = Work(width, width * latency, latency * is_waited_for, were_queued=True)
            self.tuner.note(work, width, self.now, most)
        return widths


def test_calls_that_only_wait_grow_to_the_limit_in_a_few_rounds():
    assert Simulation().run(0.11) == [2, 8, 32, 128, 256, 256]


def test_calls_that_compute_stay_at_the_count_of_cores():
    assert set(Simulation().run(5, cpu=0.02)) == {2}


@pytest.mark.parametrize("seed", range(5))
def test_calls_that_compute_do_not_grow_into_cores_that_others_take(seed):
    simulation, draw = Simulation(), random.Random(seed)
    rounds = (simulation.run(0.01, cpu=0.02, cores=draw.uniform(0.8, 2)) for _ in range(5000))
    assert max(map(max, rounds)) <= 6


def test_calls_that_begin_to_wait_grow_after_all():
    simulation = Simulation()
    assert set(simulation.run(5, cpu=0.02)) == {2}
    assert simulation.run(5, wait=0.2)[-1] == 256


def test_calls_that_wait_longer_than_they_once_did_still_fill_the_cores():
    simulation = Simulation()
    simulation.run(1, cpu=0.002, most=12)
    assert simulation.run(20, cpu=0.002, wait=0.02)[-1] >= 32


def test_calls_that_partly_compute_grow_until_the_cores_are_busy():
    assert 16 <= Simulation().run(5, cpu=0.002)[-1] <= 26


@pytest.mark.parametrize("capacity", [1, 3, 10, 40, 100])
def test_it_settles_at_what_a_service_can_take_and_follows_a_change(capacity):
    simulation = Simulation()
    widths = simulation.run(20, capacity=capacity)[-100:]
    assert sum(capacity <= width <= max(2, 1.3 * capacity) for width in widths) >= 95
    assert simulation.run(40)[-1] == 256


def test_it_does_not_grow_for_a_slow_consumer_and_shrinks_again():
    simulation = Simulation()
    assert set(simulation.run(1, is_waited_for=False)) == {2}
    simulation.run(1)
    assert simulation.run(60, is_waited_for=False)[-1] == 2


async def test_slots_shrink_as_they_are_released_and_grow_at_once():
    slots = Slots(2)
    for _ in range(2):
        await slots.acquire()
    slots.resize(1)
    slots.release()
    assert slots.locked()
    slots.resize(3)
    for _ in range(2):
        await slots.acquire()
    assert slots.locked()


class Service:
    def __init__(self, reply=lambda record: record):
        self.active = self.peak = self.calls = 0
        self._reply, self._lock = reply, threading.Lock()

    def _count(self, change):
        with self._lock:
            self.active += change
            self.calls += change > 0
            self.peak = max(self.peak, self.active)

    def blocking(self, record):
        self._count(1)
        time.sleep(0.02 + hash(str(record)) % 5 / 1000)
        self._count(-1)
        return self._reply(record)

    async def awaiting(self, record):
        self._count(1)
        await asyncio.sleep(0.02 + hash(str(record)) % 5 / 1000)
        self._count(-1)
        return self._reply(record)


@pytest.mark.parametrize("way", ["blocking", "awaiting"])
def test_a_map_that_waits_gets_more_calls_and_keeps_its_order(way):
    service = Service()
    stream = loader.from_items(range(1500))
    stream = stream.map(getattr(service, way), num_parallel_calls=loader.AUTOTUNE)
    assert list(stream) == list(range(1500))
    assert service.peak > 16


def test_a_tuned_map_holds_no_more_than_the_byte_budget(tmp_path):
    service = Service(lambda record: bytes(100_000))
    stream = loader.read(write(tmp_path / "a.jsonl", range(500)), max_buffer_bytes=8_000_000)
    stream = stream.map(service.blocking, num_parallel_calls=loader.AUTOTUNE)
    for handed, _ in enumerate(stream.take(200)):
        assert (service.calls - handed) * 100_000 <= 4_000_000
    assert service.peak > 2


@pytest.mark.parametrize("connections", [1, 3])
def test_connections_can_be_set(site, connections):
    write(site.folder / "a.jsonl", range(500), pad=10_000)
    stream = loader.read(site.url("a.jsonl", "wan"), connections=connections)
    assert ids(consume(stream)) == list(range(500))
    # The server may count a response as active for a moment after its last byte.
    assert min(2, connections) <= site.stats()["peak_concurrent"] <= connections + 1


def test_reading_a_remote_tar_imports_nothing_heavy(site):
    write(site.folder / "a.tar", range(3))
    code = "import sys, loader; print(len(list(loader.read(sys.argv[1]).shuffle())), *sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, site.url("a.tar")], text=True)
    count, *modules = output.split()
    heavy = {"pyarrow", "torch", "botocore", "PIL", "simplejpeg", "huggingface_hub", "rich"}
    assert count == "3" and not heavy & set(modules)
