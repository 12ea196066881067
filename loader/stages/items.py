"""The source behind `from_items`: one shard, which consumers share by stride."""

import asyncio
import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Self

import numpy as np

from loader.chunk import Chunk, Chunks, ListBlock, Position, Reach, Trail
from loader.dealing import Piece, Stock, stride_of
from loader.stages.base import Context
from loader.stages.interleave import Interleaving, interleave
from loader.stages.pacing import Pacer
from loader.stages.sharded import Sharded

_ONE_AFTER_ANOTHER = Interleaving(
    cycle_length=1,
    block_length=1,
    deterministic=True,
    parallel_calls=1,
    inputs_ahead=0,
    records_ahead=0,
)


class Items(Sharded):
    def __init__(self, items: Iterable[Any]) -> None:
        self._length = len(items) if isinstance(items, Sized) else None
        # A tee remembers what a one-shot iterator gave, so that the next epoch is not empty.
        self._items = itertools.tee(items, 1)[0] if isinstance(items, Iterator) else items
        self._pieces: Sequence[Piece] = [Piece(0)]

    def signature(self) -> list[Any]:
        return ["items", self._length]

    def shard_names(self) -> list[str]:
        return ["items"]

    @property
    def stock(self) -> Stock:
        return Stock(self._pieces, [self._length or 0], lambda shard: True)

    def only(self, pieces: Sequence[Piece]) -> Self:
        fewer = copy.copy(self)
        fewer._pieces = pieces
        return fewer

    def after(self, position: Position) -> Self:
        return self.only([Piece(0, floor=position)])

    def chunks(self, context: Context, start: Position) -> Chunks:
        pieces, limit, reach = self.hand(context)
        if context.job.is_everything:
            return self._read(pieces[0], start, reach._replace(opened=1, seated=1))
        return interleave(
            limit,
            lambda index, position, _: self._read(pieces[index], position, reach),
            _ONE_AFTER_ANOTHER,
            start,
            reach,
        )

    def _from(self, first: int, step: int) -> Iterator[Any]:
        items = self._items
        if isinstance(items, Sequence | np.ndarray):
            return (items[index] for index in range(first, len(items), step))
        fresh = copy.copy(items) if isinstance(items, Iterator) else items
        return itertools.islice(fresh, first, None, step)

    async def _read(self, piece: Piece, start: Position, reach: Reach) -> Chunks:
        first, step = stride_of(piece.cuts)
        index = start or piece.floor or 0
        index += (first - index) % step
        # Copied, so that a `map` that edits its record does not edit the next epoch's.
        items = (dict(item) if type(item) is dict else item for item in self._from(index, step))
        pacer = Pacer()
        while True:
            rows: list[Any] = []
            try:
                more = pacer.fill(rows, items)
            except Exception:
                if rows:
                    yield _chunk(rows, index, step, reach)
                raise
            if rows:
                yield _chunk(rows, index, step, reach)
            if not more:
                return
            index += len(rows) * step
            await asyncio.sleep(0)


def _chunk(rows: list[Any], first: int, step: int, reach: Reach) -> Chunk:
    trail = Trail(
        lambda i: first + i * step + 1, lambda i: f"item {first + i * step}", lambda i: reach
    )
    return Chunk(ListBlock(rows), trail)
