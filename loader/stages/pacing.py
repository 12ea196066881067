"""Cutting a user's work into slices that keep the event loop responsive."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

from loader.chunk import CHUNK_RECORDS

SLICE_SECONDS = 0.002


class Pacer:
    """Slices start at one record and double, so a short `take` causes little extra work."""

    def __init__(self) -> None:
        self._size = 1

    def next_slice(self) -> tuple[int, float]:
        """The most records for the next slice, and the `perf_counter` time to end it at."""
        size, self._size = self._size, min(2 * self._size, CHUNK_RECORDS)
        return size, perf_counter() + SLICE_SECONDS

    def fill(self, rows: list[Any], items: Iterator[Any]) -> bool:
        """Append one slice of `items` to `rows`. Return False once they have run out."""
        size, deadline = self.next_slice()
        for item in items:
            rows.append(item)
            if len(rows) >= size or perf_counter() > deadline:
                return True
        return False
