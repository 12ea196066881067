"""`batch_by_length`: each window of records is sorted by length, and cut into batches."""

import math
from collections.abc import Callable, Mapping, Sized
from contextlib import aclosing
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loader.plan import Context, Stage, Traits, Transform
from loader.records import Chunk, Chunks, ColumnBlock, ListBlock, Picked, Position
from loader.stages.parts.collation import Collation
from loader.stages.parts.measuring import Measure
from loader.stages.parts.windows import windows
from loader.util import arguments, seeds

_CHUNK_BATCHES = 16


@dataclass(frozen=True)
class BatchByLength(Transform):
    length: Measure
    max_tokens: int
    buffer_size: int
    collation: Collation
    seed: int

    label = "batch_by_length"
    traits = Traits(keeps_order=False, lets_shards_shuffle=False, has_seed=True, gives_batches=True)
    signed = ("batch_by_length", "length.field", "max_tokens", "buffer_size", "seed")

    @classmethod
    def of(
        cls,
        upstream: Stage,
        length: str | Callable[[Any], float],
        max_tokens: int,
        buffer_size: int,
        pad: Any,
        collate: Callable[[list[Any]], Any] | None,
        seed: int,
    ) -> "BatchByLength":
        return cls(
            upstream,
            Measure.of(cls.label, "length", length),
            arguments.integer("max_tokens", max_tokens),
            arguments.integer("buffer_size", buffer_size),
            Collation.of(collate, pad),
            arguments.integer("seed", seed, None),
        )

    def chunks(self, context: Context, start: Position) -> Chunks:
        return self.collation.batches(self, context, self._groups(context, start))

    async def _groups(self, context: Context, start: Position) -> Chunks:
        async with aclosing(windows(self, context, start, self.buffer_size)) as inputs:
            async for window in inputs:
                lengths = await self._lengths(context, window.records)
                order = np.argsort(-lengths, kind="stable")
                bounds = np.array(self._bounds(lengths[order]))
                seed = context.seed(self.seed, self.label, window.number)
                turns = seeds.permutation(seed, len(bounds) - 1)
                trail = window.trail(lengths, order[bounds[turns]], "batch")
                for low in range(window.given, len(turns), _CHUNK_BATCHES):
                    some = turns[low : low + _CHUNK_BATCHES]
                    groups = [window.block.take(order[bounds[n] : bounds[n + 1]]) for n in some]
                    yield Chunk(ListBlock(groups), Picked(trail, range(low, low + len(some))))

    def _bounds(self, descending: NDArray[np.float64]) -> list[int]:
        """Return where each batch begins, and then the count of records."""
        bounds, count = [0], len(descending)
        while (first := bounds[-1]) < count:
            longest = descending.item(first)
            fitting = max(1, self.max_tokens // longest) if longest else count
            bounds.append(int(min(first + fitting, count)))
        return bounds

    async def _lengths(self, context: Context, records: Chunk) -> NDArray[np.float64]:
        field, block = self.length.field, records.block
        if field and isinstance(block, ColumnBlock) and (found := block.integer_lists(field)):
            return found[1].astype(np.float64)
        lengths, failure = await self.length.values(self, context, records, self._number)
        if failure is not None:
            raise failure
        return np.array(lengths)

    def _number(self, value: Any) -> float:
        field = self.length.field
        if getattr(value, "shape", None) == ():
            value = value.item()
        if field is not None and isinstance(value, Sized) and not isinstance(value, Mapping):
            return float(len(value))
        if isinstance(value, bool) or not isinstance(value, Real):
            wanted = "a length must be a number" if field is None else f"{field!r} has no length"
            raise TypeError(f"{wanted}: it is a {type(value).__name__}")
        if not 0 <= float(value) < math.inf:
            raise ValueError(f"a length must be finite and not negative, not {value}")
        return float(value)
