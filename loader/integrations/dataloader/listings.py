"""Listing remote files once for the whole job, through its key-value store.

The first rank to need a listing makes it, so a rank that is alone waits for nobody.
"""

import asyncio
import pickle
import time
import zlib
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from loader.integrations.peers import Peers

_PART_BYTES = 4 << 20  # The store refuses values of over 8 MB.
# The rank that lists gives a sign of life at each beat, since a rate limit may hold it for long.
_PAUSE, _BEAT, _LONGEST_SILENCE = 0.02, 1, 60

# A program that calls `read` again wants a fresh listing, so each asking has keys of its own.
_asked: Counter[tuple[str, str]] = Counter()


async def once_for_all(peers: Peers, key: str, find: Callable[[], Awaitable[Any]]) -> Any:
    """If the rank that lists fails or is gone, each of the others lists for itself."""
    _asked[peers.name, key] += 1
    with suppress(RuntimeError):  # The store has gone with the rank that served it.
        store = peers.store(f"listing/{key}/{_asked[peers.name, key]}")
        if store.add("claims", 1) == 1:
            return await _posted(store, find)
        if packed := await _received(store, peers.size - 1):
            return pickle.loads(zlib.decompress(packed))
    return await find()


async def _beat(store: Any) -> None:
    with suppress(RuntimeError):
        while True:
            await asyncio.sleep(_BEAT)
            store.add("beats", 1)


async def _posted(store: Any, find: Callable[[], Awaitable[Any]]) -> Any:
    parts, beating = 0, asyncio.create_task(_beat(store))
    try:
        packed = zlib.compress(pickle.dumps(found := await find()), 1)
        for parts, start in enumerate(range(0, len(packed), _PART_BYTES), 1):
            store.set(str(parts), packed[start : start + _PART_BYTES])
        return found
    finally:
        beating.cancel()
        store.set("parts", str(parts))


async def _received(store: Any, readers: int) -> bytes:
    beats, deadline = 0, time.monotonic() + _LONGEST_SILENCE
    while not store.check(["parts"]):
        if time.monotonic() > deadline:
            if (latest := store.add("beats", 0)) == beats:
                return b""
            beats, deadline = latest, time.monotonic() + _LONGEST_SILENCE
        await asyncio.sleep(_PAUSE)
    keys = [str(number + 1) for number in range(int(store.get("parts")))]
    if not (keys and store.check(keys)):  # `get` would wait for what an earlier job has deleted.
        return b""
    packed = b"".join(map(store.get, keys))
    if store.add("readers", 1) == readers:
        for key in keys:
            store.delete_key(key)
    return packed
