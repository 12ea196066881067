"""`repeat`: several passes, each with its own seeds."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

from loader import seeds
from loader.chunk import Chunk, Chunks, Position, Trail
from loader.stages.base import Context, Transform


@dataclass(frozen=True)
class Repeat(Transform):
    times: int | None

    allows_rebatching = True

    def signature(self) -> list[Any]:
        return ["repeat", self.times]

    async def chunks(self, context: Context, start: Position) -> Chunks:
        start = start or {"pass": 0, "earlier": "", "upstream": None}
        number, earlier, position = start["pass"], start["earlier"], start["upstream"]
        while self.times is None or number < self.times:
            chunk = None
            this_pass = replace(context, passes=(*context.passes, number))
            async with self.inputs(this_pass, position) as inputs:
                async for chunk in inputs:
                    yield Chunk(chunk.block, _in_pass(chunk.trail, number, earlier))
            if chunk:
                position = chunk.trail.after(len(chunk) - 1)
            if position is None and self.times is None:
                return  # an empty stream would spin for ever
            # Carries the shards' versions on, for a shuffle buffer that spans two passes.
            earlier = seeds.digest([earlier, position])
            number, position = number + 1, None
            await asyncio.sleep(0)


def _in_pass(trail: Trail, number: int, earlier: str) -> Trail:
    return Trail(
        lambda i: {"pass": number, "earlier": earlier, "upstream": trail.after(i)}, trail.origin
    )
