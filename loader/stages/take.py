"""`take`. Its count is for a whole rank, whose workers divide it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from loader.plan.context import Context
from loader.plan.dealing import Consumer
from loader.plan.stage import Transform
from loader.plan.traits import Traits
from loader.records.chunk import Chunk, Chunks, Position


@dataclass(frozen=True)
class Take(Transform):
    count: int
    unit: int = 1  # workers take whole batches of this size

    is_endless = False
    setting_names = ("n",)

    @property
    def traits(self) -> Traits:
        return Traits(
            holds_records=False,
            lets_shards_shuffle=False,
            allows_rebatching=True,
            keeps_columns=True,
            takes=self.count,
        )

    def start_of(
        self, consumer: Consumer, left: Sequence[int], jobs: Callable[[Consumer], Position]
    ) -> Position:
        quota, rest = (consumer.portion(n, self.unit) for n in (self.count, max(0, left[0])))
        return {"count": quota - rest, "upstream": super().start_of(consumer, left[1:], jobs)}

    def signature(self) -> list[Any]:
        return ["take", self.count]

    async def chunks(self, context: Context, start: Position) -> Chunks:
        taken, upstream = (start["count"], start["upstream"]) if start else (0, None)
        quota = context.job.consumer.portion(self.count, self.unit)
        if taken >= quota:
            return
        async with self.inputs(context, upstream) as inputs:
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
