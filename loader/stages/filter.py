"""`filter`, which passes its input's positions through."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from loader.plan import Context, Traits
from loader.records import Chunks, Position
from loader.stages.parts.calling import Calling


@dataclass(frozen=True)
class Filter(Calling):
    signed = ("filter",)
    traits = Traits(holds_records=False, keeps_columns=True)

    def keeps(self, result: Any) -> bool:
        return bool(result)

    async def chunks(self, context: Context, start: Position) -> Chunks:
        call = replace(self.call, finish=lambda record, result: self.keeps(result))
        async with (
            self.inputs(context, start) as inputs,
            self.results(context, call, inputs) as stretches,
        ):
            async for chunk, verdicts in stretches:
                if any(verdicts):
                    yield chunk.take(np.flatnonzero(verdicts))
