"""`skip`. Its count is for a whole rank, whose workers divide it."""

from dataclasses import dataclass
from typing import Any

from loader.plan.context import Context
from loader.plan.stage import Transform
from loader.plan.traits import Traits
from loader.records.chunk import Chunks, Position


@dataclass(frozen=True)
class Skip(Transform):
    count: int

    setting_names = ("n",)

    @property
    def traits(self) -> Traits:
        return Traits(lets_shards_shuffle=False, keeps_columns=True, skips=self.count)

    def signature(self) -> list[Any]:
        return ["skip", self.count]

    async def chunks(self, context: Context, start: Position) -> Chunks:
        remaining = context.job.consumer.portion(self.count) if start is None else 0
        async with self.inputs(context, start) as inputs:
            async for chunk in inputs:
                if remaining < len(chunk):
                    yield chunk.slice(remaining, len(chunk))
                remaining = max(0, remaining - len(chunk))
