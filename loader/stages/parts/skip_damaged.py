"""Leaving out the records that `decode` or `parse_example` finds damaged.

`on_error` belongs to a source. Where sources are joined, each record's origin tells what
its own source has asked for.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from loader.errors import FormatError
from loader.plan import Context, Stage, Traits, Transform, source_of
from loader.records import Chunks, Position, Wrapped
from loader.stages.parts.calling import Calling
from loader.stages.parts.calls import Call


class SkippableOrigin(str):
    """The origin of a record from a source with on_error="skip"."""


class Skippable(Wrapped, frozen=True):
    def origin(self, i: int) -> str:
        return SkippableOrigin(self.inner.origin(i))


def _or_its_error(function: Callable[[Any], Any], record: Any) -> Any:
    try:
        return function(record)
    except FormatError as error:
        if not error.skippable:
            raise
        return error.with_traceback(None)


@dataclass(frozen=True)
class SkipDamaged(Transform):
    call: Call  # that has returned its errors

    signed = ()  # so a run that has failed can go on with on_error="skip"
    label = None
    traits = Traits(holds_records=False)

    async def chunks(self, context: Context, start: Position) -> Chunks:
        skips_all = source_of(self).skips_damage
        async with self.inputs(context, start) as inputs:
            async for chunk in inputs:
                kept, failure = [], None
                for index, record in enumerate(chunk.block.rows()):
                    if not isinstance(record, FormatError):
                        kept.append(index)
                    elif skips_all or isinstance(chunk.trail.origin(index), SkippableOrigin):
                        record.position = record.position or chunk.trail.origin(index)
                        context.tally.skip(record)
                    else:
                        self.call.explain(failure := record, chunk.trail, index)
                        break
                if kept:
                    yield chunk.take(np.array(kept))
                if failure:
                    raise failure


def _ends_in_batches(plan: Stage) -> bool:
    for stage in plan.lineage():
        if stage.traits.gives_batches or stage.traits.makes_streams:
            return stage.traits.gives_batches
    return any(map(_ends_in_batches, source_of(plan).input_plans))


def with_skipping(decoding: Calling) -> Stage:
    """A whole batch is never skipped for one of its records."""
    is_batched = any(stage.traits.gives_batches for stage in decoding.lineage())
    is_batched |= any(map(_ends_in_batches, source_of(decoding).input_plans))
    may_skip = any(
        stage.traits.makes_streams or source_of(stage).skips_damage
        for stage in decoding.all_stages()
    )
    if is_batched or not may_skip:
        return decoding
    call = replace(decoding.call, function=partial(_or_its_error, decoding.call.function))
    return SkipDamaged(replace(decoding, call=call), call)
