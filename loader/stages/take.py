"""`take`. Its count is for a whole rank, whose workers divide it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loader.plan import Context, Traits, Transform
from loader.plan.dealing import Consumer
from loader.records import Chunk, Chunks, Counted, Position


@dataclass(frozen=True)
class Take(Transform):
    n: int
    unit: int = 1  # workers take whole batches of this size

    is_endless = False
    signed = ("take", "n")

    @property
    def traits(self) -> Traits:
        return Traits(
            holds_records=False,
            lets_shards_shuffle=False,
            allows_rebatching=True,
            keeps_columns=True,
            takes=self.n,
        )

    def count_for(self, inputs: float) -> float:
        return min(inputs, self.n)

    def start_of(
        self, consumer: Consumer, left: Sequence[int], jobs: Callable[[Consumer], Position]
    ) -> Position:
        quota, rest = (consumer.portion(each, self.unit) for each in (self.n, max(0, left[0])))
        return {"count": quota - rest, "upstream": super().start_of(consumer, left[1:], jobs)}

    async def chunks(self, context: Context, start: Position) -> Chunks:
        taken, upstream = (start["count"], start["upstream"]) if start else (0, None)
        quota = context.job.consumer.portion(self.n, self.unit)
        if taken >= quota:
            return
        async with self.inputs(context, upstream) as inputs:
            async for chunk in inputs:
                part = chunk.slice(0, quota - taken)
                last = Chunk(part.block, Counted(part.trail, taken))
                taken += len(last)
                if taken == quota:
                    break
                yield last
            else:
                return
        yield last  # with the stages above closed: they have nothing more to fetch
