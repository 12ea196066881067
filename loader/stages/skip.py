"""`skip`. Its count is for a whole rank, whose workers divide it."""

from dataclasses import dataclass

from loader.plan import Context, Traits, Transform
from loader.records import Chunks, Position


@dataclass(frozen=True)
class Skip(Transform):
    n: int

    signed = ("skip", "n")

    @property
    def traits(self) -> Traits:
        return Traits(lets_shards_shuffle=False, keeps_columns=True, skips=self.n)

    def count_for(self, inputs: float) -> float:
        return max(0, inputs - self.n)

    async def chunks(self, context: Context, start: Position) -> Chunks:
        remaining = context.job.consumer.portion(self.n) if start is None else 0
        async with self.inputs(context, start) as inputs:
            async for chunk in inputs:
                if remaining < len(chunk):
                    yield chunk.slice(remaining, len(chunk))
                remaining = max(0, remaining - len(chunk))
