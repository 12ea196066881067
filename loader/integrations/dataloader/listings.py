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
_PAUSE, _PATIENCE = 0.02, 900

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


async def _posted(store: Any, find: Callable[[], Awaitable[Any]]) -> Any:
    parts = 0
    try:
        packed = zlib.compress(pickle.dumps(found := await find()), 1)
        for parts, start in enumerate(range(0, len(packed), _PART_BYTES), 1):
            store.set(str(parts), packed[start : start + _PART_BYTES])
        return found
    finally:
        store.set("parts", str(parts))


async def _received(store: Any, readers: int) -> bytes:
    deadline = time.monotonic() + _PATIENCE
    while not store.check(["parts"]):
        if time.monotonic() > deadline:
            return b""
        await asyncio.sleep(_PAUSE)
    keys = [str(number + 1) for number in range(int(store.get("parts")))]
    packed = b"".join(map(store.get, keys))
    if store.add("readers", 1) == readers:
        for key in keys:
            store.delete_key(key)
    return packed
