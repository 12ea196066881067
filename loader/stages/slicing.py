"""`take` and `skip`. A later `shuffle` must not change which records they select."""

from dataclasses import dataclass, replace
from typing import Any

from loader.chunk import Chunk, Chunks, Position
from loader.stages.base import Context, Transform


@dataclass(frozen=True)
class Take(Transform):
    count: int

    allows_rebatching = True

    def signature(self) -> list[Any]:
        return ["take", self.count]

    async def chunks(self, context: Context, start: Position) -> Chunks:
        taken, upstream = (start["count"], start["upstream"]) if start else (0, None)
        if taken == self.count:
            return
        async with self.inputs(replace(context, shard_shuffle=None), upstream) as inputs:
            async for chunk in inputs:
                part = chunk.slice(0, self.count - taken)
                last = Chunk(part.block, part.trail.counted(taken))
                taken += len(last)
                if taken == self.count:
                    break
                yield last
            else:
                return
        yield last  # with the stages above closed: they have nothing more to fetch


@dataclass(frozen=True)
class Skip(Transform):
    count: int

    def signature(self) -> list[Any]:
        return ["skip", self.count]

    async def chunks(self, context: Context, start: Position) -> Chunks:
        remaining = self.count if start is None else 0
        async with self.inputs(replace(context, shard_shuffle=None), start) as inputs:
            async for chunk in inputs:
                if remaining < len(chunk):
                    yield chunk.slice(remaining, len(chunk))
                remaining = max(0, remaining - len(chunk))
