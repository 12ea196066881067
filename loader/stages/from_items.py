"""The source behind `from_items`: one shard, which consumers share by stride."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from loader.plan import Context
from loader.plan.dealing import Manifest, Piece, stride_of
from loader.records import Chunk, Chunks, ListBlock, Numbered, Position, SourceProgress
from loader.stages.parts.pacing import paced
from loader.stages.parts.sharded import Unfetched


@dataclass(frozen=True)
class FromItems(Unfetched):
    items: Iterable[Any] = field(repr=False)
    count: int | None

    label = "from_items"
    signed = ("items", "count")

    @classmethod
    def of(cls, items: Iterable[Any]) -> Self:
        length = None
        with suppress(TypeError):
            length = len(items)  # type: ignore[arg-type]
        # A tee remembers what a one-shot iterator gave, so that the next epoch is not empty.
        return cls(itertools.tee(items, 1)[0] if isinstance(items, Iterator) else items, length)

    def shard_names(self) -> list[str]:
        return ["items"]

    async def known_count(self, context: Context) -> int | None:
        """The items may have changed since `count` was taken."""
        return None if self.count is None else len(cast(Sized, self.items))

    def whole_manifest(self) -> Manifest:
        return Manifest([Piece(0)], [self.count or 0], lambda shard: True)

    def after(self, position: Position) -> Self:
        return replace(self, unskipped=[Piece(0, floor=position)])

    def cycle_length(self, context: Context) -> int:
        return 1

    def chunks(self, context: Context, start: Position) -> Chunks:
        if context.job.is_everything:  # then a position is just a count
            return self.read(Piece(0), start, sum(context.passes))
        return super().chunks(context, start)

    def _from(self, first: int, step: int) -> Iterator[Any]:
        items = self.items
        if isinstance(items, Sequence | np.ndarray):
            return (items[index] for index in range(first, len(items), step))
        fresh = copy.copy(items) if isinstance(items, Iterator) else items
        return itertools.islice(fresh, first, None, step)

    async def read(self, piece: Piece, start: Position, pass_number: int = 0) -> Chunks:
        first, step = stride_of(piece.cuts)
        index = start or 0
        index += (first - index) % step
        # Copied, so that a `map` that edits its record does not edit the next epoch's.
        items = (dict(item) if type(item) is dict else item for item in self._from(index, step))
        async with aclosing(paced(items)) as slices:
            async for rows in slices:
                numbers = range(index, index := index + len(rows) * step, step)
                yield Chunk(ListBlock(rows), _Items("item", numbers, pass_number))


class _Items(Numbered, frozen=True):
    pass_number: int

    def progress(self, i: int) -> SourceProgress:
        """Only a sole consumer is asked. The others read through a ring, which answers itself."""
        return SourceProgress(self.pass_number, opened=1, active=1)
