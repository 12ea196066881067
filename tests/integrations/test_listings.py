"""A rank waits for another's listing while that one is alive, and no longer."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest
from torch.distributed import HashStore

from loader.integrations.dataloader import listings


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr(listings, "_BEAT", 0.01)
    monkeypatch.setattr(listings, "_LONGEST_SILENCE", 0.1)
    monkeypatch.setattr(listings, "_asked", Counter())
    return HashStore()


def ask(store, own, seconds=0):
    peers = SimpleNamespace(name="job", size=2, store=lambda _: store)
    return listings.once_for_all(peers, "key", lambda: asyncio.sleep(seconds, own))


def test_a_slow_listing_is_waited_for_but_not_one_that_is_used_up(store):
    async def both():
        return await asyncio.gather(ask(store, "first", 0.3), ask(store, "second"))

    assert asyncio.run(both()) == ["first", "first"]
    assert asyncio.run(ask(store, "third")) == "third"


def test_a_rank_that_has_gone_is_not_waited_for(store):
    store.add("claims", 1)
    assert asyncio.run(ask(store, "own")) == "own"
