"""Leaving out the records that `decode` or `parse_example` finds damaged."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from loader.chunk import Chunk, Chunks, Position
from loader.errors import FormatError
from loader.stages.base import Context, Stage, Transform, source_of
from loader.stages.batch import Batch
from loader.stages.map import Map


def _or_its_error(function: Callable[[Any], Any], record: Any) -> Any:
    try:
        return function(record)
    except FormatError as error:
        return error.with_traceback(None)


@dataclass(frozen=True)
class SkipDamaged(Transform):
    label = None

    def signature(self) -> list[Any]:
        return []  # so a run that has failed can go on with on_error="skip"

    async def chunks(self, context: Context, start: Position) -> Chunks:
        async with self.inputs(context, start) as inputs:
            async for chunk in inputs:
                kept = []
                for index, record in enumerate(chunk.block.rows()):
                    if isinstance(record, FormatError):
                        record.position = record.position or chunk.trail.origin(index)
                        context.tally.skip(record)
                    else:
                        kept.append(index)
                if kept:
                    yield Chunk(
                        chunk.block.take(np.array(kept)), chunk.trail.through(kept.__getitem__)
                    )


def as_the_source_says(decoding: Map) -> Stage:
    """A whole batch is never skipped for one of its records."""
    is_batched = any(isinstance(s, Batch) and not s.is_undone for s in decoding.lineage())
    if is_batched or not source_of(decoding).skips_damage:
        return decoding
    call = replace(decoding.call, function=partial(_or_its_error, decoding.call.function))
    return SkipDamaged(replace(decoding, call=call))
