"""`repeat`: several passes, each with its own seeds and its own deal."""

import asyncio
from dataclasses import dataclass, replace
from operator import add
from typing import Any

from loader import seeds
from loader.chunk import Chunk, Chunks, Position, Reach, Trail
from loader.stages.base import Context, Transform

# An empty share says little about the next one, but an empty stream must not spin for ever.
_MOST_EMPTY_SHARES = 64


@dataclass(frozen=True)
class Repeat(Transform):
    times: int | None

    allows_rebatching = True

    def signature(self) -> list[Any]:
        return ["repeat", self.times]

    async def chunks(self, context: Context, start: Position) -> Chunks:
        job = context.job
        times = job.until.lap + 1 if job.until else self.times
        patience = 1 if job.is_everything else _MOST_EMPTY_SHARES
        lap = dict(start or {"pass": job.first_pass, "earlier": "", "upstream": None})
        position, drawn, empty = lap.pop("upstream"), lap.pop("drawn", None), 0
        while times is None or lap["pass"] < times:
            trail = None
            this_pass = replace(context, passes=(*context.passes, lap["pass"]))
            async with self.inputs(this_pass, position) as inputs:
                async for chunk in inputs:
                    trail, last = _in_pass(chunk.trail, lap), len(chunk) - 1
                    yield Chunk(chunk.block, trail)
            if trail:
                end = trail.after(last)
                position, drawn = end["upstream"], end.get("drawn")
            empty = empty + 1 if position is None else 0
            if times is None and empty == patience:
                return
            # Carries the shards' versions on, for a shuffle buffer that spans two passes.
            earlier = seeds.digest([lap["earlier"], position])
            lap, position = {**lap, "pass": lap["pass"] + 1, "earlier": earlier}, None
            if drawn:
                lap["drawn before"] = drawn
            await asyncio.sleep(0)


def _in_pass(trail: Trail, lap: dict[str, Any]) -> Trail:
    def reach(i: int) -> Reach:
        found = trail.reach(i)
        if "drawn before" not in lap:
            return found
        return found._replace(drawn=tuple(map(add, found.drawn, lap["drawn before"])))

    def after(i: int) -> Position:
        counts = {"drawn": drawn} if (drawn := reach(i).drawn) else {}
        return {**lap, **counts, "upstream": trail.after(i)}

    return Trail(after, trail.origin, reach)
