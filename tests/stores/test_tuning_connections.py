"""When a window adds connections, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from loader.stats.tally import Meter
from loader.stores import window


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(wall=0.0, cpu=0.0)
    fake = SimpleNamespace(monotonic=lambda: clock.wall, thread_time=lambda: clock.cpu)
    monkeypatch.setattr(window, "time", fake)
    return clock


@pytest.fixture
def connections_after(clock):
    def run(steps, consumed):
        """Each step is some seconds of work, and then some of waiting for the network."""
        tuned = window.Window()
        tuned.consumed(consumed)
        for work, wait in steps:
            clock.wall, clock.cpu = clock.wall + work, clock.cpu + work
            tuned.review()
            clock.wall += wait
            tuned.fetching.add_away(wait)
            tuned.review()
        return tuned.connections

    return run


def test_connections_follow_the_waits(clock):
    fetching = Meter("fetch", "network")
    tuned, fixed = (window.Window(connections=count, fetching=fetching) for count in (None, 3))

    def spend(seconds, *, waiting, busy):
        for _ in range(int(seconds * 10)):
            clock.wall, clock.cpu = clock.wall + 0.1, clock.cpu + 0.1 * busy
            fetching.add_away(0.1 * waiting)
            tuned.review()
            fixed.review()
        return tuned.connections, fixed.connections

    assert spend(1, waiting=0.9, busy=0.9) == (1, 3)  # receiving is no idleness
    assert spend(1, waiting=0, busy=0) == (1, 3)  # nor is a slow consumer
    assert spend(1, waiting=0.9, busy=0.1) == (32, 3)
    assert spend(6, waiting=0.1, busy=0.1) == (16, 3)
    assert spend(30, waiting=0.1, busy=0.1) == (1, 3)


def test_the_first_wait_adds_connections_at_once(connections_after):
    assert connections_after([(0, 0.05)], consumed=0) == 8


def test_rare_stalls_of_a_fast_link_add_none(connections_after):
    assert connections_after([(2, 0.05)] * 5, consumed=1 << 30) == 1


@pytest.mark.parametrize("step", [(0, 0.05), (0.3, 0.05), (3, 0.5)])
def test_waits_that_recur_add_them(connections_after, step):
    assert connections_after([step] * 2, consumed=1 << 30) == 8
