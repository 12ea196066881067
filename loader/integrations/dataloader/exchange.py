"""Giving every rank the states of all, through the job's key-value store.

A collective would hang a rank that saves alone, after an error or a signal. Here it can give up.
Each rank posts its state, and the last to come joins them and posts the result.
"""

import json
import signal
import sys
import time
import traceback
import zlib
from collections import Counter
from contextlib import suppress
from typing import Any

from loader.integrations.peers import Peers

HURRIED_SECONDS = 5.0
_LONGEST_PAUSE = 0.05

_loaders: Counter[tuple[str, str]] = Counter()


def is_emergency() -> bool:
    """Tell whether an error or a signal is being handled, so that other ranks may never come."""
    handlers = {getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()}
    frames = traceback.walk_stack(sys._getframe())
    return sys.exception() is not None or any(frame.f_code in handlers for frame, _ in frames)


class Exchange:
    def __init__(self, peers: Peers, pipeline: str) -> None:
        """Tell loaders of like pipelines apart by the order in which they first run."""
        _loaders[peers.name, pipeline] += 1
        self._store = peers.store(f"state/{pipeline}/{_loaders[peers.name, pipeline]}")
        self._peers = peers
        self._posted: set[str] = set()
        self._rounds = 0
        self._latest: tuple[str, list[Any]] | None = None

    def gather(self, moment: str | None, own: Any, seconds: float) -> list[Any] | None:
        """Return the ranks' values, or None if some have not come in time.

        Ranks in step name the `moment`, so one that is late still gets what the others have left.
        Otherwise calls are matched in their order, and a rank that gives up takes its value back.
        """
        key = moment or f"round {self._rounds}"
        if self._latest and self._latest[0] == key:
            return self._latest[1]
        with suppress(RuntimeError):  # the store has gone with the rank that served it
            if key not in self._posted:
                self._post(key, own)
            if self._arrives(key, seconds):
                values: list[Any] = json.loads(zlib.decompress(self._store.get(f"{key}/all")))
                self._posted.discard(key)
                self._latest, self._rounds = (key, values), self._rounds + 1
                return values
            if not moment:
                self._store.add(f"{key}/count", -1)
                self._posted.discard(key)
        return None

    def _post(self, key: str, own: Any) -> None:
        store, size = self._store, self._peers.size
        store.set(f"{key}/{self._peers.rank}", json.dumps(own))
        self._posted.add(key)
        if store.add(f"{key}/count", 1) < size:
            return
        keys = [f"{key}/{rank}" for rank in range(size)]
        store.set(f"{key}/all", zlib.compress(b"[%s]" % b",".join(map(store.get, keys))))
        # All have come here, so none is still reading the result before this one.
        for used in (*keys, f"{key}/count", *([f"{self._latest[0]}/all"] if self._latest else [])):
            store.delete_key(used)

    def _arrives(self, key: str, seconds: float) -> bool:
        # The store's own `wait` would fill the log with errors when it times out.
        deadline, pause = time.monotonic() + seconds, 0.001
        while not self._store.check([f"{key}/all"]):
            if time.monotonic() > deadline:
                return False
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
        return True
