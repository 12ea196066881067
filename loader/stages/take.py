"""`take` and `skip`. A later `shuffle` must not change which records they select.

Their counts are for a whole rank, and its workers divide them.
"""

from dataclasses import dataclass, replace
from typing import Any

from loader.plan.stage import Context, Transform
from loader.records.chunk import Chunk, Chunks, Position


@dataclass(frozen=True)
class Take(Transform):
    count: int
    unit: int = 1  # workers take whole batches of this size

    allows_rebatching = True
    is_endless = False
    setting_names = ("n",)

    def signature(self) -> list[Any]:
        return ["take", self.count]

    async def chunks(self, context: Context, start: Position) -> Chunks:
        taken, upstream = (start["count"], start["upstream"]) if start else (0, None)
        quota = context.job.consumer.portion(self.count, self.unit)
        if taken >= quota:
            return
        async with self.inputs(replace(context, shard_shuffle=None), upstream) as inputs:
            async for chunk in inputs:
                part = chunk.slice(0, quota - taken)
                last = Chunk(part.block, part.trail.counted(taken))
                taken += len(last)
                if taken == quota:
                    break
                yield last
            else:
                return
        yield last  # with the stages above closed: they have nothing more to fetch


@dataclass(frozen=True)
class Skip(Transform):
    count: int

    setting_names = ("n",)

    def signature(self) -> list[Any]:
        return ["skip", self.count]

    async def chunks(self, context: Context, start: Position) -> Chunks:
        remaining = context.job.consumer.portion(self.count) if start is None else 0
        async with self.inputs(replace(context, shard_shuffle=None), start) as inputs:
            async for chunk in inputs:
                if remaining < len(chunk):
                    yield chunk.slice(remaining, len(chunk))
                remaining = max(0, remaining - len(chunk))
