"""`filter`, which passes its input's positions through."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from loader.plan.context import Context
from loader.plan.traits import Traits
from loader.records.chunk import Chunk, Chunks, Position
from loader.stages.parts.calling import Calling


@dataclass(frozen=True)
class Filter(Calling):
    traits = Traits(holds_records=False, keeps_columns=True)

    def signature(self) -> list[Any]:
        return ["filter"]

    async def chunks(self, context: Context, start: Position) -> Chunks:
        call = replace(self.call, finish=lambda record, verdict: bool(verdict))
        async with (
            self.inputs(context, start) as inputs,
            self.results(context, call, inputs) as stretches,
        ):
            async for chunk, verdicts in stretches:
                kept = np.flatnonzero(verdicts)
                if len(kept):
                    yield Chunk(chunk.block.take(kept), chunk.trail.through(kept.item))
