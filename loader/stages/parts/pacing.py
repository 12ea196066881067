"""Cutting a user's work into slices that keep the event loop responsive."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from time import perf_counter
from typing import Any

from loader.records import CHUNK_RECORDS

SLICE_SECONDS = 0.002


class Pacer:
    """Slices start at one record and double, so a short `take` causes little extra work."""

    def __init__(self) -> None:
        self._size = 1

    def next_slice(self) -> tuple[int, float]:
        """Return the most records for the next slice, and the `perf_counter` time to end it at."""
        size, self._size = self._size, min(2 * self._size, CHUNK_RECORDS)
        return size, perf_counter() + SLICE_SECONDS


async def paced(items: Iterator[Any]) -> AsyncGenerator[list[Any], None]:
    """Yield slices of `items`. An error comes after the items before it."""
    pacer = Pacer()
    while True:
        (size, deadline), rows = pacer.next_slice(), []
        try:
            for item in items:
                rows.append(item)
                if len(rows) >= size or perf_counter() > deadline:
                    break
        except Exception:
            if rows:
                yield rows
            raise
        if not rows:
            return
        yield rows
        await asyncio.sleep(0)
