"""When a window adds connections, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from loader.stores import window


@pytest.fixture
def connections_after(monkeypatch):
    def run(steps, consumed):
        """Each step is some seconds of work, and then some of waiting for the network."""
        clock = SimpleNamespace(now=0.0, cpu=0.0)
        clock.monotonic, clock.thread_time = lambda: clock.now, lambda: clock.cpu
        monkeypatch.setattr(window, "time", clock)
        tuned = window.Window()
        tuned.consumed(consumed)
        for work, wait in steps:
            clock.now, clock.cpu = clock.now + work, clock.cpu + work
            tuned.review()
            clock.now += wait
            tuned.fetching.add_away(wait)
            tuned.review()
        return tuned.connections

    return run


def test_the_first_wait_adds_connections_at_once(connections_after):
    assert connections_after([(0, 0.05)], consumed=0) == 8


def test_rare_stalls_of_a_fast_link_add_none(connections_after):
    assert connections_after([(2, 0.05)] * 5, consumed=1 << 30) == 1


@pytest.mark.parametrize("step", [(0, 0.05), (0.3, 0.05), (3, 0.5)])
def test_waits_that_recur_add_them(connections_after, step):
    assert connections_after([step] * 2, consumed=1 << 30) == 8
