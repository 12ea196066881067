"""The source behind `from_items`."""

import asyncio
import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from loader.chunk import Chunk, Chunks, ListBlock, Position, Trail
from loader.stages.base import Context, Source
from loader.stages.pacing import Pacer


class Items(Source):
    def __init__(self, items: Iterable[Any]) -> None:
        self._length = len(items) if isinstance(items, Sized) else None
        # A tee remembers what a one-shot iterator gave, so that the next epoch is not empty.
        self._items = itertools.tee(items, 1)[0] if isinstance(items, Iterator) else items

    def signature(self) -> list[Any]:
        return ["items", self._length]

    def shard_names(self) -> list[str]:
        return ["items"]

    def _after(self, count: int) -> Iterator[Any]:
        items = self._items
        if isinstance(items, Sequence | np.ndarray):
            return (items[index] for index in range(count, len(items)))
        fresh = copy.copy(items) if isinstance(items, Iterator) else items
        return itertools.islice(fresh, count, None)

    async def chunks(self, context: Context, start: Position) -> Chunks:
        count = start or 0
        # Copied, so that a `map` that edits its record does not edit the next epoch's.
        items = (dict(item) if type(item) is dict else item for item in self._after(count))
        pacer = Pacer()
        while True:
            rows: list[Any] = []
            try:
                more = pacer.fill(rows, items)
            except Exception:
                if rows:
                    yield _chunk(rows, count)
                raise
            if rows:
                yield _chunk(rows, count)
            if not more:
                return
            count += len(rows)
            await asyncio.sleep(0)


def _chunk(rows: list[Any], before: int) -> Chunk:
    return Chunk(ListBlock(rows), Trail(lambda i: before + i + 1, lambda i: f"item {before + i}"))
