"""`map` and `filter`. Both pass their input's positions through."""

from collections.abc import Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from loader.chunk import Chunk, Chunks, ListBlock, Position
from loader.stages.base import Context, Transform
from loader.stages.calls import Call


async def mapped(call: Call, inputs: Chunks) -> Chunks:
    async with aclosing(inputs), call.over(inputs) as stretches:
        async for chunk, results in stretches:
            yield Chunk(ListBlock(results), chunk.trail)


def merge_result(record: Any, result: Any) -> Any:
    if result is None:
        return record
    if not isinstance(record, Mapping) or not isinstance(result, Mapping):
        kinds = f"{type(result).__name__} into {type(record).__name__}"
        raise TypeError(f"merge=True needs dicts, and cannot merge {kinds}")
    return {**record, **result}


@dataclass(frozen=True)
class Map(Transform):
    call: Call

    allows_rebatching = is_one_to_one = True

    def signature(self) -> list[Any]:
        return ["map"]

    def chunks(self, context: Context, start: Position) -> Chunks:
        return mapped(self.call, self.upstream.chunks(context, start))


@dataclass(frozen=True)
class RandomMap(Transform):
    """A map whose function also gets a generator, seeded by the record's place in the input."""

    call: Call
    seed: int

    allows_rebatching = is_one_to_one = True

    def signature(self) -> list[Any]:
        return ["random map", self.seed]

    def chunks(self, context: Context, start: Position) -> Chunks:
        # Two such maps with one seed must not draw the same numbers.
        depth = sum(isinstance(stage, RandomMap) for stage in self.upstream.lineage())
        seed = context.seed(self.seed, "map", depth)
        function: Callable[..., Any] = self.call.function
        finish = self.call.finish
        call = replace(
            self.call,
            function=lambda pair: function(pair[1], np.random.default_rng([seed, pair[0]])),
            finish=finish and (lambda pair, result: finish(pair[1], result)),
        )
        return mapped(call, self._numbered(context, start))

    async def _numbered(self, context: Context, start: Position) -> Chunks:
        count, upstream = (start["count"], start["upstream"]) if start else (0, None)
        async with self.inputs(context, upstream) as inputs:
            async for chunk in inputs:
                pairs = list(enumerate(chunk.block.rows(), count))
                yield Chunk(ListBlock(pairs), chunk.trail.counted(count))
                count += len(pairs)


@dataclass(frozen=True)
class Filter(Transform):
    call: Call

    def signature(self) -> list[Any]:
        return ["filter"]

    async def chunks(self, context: Context, start: Position) -> Chunks:
        call = replace(self.call, finish=lambda record, verdict: bool(verdict))
        async with self.inputs(context, start) as inputs, call.over(inputs) as stretches:
            async for chunk, verdicts in stretches:
                kept = np.flatnonzero(verdicts)
                if len(kept):
                    yield Chunk(chunk.block.take(kept), chunk.trail.through(kept.item))
