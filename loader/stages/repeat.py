"""`repeat`: several passes, each with its own seeds and its own deal."""

import asyncio
import math
import warnings
from collections import Counter
from dataclasses import dataclass, replace
from operator import add
from typing import Any

from loader.errors import LoaderError
from loader.plan import Context, Traits, Transform
from loader.plan.dealing import Job
from loader.records import Chunk, Chunks, Position, SourceProgress, Wrapped
from loader.stages.parts import uneven
from loader.stats.tally import Tally
from loader.util import seeds

# Shares move on with each pass, so a consumer may have to wait for its turn among all the others.
_MOST_EMPTY_ROUNDS = 64


@dataclass(frozen=True)
class Repeat(Transform):
    times: int | None

    traits = Traits(keeps_order=False, allows_rebatching=True, keeps_columns=True, repeats=True)
    signed = ("repeat", "times")

    @property
    def is_endless(self) -> bool:
        return self.times is None or (self.times > 0 and self.upstream.is_endless)

    def count_for(self, inputs: float) -> float:
        times = math.inf if self.times is None else self.times
        return inputs and times and inputs * times

    async def _has_records(self, context: Context) -> bool:
        async with self.inputs(replace(context, job=Job(), tally=Tally()), None) as inputs:
            return await anext(inputs, None) is not None

    async def _gives_up(self, context: Context, empty_passes: int) -> bool:
        """An endless stream ends only if it is empty, since a rank that ends hangs the others."""
        rank, ranks, worker, workers = context.job.consumer
        if context.job.is_everything:
            return True
        if empty_passes == _MOST_EMPTY_ROUNDS and not await self._has_records(context):
            return True
        if empty_passes < _MOST_EMPTY_ROUNDS * ranks * workers:
            return False
        cause = (
            f"rank {rank}, worker {worker} has had nothing in {empty_passes} passes of repeat: a "
            "stage before it, such as batch(drop_last=True), needs more than one share holds. "
            "Repeat before that stage"
        )
        if workers == 1:
            raise LoaderError(cause)
        warnings.warn(cause, stacklevel=1)  # the rank's other workers may well have records
        return True

    async def chunks(self, context: Context, start: Position) -> Chunks:
        job = context.job
        times = job.until.pass_number + 1 if job.until else self.times
        context = replace(context, is_endless=context.is_endless or times is None)
        extremes: list[int] = []  # the lengths of the shortest and the longest whole pass
        heading = dict(start or {"pass": job.first_pass, "earlier": "", "upstream": None})
        position, drawn, empty = heading.pop("upstream"), heading.pop("drawn", None), 0
        while times is None or heading["pass"] < times:
            trail, length = None, 0
            is_whole_share = times is None and position is None and job.leftovers is None
            this_pass = replace(context, passes=(*context.passes, heading["pass"]))
            async with self.inputs(this_pass, position) as inputs:
                async for chunk in inputs:
                    trail, last = _InPass(chunk.trail, heading), len(chunk) - 1
                    length += len(chunk)
                    if extremes:
                        lengths = extremes[0], max(extremes[1], length)
                        uneven.check_passes(lengths, job.consumer, context.tally)
                    yield Chunk(chunk.block, trail)
            if length and is_whole_share and not job.is_everything:
                extremes = [min([length, *extremes]), max([length, *extremes])]
            if trail:
                end = trail.after(last)
                position, drawn = end["upstream"], end.get("drawn")
            empty = empty + 1 if position is None else 0
            if times is None and empty and await self._gives_up(this_pass, empty):
                return
            # Carries the shards' versions on, for a shuffle buffer that spans two passes.
            earlier = seeds.digest([heading["earlier"], position])
            heading, position = {**heading, "pass": heading["pass"] + 1, "earlier": earlier}, None
            if drawn:
                heading["drawn before"] = drawn
            await asyncio.sleep(0)


class _InPass(Wrapped, frozen=True):
    heading: dict[str, Any]

    def progress(self, i: int) -> SourceProgress:
        found = self.inner.progress(i)
        if found.last_draw:
            found = found._replace(last_draw=(self.heading["pass"], *found.last_draw))
        if not (before := self.heading.get("drawn before")):
            return found
        if isinstance(before, dict):
            return found._replace(drawn=dict(Counter(before) + Counter(found.drawn)))
        return found._replace(drawn=tuple(map(add, found.drawn, before)))

    def after(self, i: int) -> Position:
        counts = {"drawn": drawn} if (drawn := self.progress(i).drawn) else {}
        return {**self.heading, **counts, "upstream": self.inner.after(i)}
